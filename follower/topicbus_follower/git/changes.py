"""What differs between two trees, within the workspace's directory."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from topicbus_follower.git.command import git, split_nul
from topicbus_shared.base.text import clip, encodable, plural, printable

MAX_PATCH_BYTES = 1024 * 1024
DIFF_TREE = ("diff-tree", "-r", "--relative", "--no-renames")


class FileChange(NamedTuple):
    path: str
    added: int
    removed: int


async def between(directory: Path, before: str, after: str) -> list[FileChange]:
    output = await git(directory, *DIFF_TREE, "--numstat", "-z", before, after) if before != after else b""
    rows = (row.split("\t", 2) for row in split_nul(output))
    # A binary file has dashes for counts.
    return [
        FileChange(path, int(added.strip("-") or 0), int(removed.strip("-") or 0))
        for added, removed, path in rows
    ]


async def patch(directory: Path, before: str, after: str) -> tuple[str, bool]:
    """Makes the patch between two trees, cut at `MAX_PATCH_BYTES`. Returns it, and whether it is whole."""
    output = await git(directory, *DIFF_TREE, "--patch", before, after, max_bytes=MAX_PATCH_BYTES)
    return output[:MAX_PATCH_BYTES].decode(errors="replace"), len(output) <= MAX_PATCH_BYTES


def summary(changes: Sequence[FileChange], max_paths: int = 3) -> str:
    added, removed = sum(change.added for change in changes), sum(change.removed for change in changes)
    paths = format_paths([change.path for change in changes], max_paths)
    return f"{plural(len(changes), 'file')} changed, +{added:,} −{removed:,}: {paths}"


def format_paths(paths: Sequence[str], max_paths: int = 20) -> str:
    """Lists the first paths for the user, and counts the rest."""
    listed = ", ".join(clip(printable(encodable(path)), 100) for path in paths[:max_paths])
    return f"{listed} and {len(paths) - max_paths:,} more" if len(paths) > max_paths else listed
