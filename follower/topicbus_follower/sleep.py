"""Sleep: an idle agent's process ends, and an assigned follower then exits too. The session is kept.

The rules:

1. Nothing sleeps unless `activity.py` says that all is quiet, and the runner would keep its conversation.
2. The agent is ended under the agent lock. So a prompt that arrives meanwhile waits until the last of its
   processes is gone, and a session never has two.
3. Only the leader can let a follower exit, since only it knows that no delivery is on its way.
4. Idle time is counted on a clock that cannot be set, and that stops while the machine is suspended.
"""

import logging
import math
import time

from topicbus_follower.plan import FollowerPlan
from topicbus_follower.registration import Registration
from topicbus_follower.turn_loop import TurnLoop
from topicbus_shared.base.waiting import Backoff, wait_for_event
from topicbus_shared.db.database import Database
from topicbus_shared.journal import signals, sleep_state

log = logging.getLogger(__name__)

_LINGER_S = 60.0  # How long an assigned follower stays idle if it has not needed its agent.


def idle_limit_s(sleep_after: float, *, is_archived: bool, may_leave_early: bool) -> float:
    """Decides how long the follower stays idle before it sleeps."""
    if is_archived:
        return 0
    if not sleep_after:
        return math.inf
    return min(sleep_after, _LINGER_S) if may_leave_early else sleep_after


class Sleep:
    """Owns the moment of falling asleep. Waking is not here: whatever needs the agent starts it."""

    def __init__(
        self, db: Database, plan: FollowerPlan, turns: TurnLoop, registration: Registration, after_s: float
    ) -> None:
        self._db = db
        self._runner = plan.runner
        self._is_assigned = plan.is_assigned
        self._turns = turns
        self._activity = turns.activity
        self._registration = registration
        self._after_s = after_s
        self._logged_job = ""

    async def run(self) -> None:
        """Puts the agent to sleep whenever that is due, until this is cancelled."""
        await self._turns.enabled.wait()
        backoff = Backoff(0.05, 60)
        while True:
            await self._wait_until_due()
            if not self._can_sleep:
                await self._activity.wait_for_change()
            elif job := await self._activity.wait_for_only_jobs():
                self._log_job(job)
                await self._activity.wait_for_jobs_to_change()
            elif self._seconds_left() > 0 or not self._can_sleep:
                backoff.reset()
            elif self._has_work_waiting():
                await self._activity.wait_for_change(backoff.next())
            elif self._runner.keeps_process and not self._turns.host.is_asleep:
                await self._turns.put_agent_to_sleep()
                backoff.reset()
            elif self._is_assigned:
                await self._ask_to_exit(backoff.next())
            else:
                await self._activity.wait_for_change()

    @property
    def _can_sleep(self) -> bool:
        return self._runner.can_sleep and (self._runner.keeps_process or self._is_assigned)

    def _has_work_waiting(self) -> bool:
        if self._turns.host.refusal:  # Only a running follower sees a killed visit to the desk end.
            return True
        return self._turns.is_agent_in_use or sleep_state.has_work_waiting(self._db.read)

    def _seconds_left(self) -> float:
        limit_s = idle_limit_s(
            self._after_s,
            is_archived=sleep_state.is_archived(self._db.read),
            may_leave_early=self._is_assigned and not self._turns.host.has_needed_agent,
        )
        return self._activity.active_at + limit_s - time.monotonic()

    async def _wait_until_due(self) -> None:
        """Waits on a timer alone, so that a busy follower pays nothing for each turn."""
        configured = self._db.signal(signals.CONFIGURATION)
        while True:
            configured.clear()
            if (left_s := self._seconds_left()) <= 0:
                return
            await (configured.wait() if left_s == math.inf else wait_for_event(configured, left_s))

    async def _ask_to_exit(self, retry_s: float) -> None:
        active_at = self._activity.active_at
        await self._db.write("journal.position", lambda tx: None)  # A report may be waiting to commit.
        if self._activity.active_at == active_at:
            self._registration.ask_to_sleep()
            await self._activity.wait_for_change(retry_s)

    def _log_job(self, job: str) -> None:
        if job != self._logged_job:
            self._logged_job = job
            log.info("Staying awake for %s", job)
