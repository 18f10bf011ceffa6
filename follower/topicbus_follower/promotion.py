"""Seeing to it that a leader exists: ending a frozen one, and starting one when there is none."""

import asyncio
import logging
import subprocess
from collections.abc import Callable, Mapping

from topicbus_follower.launch import Launch, last_log_line
from topicbus_shared.base.crash import crash_point
from topicbus_shared.base.files import Lock
from topicbus_shared.base.waiting import Backoff
from topicbus_shared.config.home import Home
from topicbus_shared.config.settings import variable_name
from topicbus_shared.process.birth import Liveness, liveness
from topicbus_shared.process.frozen_leader import end_if_frozen
from topicbus_shared.process.leader_record import current_leader

log = logging.getLogger(__name__)

_STANDBY_S = 0.04  # A standby has taken over by then.
_TURN_S = 3.0  # How long to leave it to another follower that is already starting a leader.
_START_S = 30.0
_POLL_S = 0.01


class Promoter:
    def __init__(self, home: Home, launch: Launch | None, frozen_after_s: float) -> None:
        self._home = home
        self._launch = launch
        # With nobody to put in its place, a paused leader is better than none.
        self._frozen_after_s = frozen_after_s if launch else 0.0
        self._turn = Lock(home.promotion_lock)
        self._child: subprocess.Popen[bytes] | None = None
        self._backoff = Backoff(1, 30)
        self._inherited: dict[str, str] = {}

    @property
    def is_vigilant(self) -> bool:
        return self._frozen_after_s > 0

    def inherit(self, overrides: Mapping[str, str]) -> None:
        """A successor must serve the same users in the same chat as the leader that it replaces."""
        self._inherited = {variable_name(key): value for key, value in overrides.items()}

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
            await self._until_led(_TURN_S, self._turn.try_acquire)
            if not self._is_led():
                await self._start(self._launch)
        finally:
            self._turn.release()

    def _is_led(self) -> bool:
        record = current_leader(self._home)
        return record is not None and liveness(record.birth) is Liveness.ALIVE

    async def _until_led(self, limit_s: float, or_else: Callable[[], bool]) -> None:
        for _ in range(int(limit_s / _POLL_S)):
            if self._is_led() or or_else():
                return
            await asyncio.sleep(_POLL_S)

    def _child_has_exited(self) -> bool:
        return self._child is None or self._child.poll() is not None

    async def _wait_after_failure(self) -> None:
        """A leader that exits with an error, over a revoked token say, would only do so again."""
        if self._child is None:
            return
        await self._until_led(_TURN_S, self._child_has_exited)  # It may be just about to exit.
        if (status := self._child.poll()) is None:
            return
        self._child = None
        if status <= 0:
            self._backoff.reset()
            return
        log.error("The leader that was started here failed: %s", last_log_line(self._home.leader_log))
        await self._until_led(self._backoff.next(), lambda: False)

    async def _start(self, launch: Launch) -> None:
        log.info("No leader is running; starting one, which logs to %s", self._home.leader_log)
        crash_point("leader.spawn", "before")
        try:
            self._child = launch.start(self._home.leader_log, env=self._inherited)
        except OSError as error:
            log.error("Cannot start a leader: %s. Run `topicbus leader` by hand.", error)
            await asyncio.sleep(self._backoff.next())
            return
        crash_point("leader.spawn", "after")
        await self._until_led(_START_S, self._child_has_exited)
