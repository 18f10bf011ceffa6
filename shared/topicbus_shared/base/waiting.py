"""Small helpers for waiting in asyncio."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Coroutine
from typing import Any

from topicbus_shared.base.errors import first_cause


class Backoff:
    """Owns the delay before the next retry, which doubles up to a ceiling."""

    def __init__(self, first_s: float, max_s: float) -> None:
        self._first_s = self._next_s = first_s
        self._max_s = max_s

    def next(self) -> float:
        delay_s, self._next_s = self._next_s, min(self._next_s * 2, self._max_s)
        return delay_s

    def reset(self) -> None:
        self._next_s = self._first_s


async def wait_for_event(event: asyncio.Event, timeout_s: float) -> bool:
    """Waits for the event, at most `timeout_s`. Returns whether it is set."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()
    return event.is_set()


@contextlib.asynccontextmanager
async def background_tasks(*coroutines: Coroutine[Any, Any, object]) -> AsyncIterator[asyncio.TaskGroup]:
    """Runs coroutines while the block runs. The first error ends them all, and is raised unwrapped."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(coroutine) for coroutine in coroutines]
            try:
                yield group
            finally:
                for task in tasks:
                    task.cancel()
    except BaseExceptionGroup as errors:
        cause = first_cause(errors)
        raise cause from cause.__cause__


async def race(*coroutines: Coroutine[Any, Any, object]) -> None:
    """Runs coroutines until the first one ends, then cancels the others and waits for them."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


async def run_to_end(work: Coroutine[Any, Any, None]) -> None:
    """Puts off a cancellation until the work is done, so that Ctrl-C leaves no change half made."""
    task = asyncio.create_task(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        with contextlib.suppress(Exception):  # Or the caller would handle that error, and go on.
            await task
        raise
