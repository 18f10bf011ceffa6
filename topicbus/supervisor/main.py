"""The supervisor's process from start to stop."""

import asyncio
import os
import signal

from topicbus.supervisor.children import Children
from topicbus.supervisor.leader import LeaderKeeper
from topicbus.supervisor.process import Launcher
from topicbus.supervisor.systemd import SystemdNotifier
from topicbus.supervisor.workspaces import serve_workspaces
from topicbus_shared.base.errors import ConfigError, Rejected
from topicbus_shared.base.files import Lock
from topicbus_shared.base.waiting import background_tasks, race, stop_on_signals
from topicbus_shared.config.home import Home, make_private
from topicbus_shared.config.settings import Settings, load_settings, require_token
from topicbus_shared.process.drain import DRAIN_SIGNAL
from topicbus_shared.process.logs import setup_logging
from topicbus_shared.process.open_files import raise_file_limit


def supervise(home: Home) -> None:
    """Runs the leader and the followers as child processes, until a signal stops them all."""
    settings = load_settings(home, os.environ)
    if not home.remote.exists():
        require_token(settings)
    elif not settings.workspaces and not settings.roots:
        raise ConfigError(
            f"There is nothing to run. Set `roots` or list [[workspaces]] in {home.config_file}."
        )
    setup_logging(settings)
    make_private(home.state)
    if not (lock := Lock(home.state / "up.lock")).try_acquire():
        raise Rejected("`topicbus up` is already running for this home.")
    raise_file_limit(
        (1024,)
    )  # A pipe for each of 702 followers. They inherit it, so it is only the usual one.
    signal.signal(DRAIN_SIGNAL, signal.SIG_IGN)  # Children inherit this, so it kills none that is starting.
    try:
        asyncio.run(_run(home, settings, SystemdNotifier()))
    finally:
        lock.release()


async def _run(home: Home, settings: Settings, systemd: SystemdNotifier) -> None:
    stop = stop_on_signals()
    launcher = Launcher(os.pipe())
    leader = None if home.remote.exists() else LeaderKeeper(home, settings, launcher)
    children = Children(home, launcher)
    # The blocks are nested so that the followers stop first, while the leader can still record their exit.
    async with background_tasks(systemd.feed_watchdog(), *([leader.run()] if leader else [])):
        if leader:
            await race(leader.wait_until_ready(), stop.wait())
        if not stop.is_set():
            async with children.running(), background_tasks(serve_workspaces(home, settings, children)):
                systemd.notify("READY=1")
                await stop.wait()
                systemd.notify("STOPPING=1")
