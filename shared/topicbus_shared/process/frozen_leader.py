"""Detects a leader that is alive but answers nothing, and kills it so that another can take its lock."""

import asyncio
import contextlib
import logging
import os
import signal
import time

from topicbus_shared.base.crash import crash_point
from topicbus_shared.base.errors import LeaderNotReady, TopicbusError, Unreachable
from topicbus_shared.bus.connection import connect
from topicbus_shared.config.home import Home
from topicbus_shared.process.birth import Liveness, liveness
from topicbus_shared.process.leader_record import LeaderRecord, current_leader

log = logging.getLogger(__name__)

PROBE_S = 0.25
STARTING_FACTOR = 12  # A leader that is starting or stopping may be silent this many times as long.
_STALL_S = 1.0  # A longer gap between probes means that this process was stalled itself.


class SilenceTimer:
    """Owns the time since which one leader has failed every probe. The caller supplies the clock."""

    def __init__(self, leader: LeaderRecord, frozen_after_s: float, since: float) -> None:
        self._limit_s = frozen_after_s * (1 if leader.epoch else STARTING_FACTOR)
        self._silent_since = self._last_probe_at = since

    def is_frozen(self, now: float, slept_s: float = 0.0) -> bool:
        """Records a failed probe, and returns whether the leader has been silent for too long.

        `slept_s` is time that the monotonic clock missed, because the machine was asleep.
        """
        if now - self._last_probe_at + slept_s > _STALL_S:
            self._silent_since = now  # What stalled this process may have stalled the leader too.
        self._last_probe_at = now
        return 0 < self._limit_s <= now - self._silent_since


async def end_if_frozen(home: Home, frozen_after_s: float, since: float | None = None) -> None:
    """Probes the leader until it answers, changes or proves frozen, in which case it is killed."""
    leader = current_leader(home)
    if leader is None or not frozen_after_s or liveness(leader.birth) is not Liveness.ALIVE:
        return
    loop = asyncio.get_running_loop()
    silence = SilenceTimer(leader, frozen_after_s, loop.time() if since is None else since)
    while True:
        probed_at, skew_s = loop.time(), _skew_s()
        if await _leader_answers(home) or current_leader(home) != leader:
            return
        # A laptop's sleep stops the monotonic clock, but not the wall clock.
        if silence.is_frozen(loop.time(), abs(_skew_s() - skew_s)):
            break
        await asyncio.sleep(max(0.0, probed_at + PROBE_S - loop.time()))
    if liveness(leader.birth) is Liveness.ALIVE:
        log.warning("The leader (pid %d) is frozen; ending it", leader.birth.pid)
        crash_point("leader.kill", "before")
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(leader.birth.pid, signal.SIGKILL)
        crash_point("leader.kill", "after")


def _skew_s() -> float:
    """Measures how far the wall clock is ahead of the monotonic one."""
    return time.time() - time.monotonic()


async def _leader_answers(home: Home) -> bool:
    """Probes the leader on a new connection. A refusal counts as an answer."""
    try:
        async with connect(home, PROBE_S):
            return True
    except Unreachable as error:
        return isinstance(error, LeaderNotReady)
    except TopicbusError:
        return True
