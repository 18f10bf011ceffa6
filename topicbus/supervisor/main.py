"""The supervisor's process from start to stop. After a restart it begins here again, with its children."""

import asyncio
import contextlib
import os
import signal

from topicbus.supervisor import handover
from topicbus.supervisor.children import Children
from topicbus.supervisor.configured import read_settings
from topicbus.supervisor.handover import Handover
from topicbus.supervisor.leader import LeaderKeeper
from topicbus.supervisor.lock import acquire_lock
from topicbus.supervisor.process import Launcher
from topicbus.supervisor.restarter import Restarter
from topicbus.supervisor.systemd import SystemdNotifier
from topicbus.supervisor.workspaces import serve_workspaces
from topicbus_shared.base.errors import ConfigError
from topicbus_shared.base.waiting import background_tasks, race
from topicbus_shared.config.home import Home, make_private
from topicbus_shared.config.settings import Settings
from topicbus_shared.process.drain import DRAIN_SIGNAL
from topicbus_shared.process.logs import setup_logging
from topicbus_shared.process.open_files import raise_file_limit
from topicbus_shared.process.pinned_code import pin_code
from topicbus_shared.process.supervision import stop_on_signals
from topicbus_shared.process.supervisor_record import record_file


def supervise(home: Home) -> None:
    """Runs the leader and the followers as child processes, until a signal stops them all."""
    settings = None
    if (received := handover.receive()) is None:
        settings = read_settings(home)
        make_private(home.state)
        received = Handover(acquire_lock(home), os.pipe())
    raise_file_limit(
        (1024,)
    )  # A pipe for each of 702 followers. They inherit it, so it is only the usual one.
    signal.signal(DRAIN_SIGNAL, signal.SIG_IGN)  # Children inherit this, so it kills none that is starting.
    pin_code("topicbus", "topicbus_follower", "topicbus_shared", "topicbus_protocol")
    asyncio.run(_run(home, settings, received))


async def _run(home: Home, settings: Settings | None, received: Handover) -> None:
    stop, systemd, launcher = stop_on_signals(), SystemdNotifier(), Launcher(received.lifeline)
    leader = LeaderKeeper(home, launcher, received.leaders)
    children = Children(home, launcher, received.followers)
    launcher.adopt_the_rest()
    restarter = Restarter(home, received, launcher, leader, children, systemd)
    handover.release_signals()

    def on_leader_failure(cause: str) -> None:
        restarter.note_obstacle(f"The new leader failed, and `up` keeps trying to start it. {cause}")

    async def serve() -> None:
        checked = settings or await _wait_for_good_config(home, restarter)
        setup_logging(checked)
        leading = [] if home.remote.exists() else [leader.run(checked.frozen_after, on_leader_failure)]
        async with background_tasks(*leading):
            if leading:
                await leader.wait_until_ready()
            async with background_tasks(children.run(), serve_workspaces(home, checked, children)):
                systemd.notify("READY=1")
                await children.has_been_told.wait()  # So that the record lists those that are wanted now.
                restarter.note_ready()
                await asyncio.Event().wait()

    async with background_tasks(systemd.feed_watchdog()):
        try:
            await race(serve(), restarter.keep_record(), restarter.run(), stop.wait())
        finally:
            systemd.notify("STOPPING=1")
            with contextlib.suppress(OSError):
                record_file(home).unlink()
            await children.stop()  # First, while the leader can still record their exit.
            await leader.stop()


async def _wait_for_good_config(home: Home, restarter: Restarter) -> Settings:
    """Reads the config after a restart. If it has broken since the check, an exit would cut every turn."""
    while True:
        try:
            return read_settings(home)
        except ConfigError as error:
            restarter.note_obstacle(f"{error} The restart goes on once that is put right.")
            await asyncio.sleep(1)
