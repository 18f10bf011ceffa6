"""The working tree before and after each turn. With an index of its own, so the user's is untouched."""

import asyncio
import contextlib
import logging
import os
import shutil
import time
from collections.abc import AsyncIterator
from pathlib import Path

from topicbus_follower.git import changes, history
from topicbus_follower.git.command import GitError, fields, git, is_in_repository, line, listing
from topicbus_follower.git.history import Snapshot
from topicbus_follower.workspace import LocalWorkspace
from topicbus_shared.base.waiting import Backoff
from topicbus_shared.db.database import Database

log = logging.getLogger(__name__)

LIMIT_S = 3.0  # On each side of a turn. Past it, the turn goes without.
MAX_UNTRACKED_BYTES = 10 * 1024 * 1024  # A larger file that git does not track is left out.
_OTHERS = ("ls-files", "-z", "--others", "--exclude-standard")


class Checkpoints:
    def __init__(self, db: Database, workspace: LocalWorkspace, *, enabled: bool) -> None:
        self._db = db
        self._workspace = workspace
        self._directory = workspace.path
        self._enabled = enabled
        self._index = db.path.with_name("turn.index")
        self._changed = asyncio.Event()
        self.trouble = ""  # Why one was last not taken.
        # A git that is cut short leaves litter in the repository, so one that stays slow is tried ever less.
        self._rest = Backoff(5, 3600)
        self._resting_until = 0.0

    @property
    def are_on(self) -> bool:
        return self._enabled and is_in_repository(self._directory)

    async def before(self) -> Snapshot:
        if time.monotonic() >= self._resting_until:
            async with self._trying():
                return await self.snapshot(self._index)
        return Snapshot("")

    async def after(self, before: str) -> tuple[str | None, str]:
        """The tree, and what changed in words."""
        async with self._trying():
            # The same index, so that a file which the turn began to ignore does not pass for deleted.
            after, _, _ = await self._write_tree(self._index)
            changed = await changes.between(self._directory, before, after)
            self._rest.reset()
            return after, changes.summary(changed) if changed else ""
        return None, ""

    async def snapshot(self, index: Path) -> Snapshot:
        taken_at = time.time()
        real = self._directory / await line(self._directory, "rev-parse", "--git-path", "index")
        for stale in (index, index.with_suffix(".index.lock")):
            stale.unlink(missing_ok=True)
        with contextlib.suppress(FileNotFoundError):
            # With its time, by which git knows that most files need not be read.
            await asyncio.to_thread(shutil.copy2, real, index)
        ignored = await self._ignored(index)
        if "./" in ignored and not await git(self._directory, *_OTHERS, "--cached", index=index, limit=1):
            raise GitError("its repository ignores this directory.")
        folders = [
            path
            for path in fields(await git(self._directory, *_OTHERS, "--directory", index=index))
            if path[-1] == "/"
        ]
        tree, left_out, private = await self._write_tree(index)
        return Snapshot(tree, taken_at, (*ignored, *left_out), tuple(folders), tuple(private))

    def update_refs(self) -> None:
        """Call when the journal's checkpoints have changed."""
        self._changed.set()

    async def tend_refs(self) -> None:
        """Beside the turns. Git spares an object for two weeks, so a ref that comes late costs nothing."""
        while True:
            await self._changed.wait()
            self._changed.clear()
            try:
                await history.set_refs(
                    self._directory, self._workspace.id, history.wanted_refs(self._db.read)
                )
            except GitError as error:
                log.warning("Cannot update the checkpoints' refs: %s", error)

    async def _write_tree(self, index: Path) -> tuple[str, list[str], list[str]]:
        """The tree, the untracked things that are not in it, and the private ones that are."""
        untracked = fields(await git(self._directory, *_OTHERS, index=index))
        left_out, private = await asyncio.to_thread(self._sort_out, untracked)
        wanted = listing([".", *(f":(exclude,literal){path}" for path in left_out)])
        adding = ("add", "--all", "--ignore-errors", "--pathspec-from-file=-", "--pathspec-file-nul")
        # Status 1: it passed over something that it cannot add.
        await git(self._directory, *adding, index=index, stdin=wanted, passes=(0, 1))
        return await line(self._directory, "write-tree", index=index), left_out, private

    async def _ignored(self, index: Path) -> list[str]:
        listed = fields(await git(self._directory, *_OTHERS, "--ignored", "--directory", index=index))
        # A directory that merely holds nothing else is listed too, ahead of what is in it.
        return [
            path
            for path, after in zip(listed, [*listed[1:], ""], strict=False)
            if not (path[-1] == "/" and after.startswith(path))
        ]

    def _sort_out(self, untracked: list[str]) -> tuple[list[str], list[str]]:
        """Left out are a repository within this one, a large file, and one that may not be read."""
        left_out, private = [], []
        for path in untracked:
            with contextlib.suppress(FileNotFoundError):
                found = (file := self._directory / path).lstat()
                if (
                    path[-1] == "/"
                    or found.st_size > MAX_UNTRACKED_BYTES
                    or not (file.is_symlink() or os.access(file, os.R_OK))
                ):
                    left_out.append(path)
                elif not found.st_mode & 0o044:
                    private.append(path)
        return left_out, private

    @contextlib.asynccontextmanager
    async def _trying(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(LIMIT_S):
                yield
        except (GitError, OSError) as error:
            self.trouble = str(error) or f"it took over {LIMIT_S:g} s"
            if isinstance(error, TimeoutError):
                self._resting_until = time.monotonic() + self._rest.next()
            log.warning("This turn has no checkpoint: %s", self.trouble)
