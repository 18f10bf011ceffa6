"""What one `git status` says about a working directory, with a stamp of each file that it lists.

Two readings with equal fingerprints have the same content, so a snapshot can be used again with no
further work.
"""

import asyncio
import contextlib
import os
import re
import stat
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from topicbus_follower.git.command import GitError, git, split_nul
from topicbus_follower.git.layout import find_checkout
from topicbus_shared.base.files import TEMPORARY_NAME
from topicbus_shared.base.ids import digest
from topicbus_shared.base.sizes import MIB
from topicbus_shared.base.text import encodable

MAX_UNTRACKED_BYTES = 10 * MIB  # A larger file that git does not track is left out.
UNDO_FOLDER_PREFIX = ".topicbus-undo-"

_STATUS = (
    *("status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames"),
    *("--untracked-files=all", "--ignored=matching", "--ignore-submodules=none", "."),
)
OWN_PATH = re.compile(
    rf"(^|/)((\.topicbus|{re.escape(UNDO_FOLDER_PREFIX)}\w+)/|{TEMPORARY_NAME.pattern}(/|$))"
)
_MAX_NESTED = 16  # Changes are noticed in this many nested repositories. Each costs a `git status`.
_CLOCK_TICK_S = 0.01  # A file's times come from a clock that can lag by this much.


@dataclass
class GitStatus:
    """Paths are relative to the directory, and that of a directory ends with a slash."""

    read_at: float  # Whatever is written later has a later modification time.
    head: str = ""  # Such as "1a2b3c4 on main".
    to_store: list[str] = field(default_factory=list)  # Untracked files, and those unlike the index.
    deleted: list[str] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)  # What is ignored, too large, unreadable or nested.
    private: list[str] = field(default_factory=list)  # Untracked files that only their owner can read.
    nested: dict[str, str] = field(default_factory=dict)  # Fingerprints of submodules and the like.
    bytes_to_store: int = 0
    fingerprint: str = ""
    is_settled: bool = True  # False if a file could change again and keep its stamp.


async def read(directory: Path) -> GitStatus:
    """Raises `GitError` if the directory is not in a working repository."""
    status = await _read_one(directory)
    for path in list(status.nested)[:_MAX_NESTED]:
        with contextlib.suppress(GitError):  # A broken one must not cost the workspace its checkpoint.
            status.nested[path] = (await _read_one(directory / path)).fingerprint
    return status


async def list_flagged(directory: Path) -> dict[str, bool]:
    """Lists the tracked files that `git status` is told to overlook, each with whether it is skip-worktree.

    The others are assume-unchanged. A sparse checkout's absent files are skip-worktree too.
    """
    rows = split_nul(await git(directory, "ls-files", "-v", "-z"))
    return {row[2:]: row[0] in "Ss" for row in rows if row[0] in "Ssh"}


def add_flagged(status: GitStatus, directory: Path, paths: Sequence[str]) -> None:
    """Adds overlooked files to a reading, as if git had listed each as changed."""
    stamps = []
    for path in paths:
        if not os.path.lexists(directory / path):
            status.deleted.append(path)
        elif os.path.islink(directory / path) or not os.path.isdir(directory / path):  # Else a submodule.
            stamps.append((path, _add_file(status, directory / path, path, is_tracked=True)))
    status.fingerprint = digest(status.fingerprint, *stamps)


def stamp(found: os.stat_result) -> tuple[int, ...]:
    """Picks what changes whenever a file does."""
    return found.st_ino, found.st_mode, found.st_size, found.st_mtime_ns, found.st_ctime_ns


async def _read_one(directory: Path) -> GitStatus:
    read_at = time.time() - _CLOCK_TICK_S
    return await asyncio.to_thread(_parse, directory, read_at, await git(directory, *_STATUS))


def _parse(directory: Path, read_at: float, output: bytes) -> GitStatus:
    status, prefix = GitStatus(read_at), _prefix(directory)
    headers, seen = {}, list[object]()
    for record in split_nul(output):
        kind = record[0]
        *fields, path = record.split(" ", {"#": 2, "1": 8, "u": 10}.get(kind, 1))
        if kind == "#":
            headers[fields[1]] = path
            continue
        if kind == "!" and prefix.startswith(path):
            raise GitError("its repository ignores this directory.")
        path = path.removeprefix(prefix)
        if kind in "?!" and OWN_PATH.search(path):
            continue
        if kind == "!":
            status.unseen.append(path)
            continue
        seen.append(record)
        if kind == "?" and path.endswith("/"):  # Git lists no other directory than a repository.
            status.unseen.append(path)
            status.nested[path] = ""
        elif kind != "?" and fields[2].startswith("S"):
            status.nested[f"{path}/"] = ""
        elif kind != "?" and fields[5 if kind == "1" else 6] == "000000":  # Its mode in the directory.
            status.deleted.append(path)
        elif kind != "1" or not fields[1].endswith("."):  # Else the index has it as it is.
            seen.append(_add_file(status, directory / path, path, is_tracked=kind != "?"))
    commit, branch = headers.get("branch.oid", ""), encodable(headers.get("branch.head", ""))
    status.head = "no commit" if commit == "(initial)" else commit[:7]
    status.head += "" if branch == "(detached)" else f" on {branch}"
    status.fingerprint = digest(commit, *seen)
    return status


def _add_file(status: GitStatus, file: Path, path: str, *, is_tracked: bool) -> tuple[int, ...]:
    """Notes whether a snapshot is to store the file. Returns its stamp."""
    try:
        found = file.lstat()
    except OSError:  # It has just gone, or its directory cannot be searched.
        status.is_settled = False
        return ()
    is_readable = stat.S_ISLNK(found.st_mode) or (stat.S_ISREG(found.st_mode) and os.access(file, os.R_OK))
    if not is_readable or (not is_tracked and found.st_size > MAX_UNTRACKED_BYTES):
        status.unseen.append(path)
        return ()
    status.to_store.append(path)
    status.bytes_to_store += found.st_size
    if not is_tracked and not found.st_mode & 0o044:
        status.private.append(path)
    # Some file systems keep whole seconds, or even two.
    if found.st_mtime_ns % 10**9 == 0 and abs(status.read_at - found.st_mtime) < 2:
        status.is_settled = False
    return stamp(found)


def _prefix(directory: Path) -> str:
    """Finds the directory's path in its repository. Asking git would double the time of a reading."""
    top = find_checkout(directory) or directory
    return "" if top == directory else f"{directory.relative_to(top)}/"
