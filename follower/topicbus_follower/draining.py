"""The follower's side of a drain, which `shared/process/drain.py` describes.

While only a background job is left, prompts go on running: a dev server may run for days.
"""

import asyncio
import contextlib
import logging
import os
import signal

from topicbus_follower.turn_loop import TurnLoop
from topicbus_shared.config.home import Home
from topicbus_shared.process import drain

log = logging.getLogger(__name__)


def drain_on_signal() -> asyncio.Event:
    """Returns the event that the drain signal sets. A program that calls `serve` keeps its own handler."""
    requested = asyncio.Event()
    if not callable(signal.getsignal(drain.DRAIN_SIGNAL)):
        asyncio.get_running_loop().add_signal_handler(drain.DRAIN_SIGNAL, requested.set)
    return requested


async def wait_until_drained(home: Home, turns: TurnLoop, requested: asyncio.Event) -> None:
    """Waits for the request, and then until an exit would cut nothing short. It leaves `turns` retired."""
    await requested.wait()
    activity, noted = turns.activity, ""

    def note(what: str) -> None:
        nonlocal noted
        if what != noted:
            noted = what
            with contextlib.suppress(OSError):  # A full disk must not end the turn.
                drain.note_waiting_for(home, os.getpid(), what)

    log.info("Draining: this follower exits once that cuts nothing short")
    turns.commands.make_way()  # An automatic check stays due, so the next follower runs it.
    try:
        while True:
            with turns.hold_prompts():
                job = await activity.wait_for_only_jobs(note)
                if not job:
                    turns.retire()
                    return
            note(job)
            await activity.wait_for_jobs_to_change()
    finally:
        note("")
