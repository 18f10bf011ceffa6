"""Checks of what is on this machine: the home's file modes, its stores, its leader and its supervisor."""

import asyncio
import os
import shlex
from collections.abc import Iterator

from topicbus import service
from topicbus.doctor.findings import Finding, failed, passed
from topicbus_leader import api
from topicbus_leader.api import Status, read_status, require_promotable
from topicbus_shared.base.errors import ConfigError, TopicbusError
from topicbus_shared.base.text import plural
from topicbus_shared.bus.connection import connect
from topicbus_shared.config.home import Home
from topicbus_shared.config.settings import Settings
from topicbus_shared.db import sqlite
from topicbus_shared.journal.schema import JOURNAL_SCHEMA, journal_files
from topicbus_shared.process.supervisor_record import current_supervisor


def check_home(home: Home, settings: Settings, *, can_read_store: bool = True) -> Iterator[Finding]:
    yield from list(_check_file_modes(home)) or [
        passed("file modes", "only you can read the config, the keys and the state")
    ]
    damage = list(_check_stores(home))
    yield from damage or [
        passed("stores", f"{home.store.exists() + len(journal_files(home))} checked, none damaged")
    ]
    try:
        if home.remote.exists():
            yield asyncio.run(_check_remote_leader(home))
        elif can_read_store and not damage:
            yield from _check_leader(status := read_status(home))
            if status.leader is None and settings.token:
                yield from _check_promotion(home, settings)
    except TopicbusError as error:
        yield failed("leader", "its status cannot be read", str(error))


def check_opening(home: Home, settings: Settings) -> Iterator[Finding]:
    """Checks what /open needs, if `roots` is set."""
    if not settings.roots:
        return
    for root in settings.roots:
        if not os.path.isdir(root):
            yield failed("roots", f"{root} is not a directory", "Correct `roots`, or run `topicbus init`.")
    if record := current_supervisor(home):
        yield passed("supervisor", f"`topicbus up` runs (pid {record.birth.pid})")
    elif service.is_installed(home):
        advice = service.define(home, None).advice.splitlines()[0]
        yield failed(
            "supervisor",
            "the service is installed, but `topicbus up` is not running",
            f"`topicbus service install` starts it. {advice}",
        )
    else:
        yield passed(
            "supervisor", "none is running; /open needs `topicbus up`, or `topicbus service install`"
        )


def _check_file_modes(home: Home) -> Iterator[Finding]:
    keys = (home.bus_key, home.curve_key, home.host_file)
    for path in (home.config_file, home.state, *keys, home.socket.parent):
        try:
            stat = path.stat()
        except FileNotFoundError:
            continue
        except OSError as error:
            yield failed(
                "file modes", f"{path}: {error.strerror}", "Set TOPICBUS_HOME to a directory of your own."
            )
            continue
        if stat.st_uid != os.getuid():
            yield failed(
                "file modes",
                f"{path} belongs to another user",
                f"Run as that user, or: chown {os.getuid()} {shlex.quote(str(path))}",
            )
        elif stat.st_mode & 0o077:
            yield failed(
                "file modes",
                f"others can use {path}",
                f"chmod {700 if path.is_dir() else 600} {shlex.quote(str(path))}",
            )


def _check_stores(home: Home) -> Iterator[Finding]:
    for path in (home.store, *journal_files(home)):
        try:
            if path.exists():
                schema = api.STORE_SCHEMA if path == home.store else JOURNAL_SCHEMA
                sqlite.open_existing(path, schema, readonly=True, check=True).close()
        except TopicbusError as error:
            yield failed("stores", f"{path} cannot be used", str(error))


def _check_leader(status: Status) -> Iterator[Finding]:
    for problem in status.problems:
        yield failed("leader", problem, "Correct that, and run this again. The leader's log may say more.")
    if status.leader is None and not status.problems:
        yield passed("socket", "no leader is running; the first follower starts one")
    elif status.leader and not status.problems:
        where = f" on {status.leader.machine}" if status.leader.machine else ""
        yield passed("socket", f"the leader{where} (pid {status.leader.pid}) answers")
    stuck = [fence for fence in status.fences if fence.unknown or status.leader is None]
    for fence in stuck:
        topic = shlex.quote(fence.slot or fence.title)
        fix = f"See if the topic is still there, then run `topicbus cleanup --kept {topic}` or --gone."
        yield failed(
            "fences",
            f"the deletion of {fence.title} is stuck in phase {fence.phase}",
            fix if status.leader else "Start a leader, which will continue the deletion.",
        )
    if not stuck:
        yield passed("fences", f"{plural(len(status.fences), 'deletion')} under way")


def _check_promotion(home: Home, settings: Settings) -> Iterator[Finding]:
    try:
        require_promotable(home, settings)
    except ConfigError as error:
        yield failed("leader", "none is running, and a follower could not start one", str(error))


async def _check_remote_leader(home: Home) -> Finding:
    async with connect(home):
        return passed("socket", "the leader answers, and knows this machine's key")
