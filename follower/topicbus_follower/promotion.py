"""Promotion: a follower that cannot reach a leader ends a frozen one, or starts a new one.

The rules:

1. The leader lock alone decides who leads. Starting a leader too many is wasteful, but harmless.
2. A standby goes first: it is already running, so it takes over sooner than a new process could.
3. Followers start one leader at a time, under the promotion lock (`promotion_lock.py`).
4. Waiting costs almost no CPU, or a hundred followers would starve the leader that they wait for.
5. A follower that may not start a leader never ends a frozen one: that leader might still resume.
6. After a leader exits with an error, the next start waits longer each time. It waits under the promotion
   lock, so that many followers together try no more often than one.

How it works: `Registration` calls `ensure_leader` after each failed attempt to connect. That probes the
recorded leader and kills it if it is frozen, gives a standby a moment, and then starts `topicbus leader`
as a separate process, which outlives the follower.
"""

import asyncio
import logging
import subprocess
import time
from collections.abc import Mapping
from typing import BinaryIO

from topicbus_follower.launch import Launch, last_log_line
from topicbus_follower.promotion_lock import PromotionLock, name_holder
from topicbus_shared.base.crash import crash_point
from topicbus_shared.base.waiting import Backoff
from topicbus_shared.config.home import Home
from topicbus_shared.config.settings import variable_name
from topicbus_shared.process.birth import Liveness, liveness
from topicbus_shared.process.frozen_leader import end_if_frozen
from topicbus_shared.process.leader_record import LeaderRecord, current_leader

log = logging.getLogger(__name__)

_STANDBY_TAKEOVER_S = 0.04  # A standby, if there is one, has taken over by then.
_RECONNECT_S = 1.0  # The leader's record is only a hint, so a connection is tried this often without it.
_EXIT_WAIT_S = 0.25  # From a leader's release of the promotion lock until its exit status can be read.
_POLL_S = 0.05


class Promoter:
    """Owns the promotion lock, the last leader that this follower started, and the settings for the next."""

    def __init__(self, home: Home, launch: Launch | None, frozen_after_s: float) -> None:
        self._home = home
        self._launch = launch
        self._frozen_after_s = frozen_after_s if launch else 0.0  # 0 is never.
        self._lock = PromotionLock(home.promotion_lock)
        self._child: subprocess.Popen[bytes] | None = None
        self._backoff = Backoff(1, 20)  # Less than the patience of those who wait for the lock.
        self._delay_s = 0.0  # Before the next start.
        self._inherited_env: dict[str, str] = {}

    @property
    def ends_frozen_leaders(self) -> bool:
        return self._frozen_after_s > 0

    def note_registered(self, overrides: Mapping[str, str]) -> None:
        """Keeps the leader's flags and variables, so that its successor serves the same users and chat."""
        self._inherited_env = {variable_name(key): value for key, value in overrides.items()}
        self._lock.forget_waits()
        self._delay_s = 0.0

    async def end_leader_if_frozen(self, silent_since: float | None = None) -> None:
        await end_if_frozen(self._home, self._frozen_after_s, silent_since)

    async def ensure_leader(self) -> None:
        """Starts a leader if none is running and this follower may. Returns when it is time to reconnect."""
        await self.end_leader_if_frozen()
        await asyncio.sleep(_STANDBY_TAKEOVER_S)
        deadline, record, leader = time.monotonic() + _RECONNECT_S, b"", None
        while True:
            if record != (record := self._read_record()):  # Checking a process is the costly part.
                leader = self._living_leader()
            if (leader and leader.epoch) or time.monotonic() > deadline:
                return
            self._note_any_exit()
            if self._launch is not None and leader is None and (lock := self._lock.try_acquire()):
                with lock:
                    await self._start_unless_one_runs(self._launch, lock)
            await asyncio.sleep(_POLL_S)

    def _read_record(self) -> bytes:
        try:
            return self._home.leader_record.read_bytes()
        except OSError:
            return b""

    def _living_leader(self) -> LeaderRecord | None:
        record = current_leader(self._home)
        return record if record and liveness(record.birth) is Liveness.ALIVE else None

    def _note_any_exit(self) -> None:
        """Delays the next start if the last leader started here has failed, as with a revoked token."""
        if self._child is None or (status := self._child.poll()) is None:
            return
        self._child = None
        if status <= 0:  # It was stopped or killed, which says nothing about the next one.
            self._backoff.reset()
            return
        log.error("The leader that was started here failed: %s", last_log_line(self._home.leader_log))
        self._delay_s = self._backoff.next()

    async def _start_unless_one_runs(self, launch: Launch, lock: BinaryIO) -> None:
        began = time.monotonic()
        while self._living_leader() is None:
            self._note_any_exit()
            if time.monotonic() - began >= (_EXIT_WAIT_S if self._child else self._delay_s):
                self._start_leader(launch, lock)
                return
            await asyncio.sleep(_POLL_S)

    def _start_leader(self, launch: Launch, lock: BinaryIO) -> None:
        log.info("No leader is running; starting one, which logs to %s", self._home.leader_log)
        self._child, self._delay_s = None, 0.0
        crash_point("leader.spawn", "before")
        try:
            # A leader of any version keeps its stdin open, and so holds the lock.
            self._child = launch.start(self._home.leader_log, env=self._inherited_env, stdin=lock)
        except OSError as error:
            log.error("Cannot start a leader: %s. Run `topicbus leader` by hand.", error)
            self._delay_s = self._backoff.next()
            return
        crash_point("leader.spawn", "after")
        name_holder(lock, self._child.pid)
