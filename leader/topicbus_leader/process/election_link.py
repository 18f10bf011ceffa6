"""A host's own connection to the database, for the lease. It never waits behind the store's writes."""

import asyncio
import threading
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
        self._in_use = threading.RLock()
        self._in_turn = asyncio.Lock()
        self._is_cut_off = False

    def run(self, work: Callable[[PostgresConnection], T]) -> T:
        """Runs `work` in this thread, which must not be the event loop's."""
        with self._in_use:
            try:
                self._db = self._db or PostgresConnection(self.url, _TIMEOUT_S)
                self._is_cut_off = False
                return work(self._db)
            except BaseException as error:
                self._is_cut_off = isinstance(error, StoreLost)
                self.close()
                raise

    async def use(self, work: Callable[[PostgresConnection], T]) -> T:
        """Runs `work` in a thread, after all earlier uses."""

        async def run_in_turn() -> T:
            async with self._in_turn:
                return await asyncio.to_thread(self.run, work)

        # A thread cannot be cancelled, so the next one must wait for it.
        task = asyncio.create_task(run_in_turn())
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(task)

    async def has_worked(self) -> bool:
        """Waits for the use that is under way. Returns whether the last work reached the database."""
        async with self._in_turn:
            return not self._is_cut_off

    def close(self) -> None:
        with self._in_use:
            if self._db is not None:
                self._db.close()
            self._db = None
