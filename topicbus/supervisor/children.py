"""Makes the followers that run be the followers that are wanted.

The rules:

1. `want` takes the whole wanted set, at any time. A key never has two processes.
2. A follower that is wanted and not running is started at once, within the `StartLimit`.
3. A running follower is never cut short. If its `Child` has changed, it is drained and then replaced.
4. One that is no longer wanted is not started again. If it is assigned, the leader has told it to exit, and
   it is left to do so. If it was in the config, it is drained.
5. A follower of the config exits cleanly when the user disconnects or deletes its workspace. It then stays
   stopped, until its `Child` changes.
6. A failure is retried with a growing delay. So is a clean exit that keeps coming at once.
"""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct

from topicbus.supervisor.process import Launcher, Process
from topicbus.supervisor.start_limit import StartLimit
from topicbus_shared.base.waiting import Backoff, background_tasks, race, wait_for_event
from topicbus_shared.config.home import Home
from topicbus_shared.process import drain

log = logging.getLogger(__name__)

STABLE_RUN_S = 60.0  # After a process has run this long, its restart delay is back at the minimum.
_QUICK_EXIT_S = 5.0
_QUICK_EXITS_ALLOWED = 2  # In a row, before clean exits are delayed too.
_START_TIMEOUT_S = 10.0  # A follower that takes longer to start gives up its place, and goes on starting.
_DRAINED = (drain.DRAINED_STATUS, -drain.DRAIN_SIGNAL)  # Python drops its handlers just before it exits.


class Child(Struct, frozen=True):
    """How to run one follower."""

    name: str  # The workspace's, for the log and for `topicbus restart`.
    arguments: tuple[str, ...]  # Of the `topicbus` command.
    cwd: Path
    is_assigned: bool = False  # The leader asked for it, so it is started again even after a clean exit.


@dataclass
class _Follower:
    """What is known of one key, while it is wanted or has a process."""

    child: Child  # What its process was started from.
    batch: int
    process: Process | None = None
    changed: asyncio.Event = field(default_factory=asyncio.Event)  # Set when what is wanted of it changes.


class Children:
    """Owns the followers' processes. Keys are workspace ids."""

    def __init__(self, home: Home, launcher: Launcher) -> None:
        self.on_failure: Callable[[str, str], None] = lambda key, cause: None  # Called for each failed run.
        self._home = home
        self._launcher = launcher
        self._limit = StartLimit(max(2, os.cpu_count() or 0))
        self._wanted: Mapping[str, Child] = {}
        self._left: dict[str, Child] = {}  # Those of rule 5.
        self._followers: dict[str, _Follower] = {}
        self._batch = 0
        self._tasks: asyncio.TaskGroup | None = None
        self._stopping = asyncio.Event()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Keeps the wanted followers running while the block runs, and then stops them all."""
        try:
            async with background_tasks() as self._tasks:
                try:
                    yield
                finally:
                    self._tasks = None
                    self._stopping.set()
        finally:
            processes = [follower.process for follower in self._followers.values() if follower.process]
            await asyncio.gather(*(process.stop() for process in processes))

    def want(self, wanted: Mapping[str, Child]) -> None:
        before, self._wanted = self._wanted, dict(wanted)
        self._left = {key: child for key, child in self._left.items() if wanted.get(key) == child}
        self._batch += 1
        for key, follower in self._followers.items():
            if wanted.get(key) != before.get(key):
                follower.batch = self._batch
                follower.changed.set()
        for key, child in wanted.items():
            if key not in self._followers and key not in self._left:
                self._add(key, _Follower(child, self._batch))

    def is_running(self, key: str) -> bool:
        return key in self._followers and self._followers[key].process is not None

    def _add(self, key: str, follower: _Follower) -> None:
        if self._tasks:
            self._followers[key] = follower
            self._tasks.create_task(race(self._keep(key, follower), self._stopping.wait()))

    async def _keep(self, key: str, follower: _Follower) -> None:
        """Runs one key's processes, one after another, for as long as it is wanted."""
        backoff, quick_exits = Backoff(1, 60), 0
        while follower.process or (key in self._wanted and key not in self._left):
            try:
                process = follower.process or await self._start(key, follower)
            except OSError as error:
                await self._retry_later(key, follower, "could not be started", str(error), backoff)
                continue
            if process is None:
                continue
            await self._wait_for_exit(key, follower, process)
            follower.process = None
            drain.note_waiting_for(self._home, process.pid, "")
            quick_exits = quick_exits + 1 if process.age_s < _QUICK_EXIT_S else 0
            if process.age_s > STABLE_RUN_S:
                backoff.reset()
            if self._wanted.get(key) != follower.child:
                backoff, quick_exits = Backoff(1, 60), 0
            elif process.status == 0 and not follower.child.is_assigned:
                log.info("The follower of %s has left, and is not started again", follower.child.name)
                self._left[key] = follower.child
            elif process.status not in (0, *_DRAINED):
                await self._retry_later(
                    key, follower, f"ended with status {process.status}", process.cause, backoff
                )
            elif quick_exits > _QUICK_EXITS_ALLOWED and process.status == 0:
                await self._retry_later(key, follower, "keeps exiting at once", "", backoff)
        del self._followers[key]

    async def _start(self, key: str, follower: _Follower) -> Process | None:
        """Starts the follower when a place is free. Returns None if by then it is no longer wanted."""
        async with self._limit.place(follower.batch):
            if (child := self._wanted.get(key)) is None:
                return None
            follower.child = child
            follower.process = self._launcher.start(child.arguments, child.cwd)
            await follower.process.wait_until_started(_START_TIMEOUT_S)
            return follower.process

    async def _wait_for_exit(self, key: str, follower: _Follower, process: Process) -> None:
        async def drain_when_needed() -> None:
            while not self._must_drain(key, follower):
                follower.changed.clear()
                await follower.changed.wait()
            while True:
                # A follower ignores the signal until it has started. Its note shows that it has heard.
                if not drain.waiting_for(self._home, process.pid):
                    process.send_signal(drain.DRAIN_SIGNAL)
                await asyncio.sleep(1)

        await race(process.exited.wait(), drain_when_needed())

    def _must_drain(self, key: str, follower: _Follower) -> bool:
        wanted = self._wanted.get(key)
        return wanted != follower.child if wanted else not follower.child.is_assigned

    async def _retry_later(
        self, key: str, follower: _Follower, what_happened: str, cause: str, backoff: Backoff
    ) -> None:
        """Reports a failure, and waits until the next try is due or something else is wanted."""
        delay_s = backoff.next()
        log.warning(
            "The follower of %s %s; starting it again in %g s", follower.child.name, what_happened, delay_s
        )
        follower.changed.clear()
        if cause:
            self.on_failure(key, cause)
        await wait_for_event(follower.changed, delay_s)
