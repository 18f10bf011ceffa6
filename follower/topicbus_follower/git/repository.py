"""A workspace's repository as checkpoints use it: read in place, and never written to.

New objects and the index go to a directory of ours. Git finds the repository's own objects as alternates,
so a checkpoint stores only what the repository lacks. Paths here are relative to the workspace's directory.
"""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self

from topicbus_follower.git.command import git, git_text, join_nul, split_nul
from topicbus_follower.git.layout import open_plain

SUBMODULE_MODE = "160000"
DIFF_TREE = ("diff-tree", "-r", "--relative", "--no-renames", "--ignore-submodules=none")
_INDEX_NAME = "staging/index"  # In a folder of its own, since a sandboxed git must write beside it.
_BATCH_FILES = 1000


class Blob(NamedTuple):
    """One version of a file, as git knows it."""

    mode: str
    id: str


class Change(NamedTuple):
    """A file in each of two trees, or None where the tree lacks it."""

    before: Blob | None
    after: Blob | None

    @property
    def is_submodule(self) -> bool:
        return any(blob and blob.mode == SUBMODULE_MODE for blob in self)


class Repository:
    """Owns one scratch index, so only one task may use it at a time."""

    def __init__(self, directory: Path, store: Path, prefix: str, user_index: str, user_objects: str) -> None:
        self.directory = directory
        self.prefix = prefix  # The directory's path in the repository: empty, or ending in a slash.
        self.objects = store / "objects"
        self._index = store / _INDEX_NAME
        self.user_index = directory / user_index
        alternate = str(directory / user_objects).replace("\\", "\\\\").replace('"', '\\"')
        self._env = {
            "GIT_INDEX_FILE": str(self._index),
            "GIT_OBJECT_DIRECTORY": str(self.objects),
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{alternate}"',  # Unquoted, a colon would end it.
        }

    @classmethod
    async def open(cls, directory: Path, store: Path) -> Self:
        """Asks git anew each time, since the directory may have become another clone."""
        asked = ("--show-prefix", "--git-path", "index", "--git-path", "objects")
        paths = (await git_text(directory, "rev-parse", *asked)).rsplit("\n", 2)
        for folder in (store / "objects/pack", (store / _INDEX_NAME).parent):
            folder.mkdir(parents=True, exist_ok=True)
        return cls(directory, store, *paths)

    async def git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return await git(self.directory, *arguments, env=self._env, stdin=stdin)

    async def git_up_to(self, max_bytes: int, *arguments: str, stdin: bytes = b"") -> bytes:
        return await git(self.directory, *arguments, env=self._env, stdin=stdin, max_bytes=max_bytes)

    async def diff(self, before: str, after: str) -> dict[str, Change]:
        return parse_raw_diff(await self.git(*DIFF_TREE, "-z", before, after)) if before != after else {}

    def empty_index(self) -> None:
        for stale in (self._index, self._index.with_suffix(".lock")):
            stale.unlink(missing_ok=True)

    def copy_user_index(self) -> None:
        self.empty_index()
        if self.user_index.exists():  # A new repository has none.
            copy_index(self.user_index, self._index)

    async def set_entries(self, blobs: Mapping[str, Blob | None]) -> None:
        """Puts these versions in the index, with no look at the files."""
        if lines := [f"{blob.mode} {blob.id}\t{self.prefix}{path}" for path, blob in blobs.items() if blob]:
            await self.git("update-index", "--replace", "-z", "--index-info", stdin=join_nul(lines))

    async def add_files(self, paths: Iterable[str], *, store: bool = True) -> None:
        """Puts the files in the index as they are on disk. Without `store`, it only computes their ids."""
        options, listed = (
            ("--add", "--remove", "--replace", *(() if store else ("--info-only",))),
            list(paths),
        )
        # A git that is ended keeps none of its objects, so with batches a slow snapshot still gets further.
        for start in range(0, len(listed), _BATCH_FILES):
            batch = join_nul(listed[start : start + _BATCH_FILES])
            await self.git("update-index", *options, "-z", "--stdin", stdin=batch)

    async def remove_entries(self, paths: Iterable[str]) -> None:
        if listed := join_nul(paths):
            await self.git("update-index", "--force-remove", "-z", "--stdin", stdin=listed)

    async def entries(self) -> dict[str, Blob]:
        rows = (row.split("\t", 1) for row in split_nul(await self.git("ls-files", "--stage", "-z")))
        return {path: Blob(*header.split(" ")[:2]) for header, path in rows}

    async def remove_conflicts(self) -> None:
        """Removes the unmerged entries of the whole repository, since no tree can hold them."""
        rows = split_nul(await self.git("ls-files", "--unmerged", "-z", ":/"))
        await self.remove_entries({row.split("\t", 1)[1] for row in rows})

    async def write_tree(self) -> str:
        # A partial clone lacks some blobs, and git would fetch them only to see that they exist.
        return (await self.git("write-tree", "--missing-ok")).decode().strip()

    async def tree_of(self, blobs: Mapping[str, Blob | None]) -> str:
        """Writes a tree that holds only these files."""
        self.empty_index()
        await self.set_entries(blobs)
        return await self.write_tree()

    def is_file(self, path: str) -> bool:
        """Checks as git does: a symbolic link is a file, and a path through a link does not exist."""
        file = self.directory / path
        is_there = os.path.islink(file) or os.path.isfile(file)
        return is_there and os.path.realpath(file.parent) == str(file.parent)


def copy_index(index: Path, copy: Path) -> None:
    """Follows no link. The copy keeps the modification time, which git needs to trust the entries."""
    copy.unlink(missing_ok=True)
    with open_plain(index) as source, copy.open("xb") as target:
        shutil.copyfileobj(source, target)
        target.flush()
        found = os.fstat(source.fileno())
        os.fchmod(target.fileno(), stat.S_IMODE(found.st_mode))
        os.utime(target.fileno(), ns=(found.st_atime_ns, found.st_mtime_ns))


def path_and_parents(path: str) -> list[PurePosixPath]:
    return [PurePosixPath(path), *PurePosixPath(path).parents[:-1]]


def discard_index(store: Path) -> None:
    """Removes an earlier follower's scratch index. A power cut can damage it, and even a diff reads it."""
    for name in (_INDEX_NAME, "index"):  # Earlier versions kept it there.
        with contextlib.suppress(OSError):
            (store / name).unlink()


def parse_raw_diff(raw: bytes) -> dict[str, Change]:
    parts = split_nul(raw)
    changes = {}
    for header, path in zip(parts[::2], parts[1::2], strict=True):
        old_mode, new_mode, old, new, _ = header[1:].split(" ")
        before, after = Blob(old_mode, old), Blob(new_mode, new)
        changes[path] = Change(before if old.strip("0") else None, after if new.strip("0") else None)
    return changes
