"""A race's base: the files that it began with, and the names of its entrants' worktrees.

The rules:

1. Each race has a directory beside the journal. Its record is written last and removed first, so a race
   that has a record has its whole base.
2. A ref in the repository keeps the commit that the race began at. What differs from that commit is in a
   pack in the race's directory. So no uncommitted file enters the repository, and `git gc` takes nothing.
3. Loose objects in that directory are scratch, and last for one step.
"""

import asyncio
import contextlib
import os
import re
import shutil
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from topicbus_follower.git import objects, queries
from topicbus_follower.git.changes import format_paths
from topicbus_follower.git.command import GitError, git, git_text, join_lines, split_nul
from topicbus_follower.git.layout import own_files
from topicbus_follower.git.repository import SUBMODULE_MODE, Repository, discard_index
from topicbus_follower.git.snapshots import Snapshots
from topicbus_follower.workspace import LocalWorkspace, checkout_root
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.files import sync_directory, write_atomically
from topicbus_shared.base.ids import digest, workspace_id
from topicbus_shared.config.home import make_private
from topicbus_shared.journal.checkpoints import encode_paths

MAX_RACES = 20

_RECORD = "race.json"
_REF_PREFIX = "refs/topicbus/races/"
_MARK = "topicbus-race"  # This file, in a worktree's git directory, names the race that made the worktree.
_IDENTITY = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "topicbus"), ("EMAIL", "topicbus@localhost"))
}


class EntrantPlace(Struct, frozen=True):
    """Where one entrant works."""

    label: str  # The agent's name. Its second entrant in a race is such as "claude.2".
    branch: str
    worktree: str
    path: str  # Its workspace: the worktree, or a subdirectory if the race began in one.
    name: str

    @property
    def agent(self) -> str:
        return agent_of(self.label)

    @property
    def workspace_id(self) -> str:
        return workspace_id(self.path, self.name)


class BaseRecord(Struct, frozen=True):
    commit: str  # Where the entrants' branches begin.
    tree: str  # The files of the whole checkout, uncommitted ones included.
    private: bytes  # Untracked files that only their owner may read, as `encode_paths` lists them.
    checkout_bytes: int
    remarks: str  # Names what the tree lacks.
    entrants: tuple[EntrantPlace, ...]


