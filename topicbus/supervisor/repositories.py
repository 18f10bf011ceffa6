"""Finds the git repositories under this machine's `roots`."""

import contextlib
import os
import time
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from topicbus_follower.git.layout import is_checkout
from topicbus_protocol.messages import MAX_REPOSITORIES, ListedRepository
from topicbus_shared.base.text import encodable

MAX_DEPTH = 4  # Enough for ~/src/github.com/owner/name with the root at ~.
_MAX_SEARCH_S = 3.0
_MAX_PATH_BYTES = 1000  # So that the whole list fits one message.
_SKIPPED = frozenset({"node_modules", "__pycache__", "venv", "Library"})
_USE_MARKS = ("index", "logs/HEAD", "HEAD")  # Git writes these on a commit, a checkout or an `add`.


class FoundRepositories(NamedTuple):
    repositories: tuple[ListedRepository, ...]  # The latest used first.
    is_partial: bool


def find_repositories(roots: Iterable[str]) -> FoundRepositories:
    """Searches the nearest directories first. It enters no link, hidden directory or repository."""
    deadline, found = time.monotonic() + _MAX_SEARCH_S, dict[str, float]()
    pending = deque((root, 0) for root in roots)
    while pending and time.monotonic() < deadline:
        directory, depth = pending.popleft()
        is_repository = is_checkout(Path(directory))
        if is_repository and encodable(directory) == directory and len(directory.encode()) <= _MAX_PATH_BYTES:
            found[directory] = _used_at(directory)
        # A root may itself be a repository that holds others, as a home directory of dotfiles is.
        if depth == 0 or (depth < MAX_DEPTH and not is_repository):
            pending.extend((child, depth + 1) for child in _subdirectories(directory))
    latest = sorted(found, key=lambda path: -found[path])[:MAX_REPOSITORIES]
    repositories = tuple(ListedRepository(path, found[path]) for path in latest)
    return FoundRepositories(repositories, is_partial=bool(pending) or len(found) > len(latest))


def _subdirectories(directory: str) -> list[str]:
    try:
        with os.scandir(directory) as entries:
            return [entry.path for entry in entries if _is_searched(entry)]
    except OSError:
        return []


def _is_searched(entry: os.DirEntry[str]) -> bool:
    is_skipped = entry.name in _SKIPPED or entry.name.startswith(".") or entry.name.endswith(".worktrees")
    return not is_skipped and entry.is_dir(follow_symlinks=False)


def _used_at(repository: str) -> float:
    """Reads when git last changed it. For a linked worktree, the directory's own time stands in."""
    times = []
    for mark in _USE_MARKS:
        with contextlib.suppress(OSError):
            times.append(os.stat(os.path.join(repository, ".git", mark)).st_mtime)
    with contextlib.suppress(OSError):
        return max(times) if times else os.stat(repository).st_mtime
    return 0.0
