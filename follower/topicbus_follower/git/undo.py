"""Plans an undo: the files that differ between its turns' trees go back, and no other file is touched.

If any of those files has been edited since, or between two of the turns, nothing is changed.
"""

import asyncio
import os
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from topicbus_follower.git import history, objects, restore, status
from topicbus_follower.git.changes import format_paths
from topicbus_follower.git.command import git, join_nul, split_nul
from topicbus_follower.git.repository import Change, Repository, parse_raw_diff, path_and_parents
from topicbus_shared.base.errors import Rejected
from topicbus_shared.journal.checkpoints import Snapshot

_LOSSLESS = ("unspecified", "unset", "set", "lfs", "git-crypt")  # Values of the `filter` attribute.
_STAGED = ("diff", "--cached", "--raw", "-z", "--no-abbrev", "--no-renames", "--no-color", "--relative")


class UndoStep(NamedTuple):
    """One checkpoint to take back."""

    before: Snapshot
    after: str


class UndoPlan(NamedTuple):
    moves: dict[str, Change]  # Each file as it is now, and as it is to be.
    keeps: list[str]  # Files that look new but are older than the turn, so it can only have moved them.

    @property
    def restores(self) -> list[str]:
        return [path for path, move in self.moves.items() if move.after]

    @property
    def deletes(self) -> list[str]:
        return [path for path, move in self.moves.items() if not move.after]


async def plan(repository: Repository, steps: Sequence[UndoStep]) -> UndoPlan:
    """Plans to take back these steps, newest first. Raises `Rejected` if that would lose edits."""
    diffs, keeps = [], set[str]()
    for step in steps:
        diff = await repository.diff(step.before.tree, step.after)
        own, moved = await asyncio.to_thread(_own_changes, repository, diff, step.before)
        diffs.append(own)
        keeps |= moved
    changes, edited_between = history.combine(diffs)
    if edited_between:
        raise Rejected(
            f"Nothing was undone. Edited between those turns: {format_paths(edited_between)}. Try fewer."
        )
    wanted = {path: Change(new, old) for path, (old, new) in changes.items() if path not in keeps}
    since = "that turn" if len(steps) == 1 else "those turns"
    return UndoPlan(await plan_moves(repository, wanted, "Nothing was undone.", since), sorted(keeps))


async def plan_moves(
    repository: Repository, wanted: Mapping[str, Change], nothing_done: str, since: str
) -> dict[str, Change]:
    """Checks that each file can go from its `before` to its `after`, and stores it as it is now.

    Returns the moves that are left to make. A refusal begins with `nothing_done`, and `since` names the
    moment at which the files were their `before`.
    """
    flagged = await status.list_flagged(repository.directory)
    # In a sparse checkout, a merge can change a file that is not on disk.
    wanted = {
        path: change
        for path, change in wanted.items()
        if not (flagged.get(path) and change.before and not repository.is_file(path))
    }
    now = await restore.read_files(repository, {path: change.before for path, change in wanted.items()})
    # A file that has its new version already does not count as edited.
    if edited := [path for path, change in wanted.items() if not restore.is_either(now.get(path), change)]:
        raise Rejected(f"{nothing_done} Edited since {since}: {format_paths(edited)}.")
    moves = {path: Change(now.get(path), new) for path, (_, new) in wanted.items() if now.get(path) != new}
    restore.require_unguarded(repository.directory, moves, nothing_done)
    if blocked := await asyncio.to_thread(restore.find_blocked, repository, moves):
        path, obstacles = next(iter(blocked.items()))
        raise Rejected(f"{nothing_done} In the way of {format_paths([path])}: {format_paths(obstacles)}.")
    needed = {path: move.after.id for path, move in moves.items() if move.after}
    stored = await objects.sizes(repository, needed.values())
    if gone := [path for path, blob_id in needed.items() if blob_id not in stored]:
        raise Rejected(f"{nothing_done} Git no longer has the earlier version of {format_paths(gone)}.")
    return moves


async def warnings(repository: Repository, undo_plan: UndoPlan) -> list[str]:
    """Names the files for which going back is not the whole story."""
    lines, directory = [], repository.directory
    asked = await git(directory, "check-attr", "-z", "--stdin", "filter", stdin=join_nul(undo_plan.moves))
    words = split_nul(asked)
    if lossy := [path for path, name in zip(words[::3], words[2::3], strict=True) if name not in _LOSSLESS]:
        lines.append(
            "⚠️ An undo loses whatever a git filter strips, such as a notebook's outputs: "
            + format_paths(lossy, 5)
        )
    staged = parse_raw_diff(await git(directory, *_STAGED, "."))
    if stale := [
        path for path, move in undo_plan.moves.items() if path in staged and staged[path].after != move.after
    ]:
        lines.append(f"⚠️ Git's index stays as it is, so other versions stay staged: {format_paths(stale, 5)}")
    return lines


def _own_changes(
    repository: Repository, diff: Mapping[str, Change], before: Snapshot
) -> tuple[dict[str, Change], set[str]]:
    """Picks the changes that an undo may reverse. Also returns the new files that the turn only moved.

    A file that the snapshot left out can look new, as when the turn stopped ignoring it. It must not be
    deleted. It is recognised by its path, or by its age if the turn moved it.
    """
    submodules = [path for path, change in diff.items() if change.is_submodule]
    unseen = set(map(PurePosixPath, [*before.unseen, *submodules]))
    old_blobs = {change.before.id for change in diff.values() if change.before}
    own = {path: change for path, change in diff.items() if unseen.isdisjoint(path_and_parents(path))}
    moved = {
        path
        for path, (old, new) in own.items()
        if old is None and new and new.id not in old_blobs and repository.is_file(path)
        if os.lstat(repository.directory / path).st_mtime < before.taken_at
    }
    return own, moved
