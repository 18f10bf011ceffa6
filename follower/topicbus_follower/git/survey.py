"""What a snapshot needs that `git status` does not show: flagged files, and untracked directories.

Listing them takes three more git processes, so the lists are kept until the index or a directory changes.
"""

import asyncio
import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from topicbus_follower.git import status
from topicbus_follower.git.command import git, split_nul
from topicbus_follower.git.repository import Repository


class Survey:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.flagged: list[str] = []  # See `status.list_flagged`.
        self.folders: tuple[str, ...] = ()
        self._index_time: dict[str, int | None] = {}
        self._folder_times: dict[str, int | None] = {}  # A new directory changes the time of its parent.

    def is_fresh(self) -> bool:
        known = self._index_time | self._folder_times
        return bool(self._folder_times) and self._read_times(known) == known

    async def list_flagged(self, repository: Repository) -> None:
        self._folder_times = {}
        self._index_time = self._read_times([str(repository.user_index)])
        flagged = await status.list_flagged(self._directory)

        def drop_sparse() -> list[str]:
            known = set(self.flagged)  # One that was on disk has been deleted, and is not merely sparse.
            return [
                path
                for path, skips in flagged.items()
                if not skips or path in known or repository.is_file(path)
            ]

        self.flagged = await asyncio.to_thread(drop_sparse)

    async def list_folders(self, repository: Repository, tree: str) -> None:
        self._folder_times = {}
        in_tree = await repository.git("ls-tree", "-r", "-d", "-z", "--name-only", tree)
        times = await asyncio.to_thread(self._read_times, [".", *split_nul(in_tree)])
        listed = await git(self._directory, "ls-files", "-z", "--others", "--exclude-standard", "--directory")
        self.folders = tuple(path for path in split_nul(listed) if path.endswith("/"))
        self._folder_times = times

    def _read_times(self, paths: Iterable[str]) -> dict[str, int | None]:
        times: dict[str, int | None] = dict.fromkeys(paths)
        for path in times:
            with contextlib.suppress(OSError):
                times[path] = os.lstat(os.path.join(self._directory, path)).st_mtime_ns
        return times
