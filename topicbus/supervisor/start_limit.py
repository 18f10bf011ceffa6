"""Bounds how many followers start at one moment, since each takes a core for a second or more."""

import asyncio
import contextlib
from collections.abc import AsyncIterator


class StartLimit:
    """Owns the places for starting. A *batch* is the followers that became wanted together.

    One batch gets at most `per_batch` places, all batches twice as many, and the newest batch goes first.
    So a workspace that wakes does not wait behind the hundred that come back after a reboot.
    """

    def __init__(self, per_batch: int) -> None:
        self._per_batch = per_batch
        self._waiting: list[tuple[int, asyncio.Event]] = []
        self._starting: list[int] = []  # The batch of each place that is taken.

    @contextlib.asynccontextmanager
    async def place(self, batch: int) -> AsyncIterator[None]:
        self._waiting.append(waiter := (batch, granted := asyncio.Event()))
        try:
            self._grant()
            await granted.wait()
            yield
        finally:
            self._starting.remove(batch) if granted.is_set() else self._waiting.remove(waiter)
            self._grant()

    def _grant(self) -> None:
        for batch, granted in sorted(self._waiting, key=lambda waiter: -waiter[0]):
            if len(self._starting) < 2 * self._per_batch and self._starting.count(batch) < self._per_batch:
                self._waiting.remove((batch, granted))
                self._starting.append(batch)
                granted.set()
