"""Whether this follower is quiet, and if not, why. Sleep and draining both ask here.

The rules:

1. Whatever must not be cut short runs inside `busy`: a turn with its open requests, an option request, a
   session replacement. A git action is read from the journal.
2. A background job is any process that the agent has started and does not talk to. Only a look at the
   system shows one, so that comes last, just before the agent is ended. So is a task that
   the agent tells of.
3. An agent may wake by itself a while after its job has ended, and shows nothing until then. So a job
   that was seen counts for a moment longer, or until the next turn.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator

import psutil

from topicbus_follower.runners.base import Runner
from topicbus_follower.stopping import find_jobs, list_programs
from topicbus_shared.base.waiting import race, wait_for_event
from topicbus_shared.db.database import Database
from topicbus_shared.journal import git_actions, ownership, signals
from topicbus_shared.process.markers import is_live

TURN = "a running turn"

_JOB_POLL_S = 1.0


class FollowerActivity:
    """Owns the reasons that the follower is busy, and the background jobs that were last seen."""

    def __init__(self, db: Database, runner: Runner, is_enabled: asyncio.Event) -> None:
        """`is_enabled` is set once the journal's work may begin."""
        self.active_at = time.monotonic()  # When work or a job was last seen. A suspend stops this clock.
        self._db = db
        self._runner = runner
        self._is_enabled = is_enabled
        self._reasons: list[str] = []
        self._changes = 0
        self._watchers: set[asyncio.Event] = set()
        self._jobs: dict[psutil.Process, str] = {}  # With their programs' names.
        self._may_wake_until = 0.0
        self._turn_ended = asyncio.Event()

    @property
    def work(self) -> str:
        """Says what the follower is doing, such as "a running turn". It is empty if only jobs may be left."""
        if self._reasons:
            return self._reasons[0]
        if self._runner.woke.is_set():
            return TURN
        is_due = self._is_enabled.is_set() and git_actions.next_due(self._db.read)
        return "a git action" if is_due or git_actions.intent(self._db.read) else ""

    def begin(self, what: str) -> Callable[[], None]:
        """Counts the follower as busy with `what`, until the function that this returns is called."""

        def end() -> None:
            self._reasons.remove(what)
            self._note_change()

        self._reasons.append(what)
        self._note_change()
        return end

    @contextlib.contextmanager
    def busy(self, what: str) -> Iterator[None]:
        """Counts the follower as busy during the block. `what` completes "waiting for …"."""
        end = self.begin(what)
        try:
            yield
        finally:
            end()

    def forget_jobs(self) -> None:
        """Call it after a turn, in which the agent has heard of any job that had ended."""
        self._jobs, self._may_wake_until = {}, 0.0
        self._turn_ended.set()

    async def job_names(self) -> list[str]:
        """Looks for the agent's background jobs. Returns their programs' names."""
        changes = self._changes
        jobs = await asyncio.to_thread(find_jobs, ownership.stored_marker(self._db), self._runner.live_agent)
        if changes == self._changes:  # Otherwise they may be the tools of a turn.
            now = time.monotonic()
            if jobs or self._jobs:
                self.active_at = now
            if self._jobs.keys() - jobs.keys():
                self._may_wake_until = now + self._runner.wakes_within_s
            self._jobs = jobs
        return sorted(set(jobs.values()))

    async def wait_for_only_jobs(self, on_work: Callable[[str], None] = lambda what: None) -> str:
        """Waits until there is no `work`. Says which background job is left, or nothing if all is quiet.

        The answer holds until the caller's next `await`.
        """
        with self._watching() as changed, self._db.watching(signals.REPORTS) as reported:
            while True:
                changed.clear()
                reported.clear()
                if work := self.work:
                    on_work(work)
                    await race(changed.wait(), reported.wait())  # A git action ends with a report.
                    continue
                names = await self.job_names()
                if not changed.is_set() and not self.work:
                    return self._describe_jobs(names)

    async def wait_for_change(self, timeout_s: float | None = None) -> None:
        """Waits until a `busy` block begins or ends, at most `timeout_s`."""
        with self._watching() as changed:
            await (changed.wait() if timeout_s is None else wait_for_event(changed, timeout_s))

    async def wait_for_jobs_to_change(self) -> None:
        """Waits until `wait_for_only_jobs` may say something else, or the follower has other work."""
        with self._watching() as changed:
            while not await wait_for_event(changed, _JOB_POLL_S):
                if not self._jobs or not all(map(is_live, self._jobs)):
                    return

    async def watch_jobs(self) -> None:
        """Keeps an eye on the jobs that each turn leaves, so that none ends unseen."""
        while True:
            await self._turn_ended.wait()
            await asyncio.sleep(_JOB_POLL_S)  # Turns in quick succession share one look.
            self._turn_ended.clear()
            while self._runner.live_agent and TURN not in self._reasons and await self.job_names():
                await self.wait_for_jobs_to_change()

    def _describe_jobs(self, names: list[str]) -> str:
        if names:
            return f"a background job ({list_programs(names)})"
        if time.monotonic() < self._may_wake_until:
            return "the agent to react to a job that ended"
        return "a background task of the agent" if self._runner.has_background_task else ""

    @contextlib.contextmanager
    def _watching(self) -> Iterator[asyncio.Event]:
        """Gives an event that is set whenever a `busy` block begins or ends."""
        self._watchers.add(event := asyncio.Event())
        try:
            yield event
        finally:
            self._watchers.remove(event)

    def _note_change(self) -> None:
        self.active_at = time.monotonic()
        self._changes += 1
        for event in self._watchers:
            event.set()
