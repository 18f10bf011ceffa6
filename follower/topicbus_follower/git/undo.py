"""Undoes a turn: puts back the files that differ between its two trees, and touches no other file.

If any of those files has been edited since the turn, nothing is changed.
"""

import contextlib
import os
import stat
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from topicbus_follower.git import changes
from topicbus_follower.git.command import git, join_nul, split_nul
from topicbus_shared.base.crash import crash_point
from topicbus_shared.base.errors import Rejected
from topicbus_shared.journal.checkpoints import Snapshot

_SUBMODULE_MODE = "160000"


class UndoPlan(NamedTuple):
    restores: list[str]
    deletes: list[str]
    keeps: list[str]  # Files that look new but are older than the turn, so it can only have moved them.
    lost: list[str]  # Paths that are gone, and cannot be restored because the snapshot left them out.


class _BlobPair(NamedTuple):
    """A file's blob id in each of two trees, or None where the tree lacks the file."""

    before: str | None
    after: str | None


async def plan(directory: Path, index: Path, before: Snapshot, after: str) -> UndoPlan:
    """Works out what an undo would do. Raises `Rejected`, naming the files, if it would lose later edits."""
    lost = [path for path in before.unseen if not os.path.lexists(directory / path)]
    entries = _parse_raw_diff(await git(directory, *changes.DIFF_TREE, "-z", before.tree, after))
    # A file that the snapshot left out can look new, as when the turn stopped ignoring it. It must not be
    # deleted. It is recognised by its path, or by its age if the turn moved it.
    unseen = set(map(PurePosixPath, before.unseen))
    old_blobs = {entry.before for entry in entries.values()}
    entries = {path: entry for path, entry in entries.items() if unseen.isdisjoint(_path_and_parents(path))}
    present = {path for path in entries if _is_file(directory, path)}
    new = [
        path
        for path in sorted(present)
        if entries[path].before is None and entries[path].after not in old_blobs
    ]
    keeps = [path for path in new if (directory / path).lstat().st_mtime < before.taken_at]
    for path in keeps:
        del entries[path]
        present.remove(path)
    # Compare the files as they are now with the tree after the turn, to find later edits.
    index.with_suffix(".index.lock").unlink(missing_ok=True)
    await git(directory, "read-tree", after, index=index)
    await git(
        directory, "update-index", "--add", "--replace", "-z", "--stdin", index=index, stdin=join_nul(present)
    )
    later_edits = _parse_raw_diff(
        await git(directory, "diff-index", "--cached", "--relative", "-z", after, index=index)
    )
    deletes = {path for path in present if entries[path].before is None}
    edited = []
    for path, entry in entries.items():
        now = (later_edits.get(path) or entry).after if path in present else None
        # An already restored file does not count as edited, so an interrupted undo can be finished.
        if now not in entry:
            edited.append(path)
        elif entry.before and now is None and (obstacles := _in_the_way(directory, path, deletes)):
            blocked, blocking = changes.format_paths([path]), changes.format_paths(obstacles)
            raise Rejected(f"Nothing was undone. In the way of {blocked}: {blocking}.")
    if edited:
        raise Rejected(f"Nothing was undone. Edited since that turn: {changes.format_paths(edited)}.")
    return UndoPlan([path for path, entry in entries.items() if entry.before], sorted(deletes), keeps, lost)


async def apply(directory: Path, index: Path, before: Snapshot, after: str) -> list[str]:
    """Carries out the undo. Returns the paths that it changed."""
    undo_plan = await plan(directory, index, before, after)
    await git(directory, "read-tree", before.tree, index=index)
    modes = dict.fromkeys(set(before.private).intersection(undo_plan.restores), 0o600)
    modes |= {path: _mode(directory / path) for path in undo_plan.restores if _is_file(directory, path)}
    folders = set(map(PurePosixPath, before.folders))
    crash_point("undo.write", "before")
    for path in undo_plan.deletes:
        (directory / path).unlink()
        with contextlib.suppress(OSError):  # Remove the turn's new directories, until one is not empty.
            for folder in PurePosixPath(path).parents[:-1]:
                if folders.isdisjoint(_path_and_parents(str(folder))):
                    (directory / folder).rmdir()
    restores = join_nul(undo_plan.restores)
    await git(directory, "checkout-index", "--force", "-z", "--stdin", index=index, stdin=restores)
    # Git stores only the executable bit, so it would make a private file readable by all. Each file gets its
    # old mode back, and is executable where git says so and the old mode lets it be read.
    for path, old in modes.items():
        if old and (new := _mode(directory / path)):
            (directory / path).chmod(old & ~0o111 | new & old >> 2 & 0o111)
    crash_point("undo.write", "after")
    return sorted(undo_plan.restores + undo_plan.deletes)


def _parse_raw_diff(raw: bytes) -> dict[str, _BlobPair]:
    """Reads git's raw diff format, leaving out submodules."""
    parts = split_nul(raw)
    entries = {}
    for header, path in zip(parts[::2], parts[1::2], strict=True):
        old_mode, new_mode, old, new, _ = header[1:].split(" ")
        if _SUBMODULE_MODE not in (old_mode, new_mode):
            entries[path] = _BlobPair(old if old.strip("0") else None, new if new.strip("0") else None)
    return entries


def _path_and_parents(path: str) -> list[PurePosixPath]:
    return [PurePosixPath(path), *PurePosixPath(path).parents[:-1]]


def _mode(file: Path) -> int:
    """Reads a file's permission bits. A symbolic link gives 0."""
    return 0 if file.is_symlink() else stat.S_IMODE(file.stat().st_mode)


def _is_file(directory: Path, path: str) -> bool:
    """Checks for a file as git does: a symbolic link is a file, and a path through a link does not exist."""
    file = directory / path
    return os.path.realpath(file.parent) == str(file.parent) and (file.is_symlink() or file.is_file())


def _in_the_way(directory: Path, path: str, deletes: set[str]) -> list[str]:
    """Lists the files that restoring `path` would replace, other than those that the undo deletes anyway."""
    below = (child.relative_to(directory) for child in (directory / path).rglob("*"))
    candidates = map(str, [*PurePosixPath(path).parents, *below])
    return [other for other in candidates if _is_file(directory, other) and other not in deletes]
