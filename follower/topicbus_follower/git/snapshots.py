"""Takes snapshots of the working directory, and works out what a turn changed.

A snapshot is a git tree: the user's index, plus the files that `git status` lists. If that listing is the
same as last time, so is the tree, and one `git status` is all that the snapshot costs.
"""

import asyncio
import contextlib
import os
import time
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from topicbus_follower.git import objects, status
from topicbus_follower.git.command import GitError, git, split_nul
from topicbus_follower.git.repository import Change, Repository
from topicbus_follower.git.status import MAX_UNTRACKED_BYTES, Status
from topicbus_shared.journal.checkpoints import Snapshot, TurnEnd

_MAX_BYTES_TO_STORE = 256 * 1024 * 1024
_READ_AHEAD_FRESH_S = 0.1


class _Reading(NamedTuple):
    status: Status
    are_folders_unchanged: bool


class Snapshots:
    """Owns the latest snapshot, and what shows that it is still true."""

    def __init__(self, directory: Path, store: Path) -> None:
        self._directory = directory
        self._store = store
        self.latest_tree = ""
        self._fingerprint: str | None = None
        self._folders: tuple[str, ...] = ()
        # `git status` does not show an empty directory, but a new one changes the time of its parent.
        self._folder_times: dict[str, int] = {}
        self._read_ahead: tuple[float, asyncio.Task[_Reading]] | None = None

    def read_ahead(self) -> None:
        """Begins the reading for a snapshot that is about to be asked for."""
        self.cancel_read_ahead()
        task = asyncio.create_task(self._read())
        task.add_done_callback(lambda done: done.cancelled() or done.exception())  # Nobody may await it.
        self._read_ahead = time.monotonic(), task

    def cancel_read_ahead(self) -> None:
        if self._read_ahead:
            self._read_ahead[1].cancel()
        self._read_ahead = None

    def forget(self) -> None:
        """Makes the next snapshot write its tree again. Call it if objects may be missing."""
        self._fingerprint = None

    async def take(self) -> Snapshot:
        """Raises `GitError` or `OSError` if it cannot."""
        if self._read_ahead and time.monotonic() - self._read_ahead[0] < _READ_AHEAD_FRESH_S:
            (_, task), self._read_ahead = self._read_ahead, None
            found, are_folders_unchanged = await task
        else:
            self.cancel_read_ahead()
            found, are_folders_unchanged = await self._read()
        if found.fingerprint != self._fingerprint or not are_folders_unchanged:
            repository = await Repository.open(self._directory, self._store)
            if found.fingerprint != self._fingerprint:
                self._folder_times = {}
                self.latest_tree = await _write_tree(repository, found)
                self._fingerprint = found.fingerprint if found.is_settled else None
            await self._list_folders(repository)
        paths = (tuple(found.unseen), self._folders, tuple(found.private))
        return Snapshot(self.latest_tree, found.read_at, *paths, found.head, found.nested)

    async def end_of_turn(self, before: Snapshot) -> TurnEnd:
        """Takes a snapshot, and compares it with the one from before a turn."""
        after = await self.take()
        end = await asyncio.to_thread(_compare_unseen, self._directory, before, after)
        if after.tree == before.tree:
            return end
        repository = await Repository.open(self._directory, self._store)
        changes = await repository.diff(before.tree, after.tree)
        submodules = [f"{path}/" for path, change in changes.items() if change.is_submodule]
        end = replace(end, changed=tuple(sorted({*end.changed, *submodules})))
        if hidden := await asyncio.to_thread(_find_hidden, repository, changes):
            end = replace(end, tree=await _put_back(repository, after.tree, hidden))
        return end

    async def _read(self) -> _Reading:
        async def are_folders_unchanged() -> bool:
            await asyncio.sleep(0)  # Let git start first, so that this runs beside it.
            known = self._folder_times
            return bool(known) and await asyncio.to_thread(self._read_times, list(known)) == known

        return _Reading(*await asyncio.gather(status.read(self._directory), are_folders_unchanged()))

    async def _list_folders(self, repository: Repository) -> None:
        """Lists the directories with no tracked file."""
        in_tree = await repository.git("ls-tree", "-r", "-d", "-z", "--name-only", self.latest_tree)
        times = await asyncio.to_thread(self._read_times, [".", *split_nul(in_tree)])
        listed = await git(self._directory, "ls-files", "-z", "--others", "--exclude-standard", "--directory")
        self._folders = tuple(path for path in split_nul(listed) if path.endswith("/"))
        self._folder_times = times

    def _read_times(self, folders: list[str]) -> dict[str, int]:
        times = {}
        for folder in folders:
            with contextlib.suppress(OSError):
                times[folder] = os.lstat(f"{self._directory}/{folder}").st_mtime_ns
        return times


async def _write_tree(repository: Repository, found: Status) -> str:
    if found.bytes_to_store > _MAX_BYTES_TO_STORE:
        raise GitError(
            f"its changed and untracked files hold over {_MAX_BYTES_TO_STORE >> 20} MiB. "
            "Commit them, or add them to .gitignore."
        )
    await asyncio.to_thread(repository.copy_user_index)
    await repository.remove_entries(found.deleted)
    await repository.add_files(found.to_store)
    tree = await repository.write_tree()
    await objects.sync(repository, found.read_at)
    return tree


def _compare_unseen(directory: Path, before: Snapshot, after: Snapshot) -> TurnEnd:
    """Finds what a turn did to the paths that no tree holds. It does not look inside an ignored directory."""
    deleted = [path for path in before.unseen if not os.path.lexists(directory / path)]
    changed = []
    for path in after.unseen:
        with contextlib.suppress(OSError):
            if not path.endswith("/") and (directory / path).lstat().st_mtime > before.taken_at:
                changed.append(path)
    if before.head:  # A released version recorded neither this nor the nested repositories.
        nested = before.nested.keys() | after.nested.keys()
        changed += [path for path in nested if before.nested.get(path) != after.nested.get(path)]
    return TurnEnd(after.tree, after.head, tuple(deleted), tuple(sorted({*changed} - {*deleted})))


def _find_hidden(repository: Repository, changes: dict[str, Change]) -> dict[str, Change]:
    """Finds the files that only look deleted, because they are now ignored or too large."""
    return {
        path: change for path, change in changes.items() if change.after is None and repository.is_file(path)
    }


async def _put_back(repository: Repository, tree: str, hidden: dict[str, Change]) -> str:
    """Adds hidden files to a tree. One that cannot be stored gets its old version, so no undo touches it."""

    def can_store(file: Path) -> bool:
        return file.lstat().st_size <= MAX_UNTRACKED_BYTES and os.access(file, os.R_OK)

    began = time.time()
    repository.empty_index()
    await repository.git("read-tree", tree)
    await repository.set_entries({path: change.before for path, change in hidden.items()})
    await repository.add_files(path for path in hidden if can_store(repository.directory / path))
    tree = await repository.write_tree()
    await objects.sync(repository, began)
    return tree
