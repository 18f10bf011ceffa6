"""Where a peer's first message leads: a follower's session, a watch of some kind, or one request."""

import asyncio
import functools
from collections.abc import Callable

from msgspec.structs import replace

from topicbus_leader.bus.event_stream import watch
from topicbus_leader.bus.follower_connections import FollowerConnections
from topicbus_leader.bus.retry_parked import unpark
from topicbus_leader.bus.server import BusServer, Peer
from topicbus_leader.chat.router import Router
from topicbus_leader.model.context import LeaderContext
from topicbus_leader.model.problems import Problems
from topicbus_leader.store import bindings, fences, machines, records
from topicbus_leader.store.machines import Machine
from topicbus_leader.telegram.client import BotClient
from topicbus_leader.telegram.downloads import download
from topicbus_leader.topics import cleanup
from topicbus_leader.turns import agent_posts, client_requests, handoff
from topicbus_leader.workspaces import admin
from topicbus_leader.workspaces.declare_gone import forsake
from topicbus_leader.workspaces.recovery import Recovery
from topicbus_protocol import codec, handshake, messages
from topicbus_protocol.errors import ProtocolError, RefusalReason
from topicbus_protocol.messages import BusMessage, Done
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import machine_scoped_id
from topicbus_shared.bus.keys import ensure_key
from topicbus_shared.bus.transfer import receive_bytes, send_bytes
from topicbus_shared.db.database import Database

_STALLED_S = 30.0


