"""Keeps a leader running under the supervisor."""

import asyncio
import logging
from collections.abc import Callable, Iterable

from topicbus.supervisor.children import STABLE_RUN_S
from topicbus.supervisor.handover import HandedProcess
from topicbus.supervisor.process import ChildProcess, Launcher
from topicbus_shared.base.waiting import Backoff, background_tasks
from topicbus_shared.config.home import Home
from topicbus_shared.config.host_file import find_store_url
from topicbus_shared.process.frozen_leader import end_if_frozen
from topicbus_shared.process.leader_record import current_leader

log = logging.getLogger(__name__)

_HOST_WAIT_S = 8.0  # A leader that refuses its settings or its store has ended by then.


class LeaderKeeper:
    """Owns the supervisor's leader process, which is a standby while another process leads."""

    def __init__(self, home: Home, launcher: Launcher, handed_over: Iterable[HandedProcess]) -> None:
        self._home = home
        self._launcher = launcher
        self._process: ChildProcess | None = None
        self._outdated = [launcher.adopt(process) for process in handed_over]

    @property
    def pid(self) -> int | None:
        """The oldest that runs, since it leads until its successor has started."""
        return next((process.pid for process in self._running()), None)

    async def run(self, frozen_after_s: float, on_failure: Callable[[str], None]) -> None:
        """Starts the leader, and starts it again whenever it ends, with a growing delay."""
        backoff = Backoff(1, 60)
        async with background_tasks(self._end_frozen_leaders(frozen_after_s)):
            while True:
                try:
                    process = await self._run_once()
                    what_happened, cause = f"ended with status {process.status}", process.cause
                    if process.age_s > STABLE_RUN_S:
                        backoff.reset()
                except OSError as error:
                    what_happened, cause = "could not be started", str(error)
                delay_s = backoff.next()
                log.warning("The leader %s; starting it again in %g s", what_happened, delay_s)
                on_failure(cause)
                await asyncio.sleep(delay_s)

    async def wait_until_ready(self) -> None:
        """Waits until some process leads, other than one from before a restart.

        A host may find no leader for hours, as while its database is down. Its process need only keep
        running, or systemd would give the start up, and a restart would never end.
        """
        is_host = bool(find_store_url(self._home))
        while self._outdated or (leader := current_leader(self._home)) is None or leader.epoch is None:
            own = self._process
            if is_host and not self._outdated and own and own.status is None and own.age_s > _HOST_WAIT_S:
                return
            await asyncio.sleep(0.02)

    async def stop(self) -> None:
        await asyncio.gather(*(process.stop() for process in self._running()))

    def hand_over(self) -> tuple[HandedProcess, ...]:
        return tuple(process.hand_over() for process in self._running())

    def _running(self) -> list[ChildProcess]:
        return [process for process in (*self._outdated, self._process) if process and process.status is None]

    async def _run_once(self) -> ChildProcess:
        self._process = process = self._launcher.start(["leader"], self._home.state)
        await process.started.wait()
        if process.status is None:  # So the chat waits for no imports, and a leader that fails replaces none.
            await asyncio.gather(*(outdated.stop() for outdated in self._outdated))
            self._outdated = []
        await process.exited.wait()
        return process

    async def _end_frozen_leaders(self, frozen_after_s: float) -> None:
        """Ends the leader whenever it is frozen. The followers do not, since they run with --no-promote."""
        while True:
            await asyncio.sleep(2)
            await end_if_frozen(self._home, frozen_after_s)