class RaceBase:
    """Owns one race's directory, and its ref."""

    def __init__(self, workspace: LocalWorkspace, store: Path) -> None:
        self.workspace = workspace
        self.store = store
        self.key = store.name
        self._ref = _REF_PREFIX + self.key

    @classmethod
    def of(cls, state_directory: Path, workspace: LocalWorkspace, race_id: str) -> Self:
        return cls(workspace, state_directory / "races" / digest(workspace.id, race_id))

    @property
    def exists(self) -> bool:
        return (self.store / _RECORD).exists()

    def read(self) -> BaseRecord:
        try:
            return msgspec.json.decode((self.store / _RECORD).read_bytes(), type=BaseRecord)
        except (FileNotFoundError, msgspec.DecodeError):
            raise Rejected("That race is over, or its record here is lost. Its worktrees stay.") from None

    def entrant(self, label: str) -> EntrantPlace:
        if place := next((each for each in self.read().entrants if each.label == label), None):
            return place
        raise Rejected("That race has no such entrant.")

    async def record(self, entrants: Sequence[EntrantPlace]) -> None:
        """Stores the checkout's files as they are now. If that fails, the caller must `clear`."""
        await self._make_room()
        await self.clear()  # An earlier follower may have died here.
        for folder in (self.store.parent, self.store):
            make_private(folder)
        root = checkout_root(self.workspace.path)
        async with self.scratch(root) as repository:
            commit = await _start_commit(root)
            snapshot = await self.snapshots(root).take()
            if any(self.workspace.path.is_relative_to(root / path) for path in snapshot.unseen):
                raise Rejected("Its repository ignores this directory, so no worktree would have its files.")
            await git(root, "update-ref", self._ref, commit)
            wanted = join_lines([snapshot.tree, f"^{commit}^{{tree}}"])
            pack = str(repository.objects / "pack/base")
            await repository.git("pack-objects", "--quiet", "--revs", "--window=0", pack, stdin=wanted)
            await objects.sync(repository, snapshot.taken_at)
            listed = await repository.git("ls-tree", "-r", "-z", snapshot.tree)
        rows = [row.split("\t", 1) for row in split_nul(listed)]
        submodules = [f"{path}/" for header, path in rows if header.startswith(SUBMODULE_MODE)]
        size = await asyncio.to_thread(_size_on_disk, [root / path for _, path in rows])
        unseen = await asyncio.to_thread(_without_empty_folders, root, snapshot.unseen)
        lacking = format_paths([*submodules, *unseen], 5)
        remarks = lacking and f"Not copied, as git does not hold them here: {lacking}"
        record = BaseRecord(
            commit, snapshot.tree, encode_paths(snapshot.private), size, remarks, (*entrants,)
        )
        sync_directory(self.store.parent.parent)
        await asyncio.to_thread(write_atomically, self.store / _RECORD, msgspec.json.encode(record))

    async def clear(self) -> None:
        """Drops the base. It is safe to repeat."""
        (self.store / _RECORD).unlink(missing_ok=True)
        with contextlib.suppress(GitError):  # The repository may be gone, and the ref with it.
            await git(self.workspace.path, "update-ref", "-d", self._ref)
        await asyncio.to_thread(shutil.rmtree, self.store, ignore_errors=True)

    @contextlib.asynccontextmanager
    async def scratch(self, directory: Path) -> AsyncIterator[Repository]:
        """Lends the repository with the base's objects. The objects that the block writes end with it."""
        await asyncio.to_thread(self._remove_scratch)  # A power cut may have damaged what was left.
        try:
            yield await Repository.open(directory, self.store)
        finally:
            await asyncio.to_thread(self._remove_scratch)

    def snapshots(self, directory: Path) -> Snapshots:
        """Use it inside `scratch`."""
        return Snapshots(directory, self.store, on_write=lambda: None)

    async def mark(self, worktree: Path) -> None:
        (own_files(await queries.git_directory(worktree)) / _MARK).write_text(self.key)

    async def has_made(self, worktree: Path) -> bool:
        """Checks that this race made the worktree, and that nothing else has taken its place."""
        try:
            is_worktree = (worktree / ".git").is_file() and not worktree.is_symlink()
            record = await queries.git_directory(worktree)
            return is_worktree and (own_files(record) / _MARK).read_text(errors="replace") == self.key
        except (GitError, FileNotFoundError):
            return False

    async def _make_room(self) -> None:
        """At the limit, drops the races that have no worktree left. A leader may have forgotten them."""
        others = [RaceBase(self.workspace, file.parent) for file in self.store.parent.glob(f"*/{_RECORD}")]
        if len(others) < MAX_RACES:
            return
        for other in others:
            if not any(os.path.lexists(place.worktree) for place in other.read().entrants):
                await other.clear()
        if sum(other.exists for other in others) >= MAX_RACES:
            raise Rejected(
                f"This workspace has {MAX_RACES} races. End one, or remove its worktrees with git."
            )

    def _remove_scratch(self) -> None:
        discard_index(self.store)
        for folder in self.store.glob("objects/*"):
            if folder.name != "pack":
                shutil.rmtree(folder, ignore_errors=True)


async def abandon(entrant_directory: Path) -> None:
    """Drops the ref of the race that made this worktree. Its own follower is gone, and never will."""
    with contextlib.suppress(GitError, FileNotFoundError):
        mark = own_files(await queries.git_directory(entrant_directory)) / _MARK
        await git(entrant_directory, "update-ref", "-d", _REF_PREFIX + mark.read_text(errors="replace"))


def agent_of(label: str) -> str:
    return re.sub(r"\.[1-9]\Z", "", label)


async def _start_commit(root: Path) -> str:
    """Finds HEAD. A worktree needs a commit, so a branch that has none yet gets one that holds no file."""
    if commit := await queries.commit_of(root, "HEAD"):
        return commit
    empty_tree = await git_text(root, "mktree")
    made = await git(root, "commit-tree", "--no-gpg-sign", "-m", "Start", empty_tree, env=_IDENTITY)
    return made.decode().strip()


def _without_empty_folders(root: Path, paths: Sequence[str]) -> list[str]:
    """Drops the folders that have nothing to copy, such as a sandbox's placeholders."""

    def is_empty(path: str) -> bool:
        try:
            return path.endswith("/") and not os.listdir(root / path)
        except OSError:
            return False

    return [path for path in paths if not is_empty(path)]


def _size_on_disk(files: Sequence[Path]) -> int:
    size = 0
    for file in files:
        with contextlib.suppress(OSError):  # A sparse checkout lacks some, and so will its worktrees.
            size += os.lstat(file).st_size
    return size
