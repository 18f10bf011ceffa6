"""What differs between two trees, within the workspace's directory."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from topicbus_follower.git.command import fields, git
from topicbus_shared.base.text import clip, encodable, plural, printable

MAX_PATCH_BYTES = 1024 * 1024
DIFF = ("diff-tree", "-r", "--relative", "--no-renames")


class Change(NamedTuple):
    path: str
    added: int
    removed: int


async def between(directory: Path, before: str, after: str) -> list[Change]:
    output = await git(directory, *DIFF, "--numstat", "-z", before, after) if before != after else b""
    rows = (each.split("\t", 2) for each in fields(output))
    # A binary file has dashes for counts.
    return [
        Change(path, int(added.strip("-") or 0), int(removed.strip("-") or 0))
        for added, removed, path in rows
    ]


async def patch(directory: Path, before: str, after: str) -> tuple[str, bool]:
    """The text, and whether that is all of it."""
    output = await git(directory, *DIFF, "--patch", before, after, limit=MAX_PATCH_BYTES)
    return output[:MAX_PATCH_BYTES].decode(errors="replace"), len(output) <= MAX_PATCH_BYTES


def summary(changes: Sequence[Change], shown: int = 3) -> str:
    added, removed = sum(each.added for each in changes), sum(each.removed for each in changes)
    which = names([each.path for each in changes], shown)
    return f"{plural(len(changes), 'file')} changed, +{added:,} −{removed:,}: {which}"


def names(paths: Sequence[str], shown: int = 20) -> str:
    listed = ", ".join(clip(printable(encodable(path)), 100) for path in paths[:shown])
    return f"{listed} and {len(paths) - shown:,} more" if len(paths) > shown else listed
