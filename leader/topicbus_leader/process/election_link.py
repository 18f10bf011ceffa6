"""A host's own connection to the database, for the lease. It never waits behind the store's writes."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from topicbus_shared.base.errors import StoreLost
from topicbus_shared.db.postgres.connection import PostgresConnection

T = TypeVar("T")

_TIMEOUT_S = 2.0


class ElectionLink:
    """Owns one connection, which it opens again after any error."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._db: PostgresConnection | None = None
        self._in_use = asyncio.Lock()
        self._is_cut_off = False

    async def has_worked(self) -> bool:
        """Waits for the work that is under way. Returns whether the last work reached the database."""
        async with self._in_use:
            return not self._is_cut_off

    def close(self) -> None:
        db, self._db = self._db, None
        if db is not None:
            db.close()

    async def use(self, work: Callable[[PostgresConnection], T]) -> T:
        """Runs `work` in a thread, after all earlier work."""

        def run() -> T:
            try:
                self._db = self._db or PostgresConnection(self.url, _TIMEOUT_S)
                self._is_cut_off = False
                return work(self._db)
            except BaseException as error:
                self._is_cut_off = isinstance(error, StoreLost)
                self.close()
                raise

        async def run_alone() -> T:
            async with self._in_use:
                return await asyncio.to_thread(run)

        # A thread cannot be cancelled, so the next one must wait for it.
        task = asyncio.create_task(run_alone())
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(task)
