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
7. After a restart, every follower from before it is *outdated*. They are drained a few at a time, so that
   none is away for longer than its own start.
"""

import asyncio
import contextlib
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct

from topicbus.supervisor.handover import HandedFollower
from topicbus.supervisor.process import ChildProcess, Launcher
from topicbus.supervisor.start_limit import StartLimit
from topicbus_shared.base.waiting import Backoff, race, wait_for_event
from topicbus_shared.config.home import Home
from topicbus_shared.process import drain
from topicbus_shared.process.supervisor_record import SupervisedFollower

log = logging.getLogger(__name__)

STABLE_RUN_S = 60.0  # After a process has run this long, its restart delay is back at the minimum.
_AT_ONCE = max(2, os.cpu_count() or 0)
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
    process: ChildProcess | None = None
    outdated: ChildProcess | None = None  # Its process from before the restart, if it had one.
    is_due: bool = False  # It is the outdated process's turn to be drained.
    failure: str = ""
    changed: asyncio.Event = field(default_factory=asyncio.Event)  # Set when what is wanted of it changes.

    @property
    def is_outdated(self) -> bool:
        return self.process is not None and self.process is self.outdated


class Children:
    """Owns the followers' processes. Keys are workspace ids."""

    def __init__(self, home: Home, launcher: Launcher, handed_over: Iterable[HandedFollower] = ()) -> None:
        self.on_failure: Callable[[str, str], None] = lambda key, cause: None  # Called for each failed run.
        self.has_been_told = asyncio.Event()  # Set by the first `want`.
        self._home = home
        self._launcher = launcher
        self._limit = StartLimit(_AT_ONCE)
        self._wanted: dict[str, Child] = {}
        self._left: dict[str, Child] = {}  # Those of rule 5.
        self._followers: dict[str, _Follower] = {}
        self._unkept: asyncio.Queue[str] = asyncio.Queue()  # The keys that `run` has no task for yet.
        self._batch = 0
        for handed in handed_over:
            child = Child(handed.name, handed.arguments, Path(handed.cwd), handed.is_assigned)
            if handed.has_left:
                self._left[handed.key] = child
            elif handed.process:
                process = launcher.adopt(handed.process)
                self._add(handed.key, _Follower(child, self._batch, process, outdated=process))

    def want_what_was_handed_over(self) -> None:
        """Goes on with the last build's followers, for lack of a newer list."""
        self.want({key: follower.child for key, follower in self._followers.items()} | self._left)

    def want(self, wanted: Mapping[str, Child], have_left: Iterable[str] = ()) -> None:
        """`have_left` are wanted keys that rule 5 applies to, though their own process has not exited."""
        before, self._wanted = self._wanted, dict(wanted)
        self._left = {key: child for key, child in self._left.items() if wanted.get(key) == child}
        self._left |= {key: wanted[key] for key in have_left}
        self._batch += 1
        for key, follower in self._followers.items():
            if wanted.get(key) != before.get(key):
                follower.batch = self._batch
                follower.changed.set()
        for key, child in wanted.items():
            if key not in self._followers and key not in self._left:
                self._add(key, _Follower(child, self._batch))
        self.has_been_told.set()

    def is_running(self, key: str) -> bool:
        return key in self._followers and self._followers[key].process is not None

    async def run(self) -> None:
        """Keeps the wanted followers running, from the first `want` on. Cancelling it stops no process."""
        await self.has_been_told.wait()
        turns = asyncio.Semaphore(_AT_ONCE)
        async with asyncio.TaskGroup() as tasks:
            while True:
                key = await self._unkept.get()
                tasks.create_task(self._keep(key, follower := self._followers[key]))
                if follower.is_outdated:
                    tasks.create_task(self._replace_in_turn(key, follower, turns))

    async def stop(self) -> None:
        processes = [follower.process for follower in self._followers.values() if follower.process]
        await asyncio.gather(*(process.stop() for process in processes))

    def describe(self) -> list[SupervisedFollower]:
        return [
            SupervisedFollower(
                key,
                follower.child.name,
                follower.process.pid if follower.process else None,
                follower.outdated.pid if follower.outdated else None,
                follower.failure,
            )
            for key, follower in self._followers.items()
        ]

    def hand_over(self) -> tuple[HandedFollower, ...]:
        def handed(key: str, child: Child, process: ChildProcess | None) -> HandedFollower:
            running = process.hand_over() if process and process.status is None else None
            has_left = key in self._left or bool(process and process.status == 0 and not child.is_assigned)
            return HandedFollower(
                key, child.name, child.arguments, str(child.cwd), child.is_assigned, running, has_left
            )

        return (
            *(handed(key, follower.child, follower.process) for key, follower in self._followers.items()),
            *(handed(key, child, None) for key, child in self._left.items()),
        )

    def _add(self, key: str, follower: _Follower) -> None:
        self._followers[key] = follower
        self._unkept.put_nowait(key)
        self._launcher.changed.set()

    async def _replace_in_turn(self, key: str, follower: _Follower, turns: asyncio.Semaphore) -> None:
        """Has an outdated follower drained. The next one's turn comes when it is back, or proves busy."""

        def is_settled() -> bool:
            if (process := follower.process) is None:
                return bool(follower.failure) or self._followers.get(key) is not follower
            if follower.is_outdated:
                return bool(drain.waiting_for(self._home, process.pid))
            return process.started.is_set()

        async with turns:
            follower.is_due = True
            follower.changed.set()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_START_TIMEOUT_S):
                    while not is_settled():
                        await asyncio.sleep(0.05)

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
            self._launcher.changed.set()
            if process.status in _DRAINED:  # It may have prompts waiting, so it goes first.
                follower.batch = self._batch = self._batch + 1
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
        self._launcher.changed.set()

    async def _start(self, key: str, follower: _Follower) -> ChildProcess | None:
        """Starts the follower when a place is free. Returns None if by then it is no longer wanted."""
        async with self._limit.place(follower.batch):
            if (child := self._wanted.get(key)) is None or key in self._left:
                return None
            follower.child = child
            follower.process = self._launcher.start(child.arguments, child.cwd)
            drain.note_waiting_for(
                self._home, follower.process.pid, ""
            )  # A killed one may have had this pid.
            await wait_for_event(follower.process.started, _START_TIMEOUT_S)
            return follower.process

    async def _wait_for_exit(self, key: str, follower: _Follower, process: ChildProcess) -> None:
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
        if follower.is_outdated:
            return follower.is_due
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
            follower.failure = cause
            self._launcher.changed.set()
            self.on_failure(key, cause)
        await wait_for_event(follower.changed, delay_s)
