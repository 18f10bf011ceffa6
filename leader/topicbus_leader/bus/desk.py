"""Where a peer's first message leads: a follower's session, a tap, a standby's watch or one request."""

import asyncio
import functools

from topicbus_leader.bus.registry import Registry
from topicbus_leader.bus.server import Peer
from topicbus_leader.bus.tap import Taps
from topicbus_leader.chat.routing import Router
from topicbus_leader.problems import Problems
from topicbus_leader.unparking import unpark
from topicbus_leader.workspaces import moves
from topicbus_protocol import codec
from topicbus_protocol.errors import ProtocolError, Reason
from topicbus_protocol.messages import Ack, Done, Inspect, Inspection, Move, Register, Standby, Tap, Unpark
from topicbus_shared.database import Database
from topicbus_shared.errors import Rejected
from topicbus_shared.paths import Home


class Desk:
    def __init__(
        self, db: Database, home: Home, registry: Registry, taps: Taps, router: Router, problems: Problems
    ) -> None:
        self._db = db
        self._home = home
        self._registry = registry
        self._taps = taps
        self._router = router
        self._problems = problems
        self.standbys: list[int] = []

    async def attend(self, peer: Peer) -> None:
        match await peer.inbox.get():
            case Register() as request:
                await self._registry.attend(peer, request)
            case Tap() as wish:
                await self._tap(peer, wish)
            case Standby(pid):
                await self._standby(peer, pid)
            case Inspect():
                trouble = [self._db.trouble] if self._db.trouble else []
                peer.send(Inspection(sorted(set(self.standbys)), trouble + self._problems.current()))
            case Move() as move:
                peer.send(Done(await self._move(move)))
            case Unpark() as request:
                work = functools.partial(unpark, request=request, router=self._router)
                peer.send(Done(await self._db.write("parked.resolve", work)))
            case other:
                raise ProtocolError(
                    Reason.UNEXPECTED, f"a connection cannot begin with {codec.kind_of(other)}"
                )

    async def _tap(self, peer: Peer, wish: Tap) -> None:
        peer.is_tap = True
        peer.send(Done("listening"))
        with self._taps.listening(wish, peer.send) as listener:
            while isinstance(ack := await peer.inbox.get(), Ack):
                listener.acknowledge(ack.cursor)
        raise ProtocolError(Reason.UNEXPECTED, "a tap can send only acks")

    async def _standby(self, peer: Peer, pid: int) -> None:
        peer.label = f"standby-{pid}"
        self.standbys.append(pid)
        try:
            await peer.inbox.get()
        finally:
            self.standbys.remove(pid)

    async def _move(self, request: Move) -> str:
        await self._db.write(
            "move.begin", lambda tx: moves.begin(tx, self._home, request.id, request.source, request.target)
        )
        while (move := moves.get(self._db.read, request.id)) is None or move.result is None:
            await asyncio.sleep(0.02)
        if move.kept:
            raise Rejected(move.result)
        return move.result
