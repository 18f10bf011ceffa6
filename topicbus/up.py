"""`topicbus up`: keeps a leader and the config's workspaces running, and reports its health to systemd."""

import asyncio
import contextlib
import functools
import logging
import os
import socket
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

from topicbus_follower.launch import TOPICBUS_COMMAND
from topicbus_shared.base.errors import ConfigError, Rejected
from topicbus_shared.base.files import Lock
from topicbus_shared.base.waiting import LIFELINE_VARIABLE, Backoff, background_tasks, race, stop_on_signals
from topicbus_shared.config.home import Home, make_private
from topicbus_shared.config.settings import Settings, load_settings, require_token
from topicbus_shared.process.frozen_leader import end_if_frozen
from topicbus_shared.process.leader_record import current_leader
from topicbus_shared.process.logs import setup_logging

log = logging.getLogger(__name__)

_STABLE_RUN_S = 60.0  # After a process has run this long, its restart delay is back at the minimum.
_STOP_TIMEOUT_S = 9.0  # From SIGTERM to SIGKILL: once for the followers, and again for the leader.


def supervise(home: Home) -> None:
    """Runs the leader and the followers as child processes, until a signal stops them all."""
    settings = load_settings(home, os.environ)
    if not home.remote.exists():
        require_token(settings)
    elif not settings.workspaces:
        raise ConfigError(f"There is nothing to run. List [[workspaces]] in {home.config_file}.")
    setup_logging(settings)
    make_private(home.state)
    if not (lock := Lock(home.state / "up.lock")).try_acquire():
        raise Rejected("`topicbus up` is already running for this home.")
    try:
        asyncio.run(_run(home, settings, _SystemdNotifier()))
    finally:
        lock.release()


class _SystemdNotifier:
    """Owns systemd's notify socket and watchdog. Outside systemd it does nothing.

    It removes their variables from the environment, so that no child process reports in the service's name.
    """

    def __init__(self) -> None:
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        watchdog_us = os.environ.pop("WATCHDOG_USEC", "")
        os.environ.pop("WATCHDOG_PID", None)
        self._interval_s = int(watchdog_us) / 3e6 if watchdog_us.isdecimal() else 0  # A third of the timeout.

    def notify(self, state: str) -> None:
        if self._address:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, contextlib.suppress(OSError):
                sender.setblocking(False)
                sender.sendto(
                    state.encode(), "\0" + self._address[1:] if self._address[0] == "@" else self._address
                )

    async def feed_watchdog(self) -> None:
        while self._interval_s:
            self.notify("WATCHDOG=1")
            await asyncio.sleep(self._interval_s)


async def _run(home: Home, settings: Settings, systemd: _SystemdNotifier) -> None:
    stop = stop_on_signals()
    leader_tasks = (
        []
        if home.remote.exists()
        else [
            _keep_running("The leader", ["leader"], home.state, restart_after_clean_exit=True),
            _end_frozen_leaders(home, settings),
        ]
    )
    # The blocks are nested so that the followers stop first, while the leader can still record their exit.
    async with background_tasks(*leader_tasks, systemd.feed_watchdog()):
        if leader_tasks:
            await race(_wait_for_leader(home), stop.wait())
        config_directory = home.config_file.parent  # Relative paths in the config start there.
        follower_tasks = [
            _keep_running(
                f"The follower of {options.name or options.path}",
                options.arguments(promote=False),
                config_directory,
                restart_after_clean_exit=False,
            )
            for options in settings.workspaces
        ]
        async with background_tasks(*follower_tasks):
            if not stop.is_set():
                systemd.notify("READY=1")
            if not follower_tasks:
                log.info("No [[workspaces]] are listed in %s, so only the leader runs", home.config_file)
            await stop.wait()
            systemd.notify("STOPPING=1")


async def _keep_running(
    name: str, arguments: Sequence[str], cwd: Path, *, restart_after_clean_exit: bool
) -> None:
    """Runs a topicbus command, and restarts it with a growing delay whenever it ends.

    A follower exits cleanly when the user disconnects or deletes its workspace, and must then stay stopped.
    """
    backoff = Backoff(1, 60)
    while True:
        began = time.monotonic()
        status = await _run_once(arguments, cwd)
        if status == 0 and not restart_after_clean_exit:
            log.info("%s has left, and is not started again", name)
            return
        if time.monotonic() - began > _STABLE_RUN_S:
            backoff.reset()
        delay_s = backoff.next()
        log.warning("%s ended with status %d; starting it again in %g s", name, status, delay_s)
        await asyncio.sleep(delay_s)


async def _run_once(arguments: Sequence[str], cwd: Path) -> int:
    # The child gets its own session, so that Ctrl-C reaches only `up`, which stops the children in order.
    process = await asyncio.create_subprocess_exec(
        *TOPICBUS_COMMAND,
        *arguments,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        start_new_session=True,
        env=os.environ | {LIFELINE_VARIABLE: str(_lifeline())},
        pass_fds=[_lifeline()],
    )
    try:
        return await process.wait()
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.terminate()
            await race(process.wait(), asyncio.sleep(_STOP_TIMEOUT_S))
            process.kill()


@functools.cache
def _lifeline() -> int:
    """Opens a pipe that closes only when this process dies. Returns its read end, which each child watches.

    A child stops when the pipe closes. One that outlived a killed `up` would hold the locks that the next
    `up` needs.
    """
    return os.pipe()[0]


async def _wait_for_leader(home: Home) -> None:
    while (leader := current_leader(home)) is None or leader.epoch is None:
        await asyncio.sleep(0.02)


async def _end_frozen_leaders(home: Home, settings: Settings) -> None:
    """Ends the leader whenever it is frozen. The followers of `up` run with --no-promote, so they do not."""
    while True:
        await asyncio.sleep(2)
        await end_if_frozen(home, settings.frozen_after)
