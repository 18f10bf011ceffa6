"""Keeps a leader running under the supervisor."""

import asyncio
import logging

from topicbus.supervisor.children import STABLE_RUN_S
from topicbus.supervisor.process import Launcher, Process
from topicbus_shared.base.waiting import Backoff, background_tasks
from topicbus_shared.config.home import Home
from topicbus_shared.config.settings import Settings
from topicbus_shared.process.frozen_leader import end_if_frozen
from topicbus_shared.process.leader_record import current_leader

log = logging.getLogger(__name__)


class LeaderKeeper:
    """Owns the supervisor's leader process, which is a standby while another process leads."""

    def __init__(self, home: Home, settings: Settings, launcher: Launcher) -> None:
        self._home = home
        self._settings = settings
        self._launcher = launcher
        self._process: Process | None = None

    async def run(self) -> None:
        """Starts the leader again whenever it ends, with a growing delay. Stops it when cancelled."""
        backoff = Backoff(1, 60)
        try:
            async with background_tasks(self._end_frozen_leaders()):
                while True:
                    self._process = process = self._launcher.start(["leader"], self._home.state)
                    await process.exited.wait()
                    if process.age_s > STABLE_RUN_S:
                        backoff.reset()
                    delay_s = backoff.next()
                    log.warning(
                        "The leader ended with status %s; starting it again in %g s", process.status, delay_s
                    )
                    await asyncio.sleep(delay_s)
        finally:
            if self._process:
                await self._process.stop()

    async def wait_until_ready(self) -> None:
        while (leader := current_leader(self._home)) is None or leader.epoch is None:
            await asyncio.sleep(0.02)

    async def _end_frozen_leaders(self) -> None:
        """Ends the leader whenever it is frozen. The followers do not, since they run with --no-promote."""
        while True:
            await asyncio.sleep(2)
            await end_if_frozen(self._home, self._settings.frozen_after)
