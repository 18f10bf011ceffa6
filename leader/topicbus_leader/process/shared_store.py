"""A leader process on a shared store: it stands by and relays until it wins the lease, leads, and so on."""

import asyncio
import contextlib
import logging
import os

from topicbus_leader.bus.server import BusServer
from topicbus_leader.bus.standby_relay import StandbyRelay
from topicbus_leader.bus.tap import Taps
from topicbus_leader.process.candidate import HostCandidate
from topicbus_leader.process.epoch import LeaderProcess, keep_checking_files, lead_epoch
from topicbus_leader.process.tenure import Tenure
from topicbus_shared.base.clock import steady_s
from topicbus_shared.base.errors import StoreLost
from topicbus_shared.base.waiting import Backoff, race, wait_for_event
from topicbus_shared.bus.keys import ensure_key
from topicbus_shared.config.settings import Settings

log = logging.getLogger(__name__)

_CHECK_S = 0.1
_LONGEST_REST_S = 2.0  # Between epochs that are lost at once, as on a database whose disk is full.
_LINGER_S = 5.0  # How long a promoted standby outlives its last connection.


async def lead_or_stand_by(process: LeaderProcess, settings: Settings, url: str) -> None:
    """Runs until the process is told to stop. Losing the database or the lease only ends an epoch."""
    candidate = HostCandidate(process.home, settings, url)
    backoff = Backoff(0.05, _LONGEST_REST_S)
    try:
        while not process.stop.is_set() and (tenure := await _stand_by(process, candidate)):
            began = steady_s()
            if not await _lead(process, candidate, tenure):
                return
            if steady_s() - began > _LONGEST_REST_S:
                backoff.reset()
            if tenure.lost:  # The next epoch may end the same way, and each one calls Telegram as it begins.
                await wait_for_event(process.stop, backoff.next())
    finally:
        await candidate.close()


async def _lead(process: LeaderProcess, candidate: HostCandidate, tenure: Tenure) -> bool:
    """Returns whether this process should go on."""
    try:
        goes_on = await lead_epoch(process, candidate.settings, tenure)
    except Exception as error:
        # A lost store can surface as any error, in any task.
        if isinstance(error, StoreLost):
            tenure.lost = tenure.lost or error
        if tenure.lost is None:
            await candidate.release(tenure)
            raise
        log.warning("Epoch %d has ended. %s", tenure.epoch, tenure.lost)
        return True
    finally:
        process.lock.announce(None)
    if tenure.successor or process.stop.is_set() or not goes_on:
        await candidate.release(tenure)
    return goes_on


async def _stand_by(process: LeaderProcess, candidate: HostCandidate) -> Tenure | None:
    """Relays to one leader after another, until this host wins. Returns None if it should stop instead."""
    won: list[Tenure] = []

    async def win() -> None:
        won.append(await candidate.win())

    async def keep_relaying() -> None:
        while await _relay_to_one_leader(process, candidate):
            pass

    try:
        await race(
            win(),
            keep_relaying(),
            process.stop.wait(),
            *([_give_up_if_never_connected(candidate)] if process.promoted else []),
        )
    finally:
        process.lock.announce(None)
    return won[0] if won else None


async def _relay_to_one_leader(process: LeaderProcess, candidate: HostCandidate) -> bool:
    """Closes the socket at the end, so that every peer notices at once. Returns whether to go on."""
    home, settings = process.home, candidate.settings
    key, followed = ensure_key(home.bus_key), list[int]()
    with contextlib.closing(BusServer(home, key, Taps(settings.token))) as server:
        server.listen()
        relay = StandbyRelay(home, server, candidate.problems, dict(settings.overrides))
        server.not_ready_reason = lambda: _why_not_ready(candidate, relay)

        def announce(epoch: int) -> None:
            followed.append(epoch)
            process.lock.announce(epoch)

        async def wait_for_later_epoch() -> None:
            while not (followed and candidate.lease and candidate.lease.epoch > followed[0]):
                await asyncio.sleep(_CHECK_S)

        unneeded = asyncio.Event()
        await race(
            relay.serve(candidate.route_to_others, settings.lease, announce),
            wait_for_later_epoch(),
            keep_checking_files(process, server, key),
            *([_notice_when_unneeded(relay, followed, unneeded)] if process.promoted else []),
        )
        process.lock.announce(None)
        return not unneeded.is_set()


def _why_not_ready(candidate: HostCandidate, relay: StandbyRelay) -> str:
    if problems := candidate.problems.current():
        return " ".join(problems)
    holder = candidate.lease and candidate.lease.holder
    host = next((host for host in candidate.hosts if host.public_key == holder), None)
    if host is None:
        return "it is waiting for the lease"
    if not host.addresses:
        return f"{host.name} has the lease, and has no `listen` setting"
    return f"{host.name} has the lease, and has not answered. {relay.why_not or ''}".rstrip()


async def _give_up_if_never_connected(candidate: HostCandidate) -> None:
    """A promoted process with a wrong password would keep the lock from one that has the right one."""
    while True:
        await asyncio.sleep(_LINGER_S)
        if not candidate.hosts and (problems := candidate.problems.current()):
            raise StoreLost(*problems)


async def _notice_when_unneeded(relay: StandbyRelay, followed: list[int], unneeded: asyncio.Event) -> None:
    idle_s = 0.0
    while not relay.standby_pids and idle_s < _LINGER_S:
        await asyncio.sleep(_CHECK_S)
        idle_s = idle_s + _CHECK_S if followed and not relay.connections else 0.0
    log.info("This promoted standby (pid %d) is no longer needed", os.getpid())
    unneeded.set()
