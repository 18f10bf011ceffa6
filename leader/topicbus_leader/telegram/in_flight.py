"""Lets a clean stop wait for the messages that are on their way, so that none is repeated or left behind."""

import asyncio
import contextlib
from collections.abc import Iterator


class InFlight:
    """Counts the sends whose result is not on disk yet. None may start once `stopping` is set."""

    def __init__(self) -> None:
        self.stopping = asyncio.Event()
        self._count = 0

    @contextlib.contextmanager
    def counting(self) -> Iterator[None]:
        self._count += 1
        try:
            yield
        finally:
            self._count -= 1

    async def finish(self, timeout_s: float) -> None:
        self.stopping.set()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while self._count:
                    await asyncio.sleep(0.005)
