"""The working tree before and after each turn. With an index of its own, so the user's is untouched."""

import asyncio
import contextlib
import logging
import shutil
from collections.abc import AsyncIterator
from pathlib import Path

from topicbus_follower.git import changes, history
from topicbus_follower.git.command import GitError, git, is_in_repository, line
from topicbus_follower.workspace import Workspace
from topicbus_shared.database import Database

log = logging.getLogger(__name__)

LIMIT_S = 3.0  # On each side of a turn. Past it, the turn goes without.


class Checkpoints:
    def __init__(self, db: Database, workspace: Workspace, *, enabled: bool) -> None:
        self._db = db
        self._workspace = workspace
        self._directory = workspace.path
        self._enabled = enabled
        self._index = db.path.with_name("turn.index")
        self._changed = asyncio.Event()
        self.trouble = ""  # Why the last one was not taken.

    @property
    def apply(self) -> bool:
        return self._enabled and is_in_repository(self._directory)

    async def before(self) -> str | None:
        self.trouble = ""
        async with self._trying():
            return await self.snapshot(self._index)
        return None

    async def after(self, before: str) -> tuple[str | None, str]:
        """The tree, and what changed in words."""
        async with self._trying():
            # The same index, so that a file which the turn began to ignore does not pass for deleted.
            after = await self._write_tree(self._index)
            changed = await changes.between(self._directory, before, after)
            return after, changes.summary(changed) if changed else ""
        return None, ""

    async def snapshot(self, index: Path) -> str:
        real = self._directory / await line(self._directory, "rev-parse", "--git-path", "index")
        for stale in (index, index.with_suffix(".index.lock")):
            stale.unlink(missing_ok=True)
        with contextlib.suppress(FileNotFoundError):
            # With its time, by which git knows that most files need not be read.
            await asyncio.to_thread(shutil.copy2, real, index)
        return await self._write_tree(index)

    def keep(self) -> None:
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

    async def _write_tree(self, index: Path) -> str:
        # Status 1: it passed over something that it cannot add, such as a file that it may not read.
        await git(self._directory, "add", "--all", "--ignore-errors", "--", ".", index=index, passes=(0, 1))
        return await line(self._directory, "write-tree", index=index)

    @contextlib.asynccontextmanager
    async def _trying(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(LIMIT_S):
                yield
        except (GitError, OSError) as error:
            self.trouble = str(error) or f"it took over {LIMIT_S:g} s"
            log.warning("This turn has no checkpoint: %s", self.trouble)