class Dispatcher:
    def __init__(
        self,
        db: Database,
        site: LeaderContext,
        client: BotClient,
        server: BusServer,
        registry: FollowerConnections,
        recovery: Recovery,
        problems: Problems,
    ) -> None:
        self._db = db
        self._home = site.home
        self._settings = site.settings
        self._client = client
        self._server = server
        self._registry = registry
        self._recovery = recovery
        self._router = Router(site)
        self._problems = problems
        self.standbys: list[int] = []

    async def attend(self, peer: Peer) -> None:
        message = await peer.receive()
        if peer.machine is not None:
            message = self._confine(peer.machine, message)
        match message:
            case messages.Register():
                await self._registry.attend(peer, message)
            case messages.OpenTap():
                await self._tap(peer, message)
            case messages.Watch():
                await watch(self._db, peer, message, self._registry.progress)
            case messages.Standby(pid):
                await self._standby(peer, pid)
            case messages.FetchFile(prompt_id, index):
                await send_bytes(peer, await self._download(prompt_id, index))
            case _:
                reply = await self._answer(peer, message)
                peer.send(Done(reply) if isinstance(reply, str) else reply)

    def _confine(self, machine: Machine, message: BusMessage) -> BusMessage:
        """All that another machine may ask, with its names made to mean only its own workspaces."""
        db = self._db.read
        match message:
            case messages.Enrol() if machine.is_invitation:
                return message
            case _ if machine.is_invitation:
                pass
            case messages.Register():
                return message
            case messages.FetchFile():
                turn = records.turn(db, message.prompt_id)
                if turn is not None and records.workspace(db, turn.workspace_id).machine == machine.name:
                    return message
            case messages.AgentPost() if bindings.get(
                db, own := machine_scoped_id(machine.name, message.workspace)
            ):
                return replace(message, id=machine_scoped_id(machine.name, message.id), workspace=own)
        raise Rejected("Another machine may only serve its own workspaces. Do this on the leader's machine.")

    async def _answer(self, peer: Peer, message: BusMessage) -> BusMessage | str:
        write = self._db.write
        match message:
            case messages.Inspect():
                trouble = [self._db.write_error] if self._db.write_error else []
                return messages.Inspection(sorted(set(self.standbys)), trouble + self._problems.current())
            case messages.AdminRequest():
                receipt = await write("order.carry", lambda tx: admin.carry_out(tx, self._settings, message))
                if receipt.refusal:
                    raise Rejected(str(receipt.refusal))
                return receipt.result
            case messages.SubmitPrompt():
                return await write("terminal.submit", lambda tx: client_requests.submit(tx, message))
            case messages.AnswerApproval():
                return await write("terminal.decide", lambda tx: client_requests.decide(tx, message))
            case messages.StopRunningTurn(workspace):
                return await write("terminal.halt", lambda tx: client_requests.halt(tx, workspace))
            case messages.HandOff():
                return await self._move(message)
            case messages.ResolveParked():
                return await write("parked.resolve", lambda tx: unpark(tx, message, self._router))
            case messages.AgentPost():
                data = await receive_bytes(peer) if message.file_name is not None else None
                return await write("agent.post", lambda tx: agent_posts.post(tx, message, data))
            case messages.AgentMessage():
                return await write("agent.relay", lambda tx: agent_posts.relay(tx, message))
            case messages.ReviewCleanup():
                await self._recovery.catch_up()
                return await write("cleanup.review", lambda tx: cleanup.review(tx, self._home))
            case messages.ConfirmCleanup(review_id):
                await write("cleanup.confirm", lambda tx: cleanup.confirm(tx, self._home, review_id))
                await _while_it_moves(lambda: cleanup.unfinished(self._db.read, review_id))
                return cleanup.result(self._db.read, review_id)
            case messages.ResolveDeletion(workspace, gone):
                fence = await write("fence.settle", lambda tx: cleanup.settle(tx, workspace, gone=gone))
                await _while_it_moves(lambda: fences.get(self._db.read, fence.id).is_active)
                return f"{fence.title} is taken as {'deleted' if gone else 'kept'}."
            case messages.Invite(public_key, name):
                if not self._settings.listen:
                    raise Rejected(
                        'The leader is not listening. Set listen = "0.0.0.0:7465", and restart it.'
                    )
                await write("machine.invite", lambda tx: machines.invite(tx, public_key, name))
                return messages.Invited(
                    handshake.public_key(ensure_key(self._home.curve_key)), self._settings.listen
                )
            case messages.Enrol() if invitation := peer.machine:
                return await write(
                    "machine.enrol", lambda tx: machines.enrol(tx, invitation.public_key, message)
                )
            case messages.Revoke(name):
                for machine in await write("machine.revoke", lambda tx: machines.revoke(tx, name)):
                    self._server.expel(machine)
                return f"Revoked {name}. Its workspaces keep their prompts for an invitation with its --name."
            case messages.DeclareGone(name):
                return await write("follower.forsake", lambda tx: forsake(tx, name))
        raise ProtocolError(
            RefusalReason.UNEXPECTED, f"a connection cannot begin with {codec.kind_of(message)}"
        )

    async def _tap(self, peer: Peer, wish: messages.OpenTap) -> None:
        peer.is_tap = True
        peer.send(Done("listening"))
        with self._server.taps.listening(wish, peer.send) as listener:
            while isinstance(ack := await peer.receive(), messages.Ack):
                listener.acknowledge(ack.cursor)
        raise ProtocolError(RefusalReason.UNEXPECTED, "a tap can send only acks")

    async def _standby(self, peer: Peer, pid: int) -> None:
        peer.label = f"standby-{pid}"
        self.standbys.append(pid)
        try:
            await peer.receive()
        finally:
            self.standbys.remove(pid)

    async def _move(self, request: messages.HandOff) -> str:
        await self._db.write(
            "move.begin", lambda tx: handoff.begin(tx, self._home, request.id, request.source, request.target)
        )
        while (move := handoff.get(self._db.read, request.id)) is None or move.result is None:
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


async def _while_it_moves(left: Callable[[], int]) -> None:
    """Waits until nothing is left, or that has not changed for long: Telegram may be out of reach."""
    before, idle_s = None, 0.0
    while (now := left()) and idle_s < _STALLED_S:
        before, idle_s = now, idle_s + 0.05 if now == before else 0.0
        await asyncio.sleep(0.05)
