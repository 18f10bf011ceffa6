"""Where a peer's first message leads: a follower's session, a tap, a standby's watch or one request."""

import asyncio
import functools
from collections.abc import Callable

from topicbus_leader import orders
from topicbus_leader.bus.registry import Registry
from topicbus_leader.bus.server import Peer
from topicbus_leader.bus.tap import Taps
from topicbus_leader.chat import talkback
from topicbus_leader.chat.routing import Router
from topicbus_leader.orchestration import records
from topicbus_leader.problems import Problems
from topicbus_leader.site import Site
from topicbus_leader.telegram.client import BotClient
from topicbus_leader.telegram.downloads import download
from topicbus_leader.unparking import unpark
from topicbus_leader.workspaces import cleanup, fences, moves
from topicbus_leader.workspaces.recovery import Recovery
from topicbus_protocol import codec
from topicbus_protocol.errors import ProtocolError, Reason
from topicbus_protocol.messages import (
    Ack,
    Cleaned,
    Confirm,
    Done,
    Fetch,
    Inspect,
    Inspection,
    Move,
    Order,
    Post,
    Register,
    Relay,
    Review,
    Settle,
    Standby,
    Tap,
    Unpark,
)
from topicbus_shared.database import Database
from topicbus_shared.errors import Rejected
from topicbus_shared.transfer import receive_bytes, send_bytes

_STALLED_S = 30.0


class Desk:
    def __init__(
        self,
        db: Database,
        site: Site,
        client: BotClient,
        registry: Registry,
        taps: Taps,
        recovery: Recovery,
        problems: Problems,
    ) -> None:
        self._db = db
        self._home = site.home
        self._settings = site.settings
        self._recovery = recovery
        self._client = client
        self.registry = registry
        self._taps = taps
        self._router = Router(site)
        self._problems = problems
        self.standbys: list[int] = []

    async def attend(self, peer: Peer) -> None:
        match await peer.receive():
            case Register() as request:
                await self.registry.attend(peer, request)
            case Tap() as wish:
                await self._tap(peer, wish)
            case Standby(pid):
                await self._standby(peer, pid)
            case Inspect():
                trouble = [self._db.trouble] if self._db.trouble else []
                peer.send(Inspection(sorted(set(self.standbys)), trouble + self._problems.current()))
            case Move() as move:
                peer.send(Done(await self._move(move)))
            case Order() as order:
                receipt = await self._db.write(
                    "order.carry", lambda tx: orders.carry_out(tx, self._settings, order)
                )
                if receipt.refusal:
                    raise Rejected(str(receipt.refusal))
                peer.send(Done(receipt.result))
            case Unpark() as request:
                work = functools.partial(unpark, request=request, router=self._router)
                peer.send(Done(await self._db.write("parked.resolve", work)))
            case Fetch(prompt_id, index):
                await send_bytes(peer, await self._download(prompt_id, index))
            case Post() as post:
                data = await receive_bytes(peer) if post.file_name is not None else None
                peer.send(Done(await self._db.write("agent.post", lambda tx: talkback.post(tx, post, data))))
            case Relay() as relay:
                peer.send(Done(await self._db.write("agent.relay", lambda tx: talkback.relay(tx, relay))))
            case Review():
                await self._recovery.catch_up()
                peer.send(await self._db.write("cleanup.review", lambda tx: cleanup.review(tx, self._home)))
            case Confirm(review_id):
                peer.send(await self._confirm(review_id))
            case Settle(workspace, gone):
                peer.send(Done(await self._settle(workspace, gone)))
            case other:
                raise ProtocolError(
                    Reason.UNEXPECTED, f"a connection cannot begin with {codec.kind_of(other)}"
                )

    async def _tap(self, peer: Peer, wish: Tap) -> None:
        peer.is_tap = True
        peer.send(Done("listening"))
        with self._taps.listening(wish, peer.send) as listener:
            while isinstance(ack := await peer.receive(), Ack):
                listener.acknowledge(ack.cursor)
        raise ProtocolError(Reason.UNEXPECTED, "a tap can send only acks")

    async def _standby(self, peer: Peer, pid: int) -> None:
        peer.label = f"standby-{pid}"
        self.standbys.append(pid)
        try:
            await peer.receive()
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

    async def _download(self, prompt_id: str, index: int) -> bytes:
        turn = records.turn(self._db.read, prompt_id)
        if turn is None or index >= len(turn.files):
            raise Rejected("The leader no longer knows that file. Send it again.")
        problem = f"fetching a file for {prompt_id}"
        try:
            return await download(
                self._client, turn.files[index].handle, functools.partial(self._problems.report, problem)
            )
        finally:
            self._problems.clear(problem)

    async def _confirm(self, review_id: str) -> Cleaned:
        await self._db.write("cleanup.confirm", lambda tx: cleanup.confirm(tx, self._home, review_id))
        await _while_it_moves(lambda: cleanup.unfinished(self._db.read, review_id))
        return cleanup.result(self._db.read, review_id)

    async def _settle(self, workspace: str, gone: bool) -> str:
        fence = await self._db.write("fence.settle", lambda tx: cleanup.settle(tx, workspace, gone=gone))
        await _while_it_moves(lambda: fences.get(self._db.read, fence.id).is_active)
        return f"{fence.title} is taken as {'deleted' if gone else 'kept'}."


async def _while_it_moves(left: Callable[[], int]) -> None:
    """Waits until nothing is left, or that has not changed for long: Telegram may be out of reach."""
    before, idle_s = None, 0.0
    while (now := left()) and idle_s < _STALLED_S:
        before, idle_s = now, idle_s + 0.05 if now == before else 0.0
        await asyncio.sleep(0.05)
