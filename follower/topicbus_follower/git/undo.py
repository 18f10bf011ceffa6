"""Takes back what differs between two trees, and nothing else."""

import contextlib
import os
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from topicbus_follower.git import changes
from topicbus_follower.git.command import fields, git, listing
from topicbus_shared.crash import crash_point
from topicbus_shared.errors import Rejected

_SUBMODULE = "160000"


class _Entry(NamedTuple):
    """A file's content on each side. None where it does not exist."""

    before: str | None
    after: str | None


async def check(directory: Path, index: Path, before: str, after: str) -> dict[str, _Entry]:
    """The files to put back. Raises `Rejected`, naming them, if any has been edited since."""
    entries = _parse(await git(directory, *changes.DIFF, "-z", before, after))
    present = {path for path in entries if _is_file(directory, path)}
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
        if now not in entry or (entry.before and now is None and _is_in_the_way(directory, path, going)):
            edited.append(path)
    if edited:
        raise Rejected(f"Nothing was undone. Edited since that turn: {changes.names(edited)}.")
    return entries


async def take_back(directory: Path, index: Path, before: str, after: str) -> list[str]:
    """Returns the files that it changed."""
    entries = await check(directory, index, before, after)
    await git(directory, "read-tree", before, index=index)

    async def restore(paths: list[str]) -> None:
        await git(directory, "checkout-index", "--force", "-z", "--stdin", index=index, stdin=listing(paths))

    old = [path for path, entry in entries.items() if entry.before]
    new = [path for path, entry in entries.items() if not entry.before and _is_file(directory, path)]
    crash_point("undo.write", "before")
    # A file that was ignored before the turn was never recorded. It only looks new, and must stay.
    await restore(rules := [path for path in old if PurePosixPath(path).name == ".gitignore"])
    if rules:
        asked = listing(f"./{path}" for path in new)
        ignored = fields(
            await git(directory, "check-ignore", "--no-index", "-z", "--stdin", stdin=asked, passes=(0, 1))
        )
        new = [path for path in new if f"./{path}" not in ignored]
    for path in new:
        (directory / path).unlink()
        with contextlib.suppress(OSError):
            for folder in PurePosixPath(path).parents[:-1]:
                (directory / folder).rmdir()
    await restore(old)
    crash_point("undo.write", "after")
    return sorted(old + new)


def _parse(raw: bytes) -> dict[str, _Entry]:
    found = fields(raw)
    entries = {}
    for header, path in zip(found[::2], found[1::2], strict=True):
        old_mode, new_mode, old, new, _ = header[1:].split(" ")
        if _SUBMODULE not in (old_mode, new_mode):
            entries[path] = _Entry(old if old.strip("0") else None, new if new.strip("0") else None)
    return entries


def _is_file(directory: Path, path: str) -> bool:
    """As git sees it: a link is a file, and nothing lies beyond one."""
    file = directory / path
    return os.path.realpath(file.parent) == str(file.parent) and (file.is_symlink() or file.is_file())


def _is_in_the_way(directory: Path, path: str, going: set[str]) -> bool:
    """Whether writing this file would replace something that is not the turn's own."""
    if any(
        _is_file(directory, str(above)) and str(above) not in going for above in PurePosixPath(path).parents
    ):
        return True
    below = (str(each.relative_to(directory)) for each in (directory / path).rglob("*"))
    return any(_is_file(directory, each) and each not in going for each in below)
