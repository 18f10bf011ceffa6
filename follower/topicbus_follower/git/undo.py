"""Takes back what differs between two trees, and nothing else."""

import contextlib
import os
import stat
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from topicbus_follower.git import changes
from topicbus_follower.git.command import fields, git, listing
from topicbus_follower.git.history import Snapshot
from topicbus_shared.base.crash import crash_point
from topicbus_shared.base.errors import Rejected

_SUBMODULE = "160000"


class Undo(NamedTuple):
    restores: list[str]
    deletes: list[str]
    keeps: list[str]  # New to the tree, and older than the turn.
    lost: list[str]  # Not in the checkpoint, and no longer where they were.


class _Entry(NamedTuple):
    """A file's content on each side. None where it does not exist."""

    before: str | None
    after: str | None


async def plan(directory: Path, index: Path, before: Snapshot, after: str) -> Undo:
    """Raises `Rejected`, naming them, if any of the files has been edited since."""
    lost = [path for path in before.unseen if not os.path.lexists(directory / path)]
    entries = _parse(await git(directory, *changes.DIFF, "-z", before.tree, after))
    # A file that git could not see before the turn only looks new: where it was, or by its age if it moved.
    unseen, known = set(map(PurePosixPath, before.unseen)), {entry.before for entry in entries.values()}
    entries = {path: entry for path, entry in entries.items() if unseen.isdisjoint(_lineage(path))}
    present = {path for path in entries if _is_file(directory, path)}
    new = [
        path for path in sorted(present) if entries[path].before is None and entries[path].after not in known
    ]
    keeps = [path for path in new if (directory / path).lstat().st_mtime < before.taken_at]
    for path in keeps:
        del entries[path]
        present.remove(path)
    index.with_suffix(".index.lock").unlink(missing_ok=True)
    await git(directory, "read-tree", after, index=index)
    await git(
        directory, "update-index", "--add", "--replace", "-z", "--stdin", index=index, stdin=listing(present)
    )
    since = _parse(await git(directory, "diff-index", "--cached", "--relative", "-z", after, index=index))
    going = {path for path in present if entries[path].before is None}
    edited = []
    for path, entry in entries.items():
        now = (since.get(path) or entry).after if path in present else None
        # One that is already as it was is no obstacle, so an undo that was cut short can be finished.
        if now not in entry:
            edited.append(path)
        elif entry.before and now is None and (obstacles := _in_the_way(directory, path, going)):
            raise Rejected(
                f"Nothing was undone. In the way of {changes.names([path])}: {changes.names(obstacles)}."
            )
    if edited:
        raise Rejected(f"Nothing was undone. Edited since that turn: {changes.names(edited)}.")
    return Undo([path for path, entry in entries.items() if entry.before], sorted(going), keeps, lost)


async def take_back(directory: Path, index: Path, before: Snapshot, after: str) -> list[str]:
    """Returns the files that it changed."""
    undo = await plan(directory, index, before, after)
    await git(directory, "read-tree", before.tree, index=index)
    modes = dict.fromkeys(set(before.private).intersection(undo.restores), 0o600)
    modes |= {path: _mode(directory / path) for path in undo.restores if _is_file(directory, path)}
    folders = set(map(PurePosixPath, before.folders))
    crash_point("undo.write", "before")
    for path in undo.deletes:
        (directory / path).unlink()
        with contextlib.suppress(OSError):
            for folder in PurePosixPath(path).parents[:-1]:
                if folders.isdisjoint(_lineage(str(folder))):
                    (directory / folder).rmdir()
    await git(
        directory, "checkout-index", "--force", "-z", "--stdin", index=index, stdin=listing(undo.restores)
    )
    for path, old in modes.items():  # Git knows only the executable bit, and would open a private file.
        if old and (new := _mode(directory / path)):
            (directory / path).chmod(old & ~0o111 | new & old >> 2 & 0o111)
    crash_point("undo.write", "after")
    return sorted(undo.restores + undo.deletes)


def _parse(raw: bytes) -> dict[str, _Entry]:
    found = fields(raw)
    entries = {}
    for header, path in zip(found[::2], found[1::2], strict=True):
        old_mode, new_mode, old, new, _ = header[1:].split(" ")
        if _SUBMODULE not in (old_mode, new_mode):
            entries[path] = _Entry(old if old.strip("0") else None, new if new.strip("0") else None)
    return entries


def _lineage(path: str) -> list[PurePosixPath]:
    return [PurePosixPath(path), *PurePosixPath(path).parents[:-1]]


def _mode(file: Path) -> int:
    """0 for a link."""
    return 0 if file.is_symlink() else stat.S_IMODE(file.stat().st_mode)


def _is_file(directory: Path, path: str) -> bool:
    """As git sees it: a link is a file, and nothing lies beyond one."""
    file = directory / path
    return os.path.realpath(file.parent) == str(file.parent) and (file.is_symlink() or file.is_file())


def _in_the_way(directory: Path, path: str, going: set[str]) -> list[str]:
    """The files, not the turn's own, that writing this one would replace."""
    below = (each.relative_to(directory) for each in (directory / path).rglob("*"))
    near = map(str, [*PurePosixPath(path).parents, *below])
    return [each for each in near if _is_file(directory, each) and each not in going]
