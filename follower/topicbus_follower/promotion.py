"""Seeing to it that a leader exists: ending a frozen one, and starting one when there is none."""

import asyncio
import logging
import subprocess
from collections.abc import Mapping, Sequence

from msgspec import Struct

from topicbus_shared.birth import Liveness, liveness
from topicbus_shared.crash import crash_point
from topicbus_shared.files import Lock
from topicbus_shared.leadership import current_leader, end_if_frozen
from topicbus_shared.paths import Home
from topicbus_shared.waiting import Backoff

log = logging.getLogger(__name__)

_STANDBY_S = 0.04  # A standby has taken over by then.
_TURN_S = 3.0  # How long to leave it to another follower that is already starting a leader.
_START_S = 30.0
_POLL_S = 0.01


class LeaderLaunch(Struct, frozen=True):
    """How to start a leader. The command line supplies it, since a follower knows no leader code."""

    command: Sequence[str]
    env: Mapping[str, str]


class Promoter:
    def __init__(self, home: Home, launch: LeaderLaunch | None, frozen_after_s: float) -> None:
        self._home = home
        self._launch = launch
        # With nobody to put in its place, a paused leader is better than none.
        self._frozen_after_s = frozen_after_s if launch else 0.0
        self._turn = Lock(home.promotion_lock)
        self._child: subprocess.Popen[bytes] | None = None
        self._backoff = Backoff(1, 30)

    async def check_silence(self, since: float | None = None) -> None:
        await end_if_frozen(self._home, self._frozen_after_s, since)

    async def provide(self) -> None:
        """Call when the leader cannot be reached. Returns when it is worth trying again."""
        await self.check_silence()
        await asyncio.sleep(_STANDBY_S)
        if self._launch is None:
            await asyncio.sleep(0.06)
            return
        await self._wait_after_failure()
        try:
            # One at a time, or every follower would start its own. The leader lock settles any race.
            for _ in range(int(_TURN_S / _POLL_S)):
                if self._is_led() or self._turn.try_acquire():
                    break
                await asyncio.sleep(_POLL_S)
            if not self._is_led():
                await self._start(self._launch)
        finally:
            self._turn.release()

    def _is_led(self) -> bool:
        record = current_leader(self._home)
        return record is not None and liveness(record.birth) is Liveness.ALIVE

    async def _wait_after_failure(self) -> None:
        """A leader that exits with an error, over a revoked token say, would only do so again."""
        if self._child is None or (status := self._child.poll()) is None:
            return
        self._child = None
        if status <= 0:
            self._backoff.reset()
            return
        log.error("The leader that was started here failed: %s", self._last_log_line())
        for _ in range(int(self._backoff.next() / 0.1)):
            if self._is_led():
                return
            await asyncio.sleep(0.1)

    async def _start(self, launch: LeaderLaunch) -> None:
        log.info("No leader is running; starting one, which logs to %s", self._home.leader_log)
        crash_point("leader.spawn", "before")
        try:
            with self._home.leader_log.open("ab") as output:
                # In its own session, so that it outlives this follower and its terminal.
                self._child = child = subprocess.Popen(
                    launch.command,
                    env=launch.env,
                    cwd=self._home.state,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
        except OSError as error:
            log.error("Cannot start a leader: %s. Run `topicbus leader` by hand.", error)
            await asyncio.sleep(self._backoff.next())
            return
        crash_point("leader.spawn", "after")
        for _ in range(int(_START_S / _POLL_S)):
            if self._is_led() or child.poll() is not None:
                return
            await asyncio.sleep(_POLL_S)

    def _last_log_line(self) -> str:
        try:
            return self._home.leader_log.read_text(errors="replace").strip().rpartition("\n")[2]
        except OSError:
            return "it left no log"
