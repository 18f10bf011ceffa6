"""Waiting for the store to reach a state, without polling it."""

import asyncio
import contextlib
from collections.abc import Callable, Hashable

from topicbus_shared.db.database import Database


async def wait_until(
    db: Database, signal: Hashable, condition: Callable[[], bool], timeout_s: float | None = None
) -> bool:
    """Checks `condition` now and after each `signal`. Returns False if the time ran out first."""
    with db.watching(signal) as changed, contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            while not condition():
                await changed.wait()
                changed.clear()
            return True
    return False
