"""A standby host serves its home's Unix socket, and passes each connection on to whichever host leads.

So its followers, supervisor and commands work as they do beside a leader. It answers handshakes and pings
itself, or they would end it as frozen whenever the leader's machine is slow or gone.
"""

import asyncio
import logging
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from topicbus_leader.bus.server import BusServer, Peer
from topicbus_leader.model.problems import Problems
from topicbus_protocol import capabilities, messages
from topicbus_protocol.errors import ProtocolError, RefusalReason
from topicbus_protocol.messages import BusMessage
from topicbus_shared.base.errors import TopicbusError, Unreachable
from topicbus_shared.base.waiting import race
from topicbus_shared.bus.connection import Connection, connect
from topicbus_shared.bus.remote import Route
from topicbus_shared.config.home import Home

log = logging.getLogger(__name__)

_RETRY_S = 0.1


class StandbyRelay:
    """Owns the connections to one leader, and the list of this home's further standbys."""

    def __init__(
        self, home: Home, server: BusServer, problems: Problems, overrides: Mapping[str, str]
    ) -> None:
        self.standby_pids: list[int] = []
        self.connections = 0
        self.why_not: str | None = None  # Why the last search found no leader.
        self._home = home
        self._server = server
        self._problems = problems
        self._overrides = overrides

    async def serve(
        self, find_route: Callable[[], Route | None], silence_s: float, announce: Callable[[int], None]
    ) -> None:
        """Finds the leader, and relays until that stops, or is silent for `silence_s`."""
        while True:
            if route := find_route():
                has_served = False
                try:
                    async with connect(self._home, route=route) as leader:
                        has_served = True
                        announce(leader.epoch)
                        log.info("Standing by for the leader at %s: epoch %d", leader.address, leader.epoch)
                        found = replace(route, address=leader.address, others=())
                        await race(self._serve_peers(found, leader.epoch), leader.wait_for_silence(silence_s))
                except TopicbusError as error:
                    self.why_not = str(error)
                if has_served:
                    return
            await asyncio.sleep(_RETRY_S)

    async def _serve_peers(self, route: Route, epoch: int) -> None:
        await self._server.serve(epoch, lambda peer: self._handle(peer, route))

    async def _handle(self, peer: Peer, route: Route) -> None:
        first = await peer.receive()
        if isinstance(first, messages.Standby):
            await serve_standby(peer, first.pid, self.standby_pids)
            return
        peer.is_tap = isinstance(first, messages.OpenTap)
        if isinstance(first, messages.Register):  # This process must be able to read all that passes.
            first = replace(first, capabilities=first.capabilities & capabilities.SUPPORTED)
        leader = Connection(self._home, route)
        self.connections += 1
        try:
            await leader.open(0)
            leader.send(first)
            await race(_pass_up(peer, leader), self._pass_down(leader, peer), leader.keep_alive())
        except TopicbusError as error:
            reason = RefusalReason.STARTING if isinstance(error, Unreachable) else RefusalReason.REJECTED
            refusal = leader.refusal or ProtocolError(reason, str(error))
            peer.send(messages.Refused(refusal.reason, refusal.detail))
        finally:
            self.connections -= 1
            leader.close()

    async def _pass_down(self, leader: Connection, peer: Peer) -> None:
        while True:
            peer.send(self._localize(await leader.receive(), peer))

    def _localize(self, message: BusMessage, peer: Peer) -> BusMessage:
        match message:
            case messages.Registered():
                peer.channel.generation = message.generation
                return replace(message, overrides=dict(self._overrides))
            case messages.Inspection():
                problems = [*message.problems, *self._problems.current()]
                return replace(message, standbys=sorted(set(self.standby_pids)), problems=problems)
            case _:
                return message


async def serve_standby(peer: Peer, pid: int, standby_pids: list[int]) -> None:
    """Lists a standby of this home while it is connected."""
    peer.label = f"standby-{pid}"
    standby_pids.append(pid)
    try:
        await peer.receive()  # A standby sends nothing more, so this lasts as long as its connection.
    finally:
        standby_pids.remove(pid)


async def _pass_up(peer: Peer, leader: Connection) -> None:
    while True:
        leader.send(await peer.receive())
