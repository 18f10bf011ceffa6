"""Promotion: a follower that cannot reach a leader ends a frozen one, or starts a new one.

The rules:

1. The leader lock alone decides who leads. Starting a leader too many is wasteful, but harmless.
2. A standby goes first: it is already running, so it takes over sooner than a new process could.
3. Followers start a leader one at a time, under the promotion lock. A follower that has waited long for
   that lock goes on without it, since its holder may be frozen too.
4. A follower that may not start a leader never ends a frozen one: that leader might still resume.
5. After a leader exits with an error, the next start waits longer each time.

How it works: `Registration` calls `ensure_leader` after each failed attempt to connect. That probes the
recorded leader and kills it if it is frozen, gives a standby a moment, and then starts `topicbus leader`
as a separate process, which outlives the follower.
"""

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

_STANDBY_TAKEOVER_S = 0.04  # A standby, if there is one, has taken over by then.
_RETRY_S = 0.06  # A further delay between the attempts of a follower that may not start a leader.
_LOCK_WAIT_S = 3.0  # How long to wait for another follower that is already starting a leader.
_EXIT_WAIT_S = 3.0  # How long a failing leader may take to exit after it has closed its socket.
_START_TIMEOUT_S = 30.0
_POLL_S = 0.01


class Promoter:
    """Owns the promotion lock, the last leader that this follower started, and the settings for the next."""

    def __init__(self, home: Home, launch: Launch | None, frozen_after_s: float) -> None:
        self._home = home
        self._launch = launch
        self._frozen_after_s = frozen_after_s if launch else 0.0  # 0 is never.
        self._promotion_lock = Lock(home.promotion_lock)
        self._child: subprocess.Popen[bytes] | None = None
        self._backoff = Backoff(1, 30)
        self._inherited_env: dict[str, str] = {}

    @property
    def ends_frozen_leaders(self) -> bool:
        return self._frozen_after_s > 0

    def inherit_settings(self, overrides: Mapping[str, str]) -> None:
        """Keeps the leader's flags and variables, so that its successor serves the same users and chat."""
        self._inherited_env = {variable_name(key): value for key, value in overrides.items()}

    async def end_leader_if_frozen(self, silent_since: float | None = None) -> None:
        await end_if_frozen(self._home, self._frozen_after_s, silent_since)

    async def ensure_leader(self) -> None:
        """Starts a leader if none is running and this follower may. Returns when it is time to reconnect."""
        await self.end_leader_if_frozen()
        await asyncio.sleep(_STANDBY_TAKEOVER_S)
        if self._launch is None:
            await asyncio.sleep(_RETRY_S)
            return
        await self._back_off_if_child_failed()
        try:
            await self._wait_for_leader(_LOCK_WAIT_S, or_until=self._promotion_lock.try_acquire)
            if not self._leader_is_alive():
                await self._start_leader(self._launch)
        finally:
            self._promotion_lock.release()

    def _leader_is_alive(self) -> bool:
        record = current_leader(self._home)
        return record is not None and liveness(record.birth) is Liveness.ALIVE

    async def _wait_for_leader(self, timeout_s: float, or_until: Callable[[], bool] = lambda: False) -> None:
        for _ in range(int(timeout_s / _POLL_S)):
            if self._leader_is_alive() or or_until():
                return
            await asyncio.sleep(_POLL_S)

    def _child_has_exited(self) -> bool:
        return self._child is None or self._child.poll() is not None

    async def _back_off_if_child_failed(self) -> None:
        """Waits if the last leader started here failed: with a revoked token, say, the next would too."""
        if self._child is None:
            return
        await self._wait_for_leader(_EXIT_WAIT_S, or_until=self._child_has_exited)
        if (status := self._child.poll()) is None:
            return
        self._child = None
        if status <= 0:  # It was stopped or killed, which says nothing about the next one.
            self._backoff.reset()
            return
        log.error("The leader that was started here failed: %s", last_log_line(self._home.leader_log))
        await self._wait_for_leader(self._backoff.next())

    async def _start_leader(self, launch: Launch) -> None:
        log.info("No leader is running; starting one, which logs to %s", self._home.leader_log)
        crash_point("leader.spawn", "before")
        try:
            self._child = launch.start(self._home.leader_log, env=self._inherited_env)
        except OSError as error:
            log.error("Cannot start a leader: %s. Run `topicbus leader` by hand.", error)
            await asyncio.sleep(self._backoff.next())
            return
        crash_point("leader.spawn", "after")
        await self._wait_for_leader(_START_TIMEOUT_S, or_until=self._child_has_exited)
