"""The directory that holds the checkpoints' git objects: keeping it durable, sufficient and bounded.

A loose object there is one that a snapshot wrote. A pack is named after a checkpoint, and holds copies of
what that checkpoint's diff borrows from the user's repository, whose garbage collector knows nothing of it.
"""

import asyncio
import contextlib
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from topicbus_follower.git.command import join_lines
from topicbus_follower.git.repository import SUBMODULE_MODE, Repository, parse_raw_diff
from topicbus_shared.base.files import sync_directory
from topicbus_shared.base.sizes import MIB

MAX_BYTES = 64 * MIB
_MAX_COPIED_BYTES = 32 * MIB  # A turn that replaces more has most likely checked out a branch.
_TIME_SLACK_S = 2


class Root(NamedTuple):
    """Trees to keep, together with the pack of the checkpoint of this number."""

    trees: Sequence[str]
    number: int = 0


async def sync(repository: Repository, since: float) -> None:
    """Syncs the directories that have new objects. Git syncs only the objects themselves."""

    def sync_changed() -> None:
        store = repository.objects.parent
        for folder in (*repository.objects.iterdir(), repository.objects, store, store.parent):
            if folder.is_dir() and folder.stat().st_mtime > since - _TIME_SLACK_S:
                sync_directory(folder)

    await asyncio.to_thread(sync_changed)


async def sizes(repository: Repository, object_ids: Iterable[str]) -> dict[str, int]:
    """Reads how many bytes each object takes on disk. A missing one is left out."""
    query = "--batch-check=%(objectname) %(objectsize:disk)"
    lines = (await repository.git("cat-file", query, stdin=join_lines(object_ids))).decode().splitlines()
    return {object_id: int(size) for object_id, size in map(str.split, lines) if size != "missing"}


async def copy_borrowed(repository: Repository, number: int, before: str, after: str) -> None:
    """Copies what a checkpoint needs of the repository's objects, so that no `git gc` can take them away."""
    raw = await repository.git("diff-tree", "-r", "-t", "-z", "--no-renames", before, after)
    # A path is listed twice if a directory became a file, so each record is parsed alone.
    parts = raw.split(b"\0")
    records = (b"%s\0%s\0" % pair for pair in zip(parts[:-1:2], parts[1::2], strict=True))
    blobs = (blob for record in records for change in parse_raw_diff(record).values() for blob in change)
    needed = {before, after, *(blob.id for blob in blobs if blob and blob.mode != SUBMODULE_MODE)}
    if borrowed := [each for each in needed if not (repository.objects / each[:2] / each[2:]).exists()]:
        present = await sizes(repository, borrowed)
        if present and sum(present.values()) <= _MAX_COPIED_BYTES:
            base = str(repository.objects / "pack" / str(number))
            await repository.git("pack-objects", "--quiet", "--window=0", base, stdin=join_lines(present))


def measure(objects: Path) -> dict[Path, int]:
    """Finds each file with the space that it takes. Git may be writing there meanwhile."""
    found = {}
    for folder, _, names in os.walk(objects):
        for file in (Path(folder, name) for name in names):
            with contextlib.suppress(FileNotFoundError):
                status = file.stat()
                found[file] = max(status.st_size, status.st_blocks * 512)
    return found


def recover(objects: Path) -> None:
    """Syncs what a killed follower did not, and removes empty objects, which git would never write again.

    A power cut can leave those with git older than 2.36.
    """
    for file in objects.glob("??/[0-9a-f]*"):
        if not file.stat().st_size:
            file.unlink()
    for folder in (*objects.glob("??"), objects):
        sync_directory(folder)


async def collect(repository: Repository, roots: Sequence[Root], at_least: int) -> tuple[int, set[Path]]:
    """Chooses the first roots that fit in `MAX_BYTES`. Returns how many, and the files that they need."""
    files = await asyncio.to_thread(measure, repository.objects)
    present = await sizes(repository, (tree for root in roots for tree in root.trees))
    trees = [tree for root in roots for tree in root.trees if tree in present]
    # Git lists each object once, under the first tree that has it. Only such a tree has an empty path.
    listing = ("rev-list", "--objects", "--missing=allow-any", "--stdin")
    first_reached: dict[str, list[Path]] = {}
    reached: list[Path] = []
    for line in (await repository.git(*listing, stdin=join_lines(trees))).splitlines():
        object_id, _, path = line.decode(errors="replace").partition(" ")
        if not path:
            reached = first_reached.setdefault(object_id, [])
        if (file := repository.objects / object_id[:2] / object_id[2:]) in files:
            reached.append(file)
    needed: set[Path] = set()
    for count, root in enumerate(roots):
        wanted = needed.union(*(first_reached.get(tree, ()) for tree in root.trees))
        wanted.update(files.keys() & repository.objects.glob(f"pack/{root.number}-*"))
        if count >= at_least and sum(files[file] for file in wanted) > MAX_BYTES:
            return count, needed
        needed = wanted
    return len(roots), needed


def remove_all_but(objects: Path, needed: set[Path]) -> None:
    for leftover in objects.glob("tmp_*"):  # Of a git that was killed.
        shutil.rmtree(leftover, ignore_errors=True)
    for file in measure(objects).keys() - needed:
        file.unlink(missing_ok=True)
