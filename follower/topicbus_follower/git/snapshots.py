"""Takes snapshots of the working directory, and works out what a turn changed.

A snapshot is a git tree: the user's index, plus the files that `git status` lists. If that listing is the
same as last time, so is the tree, and one `git status` is all that the snapshot costs.
"""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from msgspec.structs import replace

from topicbus_follower.git import objects, status
from topicbus_follower.git.command import GitError
from topicbus_follower.git.repository import Change, Repository, path_and_parents
from topicbus_follower.git.status import MAX_UNTRACKED_BYTES, GitStatus
from topicbus_follower.git.survey import Survey
from topicbus_shared.base.sizes import MIB, show_mib
from topicbus_shared.journal.checkpoints import Snapshot, TurnEnd

_MAX_BYTES_TO_STORE = 256 * MIB
_READ_AHEAD_FRESH_S = 0.1


class _StatusReading(NamedTuple):
    status: GitStatus
    is_survey_fresh: bool


class Snapshots:
    """Owns the latest snapshot, and what shows that it is still true."""

    def __init__(self, directory: Path, store: Path, on_write: Callable[[], None]) -> None:
        self._directory = directory
        self._store = store
        self.latest_tree = ""
        self._fingerprint: str | None = None
        self._opened: Repository | None = None  # By the latest snapshot, or since.
        self._survey = Survey(directory)
        self._on_write = on_write
        self._read_ahead: asyncio.Task[_StatusReading] | None = None
        self._read_ahead_until = 0.0  # After this, the reading is too old to use.

    def read_ahead(self) -> None:
        """Begins the reading for a snapshot that is about to be asked for, unless the last still runs."""
        if self._read_ahead is None or self._read_ahead.done():
            self._read_ahead = asyncio.create_task(self._read())
            # Nobody may await it, and its error would then be logged.
            self._read_ahead.add_done_callback(lambda done: done.cancelled() or done.exception())
            self._read_ahead_until = time.monotonic() + _READ_AHEAD_FRESH_S

    def discard_read_ahead(self) -> None:
        self._read_ahead_until = 0.0

    def forget(self) -> None:
        """Makes the next snapshot write its tree again. Call it if objects may be missing."""
        self._fingerprint = None

    async def repository(self) -> Repository:
        """Gives the repository of the latest snapshot. Each opening costs a git call."""
        self._opened = self._opened or await Repository.open(self._directory, self._store)
        return self._opened

    async def take(self) -> Snapshot:
        """Raises `GitError` or `OSError` if it cannot."""
        ahead = self._read_ahead if time.monotonic() < self._read_ahead_until else None
        self.discard_read_ahead()
        found, is_survey_fresh = await (ahead or self._read())
        self._opened = repository = None
        if not is_survey_fresh:
            repository = await self.repository()
            await self._survey.list_flagged(repository)
        if self._survey.flagged:
            await asyncio.to_thread(status.add_flagged, found, self._directory, self._survey.flagged)
        if found.fingerprint != self._fingerprint:
            repository = await self.repository()
            self.latest_tree = await _write_tree(repository, found, self._survey.flagged)
            self._fingerprint = found.fingerprint if found.is_settled else None
            self._on_write()
        if repository:
            await self._survey.list_folders(repository, self.latest_tree)
        paths = (tuple(found.unseen), self._survey.folders, tuple(found.private))
        return Snapshot(self.latest_tree, found.read_at, *paths, found.head, found.nested)

    async def end_of_turn(self, before: Snapshot) -> TurnEnd:
        """Takes a snapshot, and compares it with the one from before a turn."""
        after = await self.take()
        if after.tree == before.tree:
            return await asyncio.to_thread(_describe_end, self._directory, before, after, {})
        repository = await self.repository()
        changes = await repository.diff(before.tree, after.tree)
        end = await asyncio.to_thread(_describe_end, self._directory, before, after, changes)
        if hidden := await asyncio.to_thread(_find_hidden, repository, changes):
            end = replace(end, tree=await _put_back(repository, after.tree, hidden))
            changes = await repository.diff(before.tree, end.tree)
        # The trees can also differ in a submodule's commit, or outside the workspace's directory.
        return replace(end, tree=before.tree) if all(each.is_submodule for each in changes.values()) else end

    async def _read(self) -> _StatusReading:
        async def is_survey_fresh() -> bool:
            await asyncio.sleep(0)  # Let git start first, so that this runs beside it.
            return await asyncio.to_thread(self._survey.is_fresh)

        return _StatusReading(*await asyncio.gather(status.read(self._directory), is_survey_fresh()))


async def _write_tree(repository: Repository, found: GitStatus, flagged: list[str]) -> str:
    if found.bytes_to_store > _MAX_BYTES_TO_STORE:
        raise GitError(
            f"The changed and untracked files hold over {show_mib(_MAX_BYTES_TO_STORE)}. "
            "Commit them, or add them to .gitignore."
        )
    await asyncio.to_thread(repository.copy_user_index)
    # Git would not look at a flagged file, so its entry is made anew.
    await repository.remove_entries([*found.deleted, *set(flagged).intersection(found.to_store)])
    await repository.add_files(found.to_store)
    try:
        tree = await repository.write_tree()
    except GitError:  # A merge may have conflicts outside the workspace's directory, or in a submodule.
        await repository.remove_conflicts()
        tree = await repository.write_tree()
    await objects.sync(repository, found.read_at)
    return tree


def _describe_end(directory: Path, before: Snapshot, after: Snapshot, changes: dict[str, Change]) -> TurnEnd:
    """Finds what a turn did that no undo can reverse. It does not look inside an ignored directory."""
    deleted = [path for path in before.unseen if not os.path.lexists(directory / path)]
    unseen = set(map(PurePosixPath, before.unseen))
    revealed = [path for path in changes if not unseen.isdisjoint(path_and_parents(path))]
    changed = [f"{path}/" for path, change in changes.items() if change.is_submodule]
    for path in (*after.unseen, *revealed):
        with contextlib.suppress(OSError):
            if not path.endswith("/") and (directory / path).lstat().st_mtime > before.taken_at:
                changed.append(path)
    if before.head:  # Release 210b130 recorded neither this nor the nested repositories.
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
