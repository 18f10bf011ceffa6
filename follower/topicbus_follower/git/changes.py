"""What differs between two trees, within the workspace's directory, as the user reads it."""

from collections.abc import Sequence
from typing import NamedTuple

from topicbus_follower.git.command import split_nul
from topicbus_follower.git.repository import DIFF_TREE, Repository
from topicbus_shared.base.sizes import MIB, show_mib
from topicbus_shared.base.text import clip, encodable, plural, printable
from topicbus_shared.journal.checkpoints import TurnEnd

MAX_PATCH_BYTES = MIB
PATCH_IS_CUT = f"The patch is cut at {show_mib(MAX_PATCH_BYTES)}."


class FileChange(NamedTuple):
    path: str
    added: int
    removed: int


async def between(repository: Repository, before: str, after: str) -> list[FileChange]:
    output = await repository.git(*DIFF_TREE, "--numstat", "-z", before, after) if before != after else b""
    rows = (row.split("\t", 2) for row in split_nul(output))
    # A binary file has dashes for counts.
    return [
        FileChange(path, int(added.strip("-") or 0), int(removed.strip("-") or 0))
        for added, removed, path in rows
    ]


async def patch(repository: Repository, before: str, after: str) -> tuple[str, bool]:
    """Makes the patch between two trees, cut at `MAX_PATCH_BYTES`. Returns it, and whether it is whole."""
    output = await repository.git_up_to(MAX_PATCH_BYTES, *DIFF_TREE, "--patch", before, after)
    return output[:MAX_PATCH_BYTES].decode(errors="replace"), len(output) <= MAX_PATCH_BYTES


def summary(changes: Sequence[FileChange], max_paths: int = 3) -> str:
    added, removed = sum(change.added for change in changes), sum(change.removed for change in changes)
    paths = format_paths([change.path for change in changes], max_paths)
    return f"{plural(len(changes), 'file')} changed, +{added:,} −{removed:,}: {paths}"


def summary_of_turn(changes: Sequence[FileChange], end: TurnEnd) -> str:
    """Words the end of an answer. It leaves out ignored files that were written, as every build does that."""
    lines = [summary(changes)] if changes else []
    if nested := [path for path in end.changed if path.endswith("/")]:
        lines.append(f"Changed, with no checkpoint: {format_paths(nested, 3)}")
    if end.deleted:
        lines.append(f"Deleted, with no checkpoint: {format_paths(end.deleted, 3)}")
    return "\n".join(lines)


def describe_left_alone(edited: Sequence[str]) -> str:
    """Words the files that an undo or a race's Keep did not move."""
    return f"⚠️ Left as they are, since they were edited meanwhile: {format_paths(edited)}"


def format_paths(paths: Sequence[str], max_paths: int = 20) -> str:
    """Lists the first paths for the user, and counts the rest."""
    listed = ", ".join(clip(printable(encodable(path)), 100) for path in paths[:max_paths])
    return f"{listed} and {len(paths) - max_paths:,} more" if len(paths) > max_paths else listed
