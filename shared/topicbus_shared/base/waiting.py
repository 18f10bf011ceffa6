"""Small helpers for waiting in asyncio."""

import asyncio
import contextlib
import os
import signal
from collections.abc import AsyncIterator, Coroutine
from typing import Any

from topicbus_shared.base.errors import first_cause
from topicbus_shared.base.terminal import stop_on_hangup

_STOP_DEADLINE_S = 20
LIFELINE_VARIABLE = "TOPICBUS_LIFELINE"  # The descriptor of a pipe that closes if the supervisor dies.
_LIFELINE = os.environ.pop(LIFELINE_VARIABLE, "")  # Removed, since no child inherits that descriptor.
STARTED_VARIABLE = (
    "TOPICBUS_STARTED"  # The descriptor of a pipe that tells the supervisor of a finished start.
)
_started_pipe = os.environ.pop(STARTED_VARIABLE, "")
IS_CHILD_OF_UP = bool(_started_pipe)  # The demo supervises its processes too, but gives them no such pipe.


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


def is_supervised() -> bool:
    """Checks whether a supervisor started this very process."""
    return _LIFELINE.isdecimal()


def stop_on_signals() -> asyncio.Event:
    """Installs handlers for Ctrl-C, SIGTERM, a closed terminal and a supervisor's death.

    Returns the event that they set.
    """
    stop = asyncio.Event()

    def set_deadline(*_: object) -> None:
        # If a `--handler` blocks the loop, nothing sees `stop`, so SIGALRM ends the process as a crash would.
        # A second signal keeps the first deadline.
        signal.alarm(signal.alarm(0) or _STOP_DEADLINE_S)

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
        signal.signal(number, set_deadline)  # The loop's handler still runs, by its wakeup descriptor.
    stop_on_hangup()
    if is_supervised():
        loop = asyncio.get_running_loop()

        def on_supervisor_death() -> None:
            loop.remove_reader(int(_LIFELINE))
            signal.raise_signal(signal.SIGTERM)

        loop.add_reader(int(_LIFELINE), on_supervisor_death)
        loop.call_soon(_report_start)  # Once the caller has installed its own handlers too.
    return stop


def _report_start() -> None:
    global _started_pipe
    if _started_pipe.isdecimal():
        with contextlib.suppress(OSError), open(int(_started_pipe), "wb", buffering=0) as pipe:
            pipe.write(b"1")
        _started_pipe = ""
