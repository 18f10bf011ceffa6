"""Hands each new connection to whatever serves its first message: a follower, a stream, or one request."""

import functools
from collections.abc import Callable

from msgspec.structs import replace

from topicbus_leader.bus.event_stream import stream_events
from topicbus_leader.bus.follower_connections import FollowerConnections
from topicbus_leader.bus.open_requests import open_for_client
from topicbus_leader.bus.retry_parked import resolve_parked
from topicbus_leader.bus.server import BusServer, Peer
from topicbus_leader.bus.standby_relay import serve_standby
from topicbus_leader.bus.supervisor_connections import SupervisorConnections
from topicbus_leader.bus.tap_notes import with_titles_resolved
from topicbus_leader.bus.uploads import Uploads
from topicbus_leader.chat import terminal_input
from topicbus_leader.model.context import LeaderContext
from topicbus_leader.model.problems import Job, Problems
from topicbus_leader.store import bindings, fences, handoffs, hosts, machines, records, signals
from topicbus_leader.store.machines import Machine
from topicbus_leader.store.waiting import wait_until
from topicbus_leader.telegram.client import BotClient
from topicbus_leader.telegram.downloads import download
from topicbus_leader.topics import cleanup
from topicbus_leader.turns import agent_posts, client_requests, desk_visits, handoff
from topicbus_leader.turns.schedules import proposals, schedule_changes
from topicbus_leader.workspaces import admin, host_removal
from topicbus_leader.workspaces.declare_gone import declare_gone
from topicbus_leader.workspaces.recovery import Recovery
from topicbus_protocol import codec, handshake, messages
from topicbus_protocol.errors import ProtocolError, RefusalReason
from topicbus_protocol.messages import BusMessage, Done
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import machine_scoped_id
from topicbus_shared.bus.keys import ensure_key
from topicbus_shared.bus.transfer import ChunkSender
from topicbus_shared.db.database import Database

_STALLED_S = 30.0
_WITH_LOCAL_ID = (messages.AgentPost, messages.AgentMessage, messages.ProposeSchedule, messages.DeskVisit)


class Dispatcher:
    """Serves every connection of one epoch. It owns the list of standby leaders that are connected."""

    def __init__(
        self,
        db: Database,
        context: LeaderContext,
        client: BotClient,
        server: BusServer,
        followers: FollowerConnections,
        supervisors: SupervisorConnections,
        recovery: Recovery,
        problems: Problems,
    ) -> None:
        self._db = db
        self._context = context
        self._client = client
        self._server = server
        self._followers = followers
        self._supervisors = supervisors
        self._recovery = recovery
        self._problems = problems
        self._uploads = Uploads(db, context.home.state)
        self.standby_pids: list[int] = []

    async def handle(self, peer: Peer) -> None:
        message = await peer.receive()
        if peer.machine is not None and not peer.machine.is_host:
            message = self._restrict_to_machine(peer.machine, message)
        else:
            message = self._scope_to_host(peer.scope(self._context.scope), message)
        match message:
            case messages.Register():
                await self._followers.serve(peer, message)
            case messages.Supervise():
                await self._supervisors.serve(peer, message)
            case messages.OpenTap():
                await self._serve_tap(peer, message)
            case messages.Watch():
                await stream_events(self._db, peer, message, self._followers.progress)
            case messages.Standby(pid):
                await serve_standby(peer, pid, self.standby_pids)
            case messages.FetchFile(prompt_id, index):
                await self._pass_on_file(peer, prompt_id, index)
            case _:
                reply = await self._answer_request(peer, message)
                peer.send(Done(reply) if isinstance(reply, str) else reply)

    def _restrict_to_machine(self, machine: Machine, message: BusMessage) -> BusMessage:
        """Refuses whatever another machine may not ask. Maps its ids to its own workspaces."""
        db = self._db.read
        if machine.is_invitation:
            if isinstance(message, messages.Enrol):
                return message
        elif isinstance(message, messages.Register | messages.Supervise):
            return message
        elif isinstance(message, messages.OpenWorkspace) and message.machine in ("", machine.name):
            return replace(message, id=machine_scoped_id(machine.name, message.id), machine=machine.name)
        elif isinstance(message, messages.FetchFile):
            turn = records.turn(db, message.prompt_id)
            if turn is not None and records.workspace(db, turn.workspace_id).machine == machine.name:
                return message
        elif isinstance(message, messages.DeskVisit):
            return replace(message, workspace=machine_scoped_id(machine.name, message.workspace))
        elif isinstance(message, messages.AgentPost | messages.ProposeSchedule):
            workspace_id = machine_scoped_id(machine.name, message.workspace)
            if bindings.get(db, workspace_id):
                return replace(
                    message, id=machine_scoped_id(machine.name, message.id), workspace=workspace_id
                )
        raise Rejected("Another machine may only serve its own workspaces. Do this on the leader's machine.")

    def _scope_to_host(self, scope: str, message: BusMessage) -> BusMessage:
        """Maps the workspace ids and machine names that a host's process gives to those of the store."""
        db = self._db.read
        if isinstance(message, messages.OpenWorkspace):
            return replace(message, machine=hosts.scope_of(db, message.machine) if message.machine else scope)
        if scope and isinstance(message, _WITH_LOCAL_ID):
            workspace_id = machine_scoped_id(scope, message.workspace)
            # Unmapped, a local id would mean the first host's workspace of the same path and name.
            unmapped = records.workspace_or_none(db, message.workspace)
            if (unmapped and not unmapped.machine) or records.workspace_or_none(db, workspace_id):
                return replace(message, workspace=workspace_id)
        return message

    async def _answer_request(self, peer: Peer, request: BusMessage) -> BusMessage | str:
        """Carries out one request. Returns its reply, or the text of a plain `Done`."""
        db, home, settings = self._db, self._context.home, self._context.settings
        match request:
            case messages.Inspect():
                problems = [*filter(None, [db.write_error]), *self._problems.current()]
                return messages.Inspection(sorted(set(self.standby_pids)), problems)
            case messages.AdminRequest():
                scope = peer.scope(self._context.scope)
                receipt = await db.write(
                    "order.carry", lambda tx: admin.execute(tx, settings, request, scope)
                )
                if receipt.refusal:
                    raise Rejected(str(receipt.refusal))
                return receipt.result
            case messages.OpenWorkspace():
                return await open_for_client(db, request)
            case messages.SubmitPrompt():
                return await db.write(
                    "terminal.submit", lambda tx: client_requests.submit_prompt(tx, request)
                )
            case messages.Steer():
                return await db.write("terminal.submit", lambda tx: client_requests.steer(tx, request))
            case messages.AnswerApproval():
                return await db.write(
                    "terminal.decide", lambda tx: client_requests.answer_approval(tx, request)
                )
            case messages.StopRunningTurn():
                return await db.write("terminal.halt", lambda tx: client_requests.stop_turn(tx, request))
            case messages.TerminalInput():
                return await db.write(
                    "terminal.submit", lambda tx: terminal_input.handle(tx, self._context, request)
                )
            case messages.DeskVisit():
                return await db.write("terminal.submit", lambda tx: desk_visits.record(tx, request))
            case messages.HandOff():
                return await self._hand_off(request)
            case messages.ResolveParked():
                return await db.write("parked.resolve", lambda tx: resolve_parked(tx, self._context, request))
            case messages.AgentPost(file_name=None):
                return await db.write("agent.post", lambda tx: agent_posts.post(tx, request))
            case messages.AgentPost():
                return await self._uploads.accept(peer, request)
            case messages.AgentMessage():
                return await db.write("agent.relay", lambda tx: agent_posts.message_other_agent(tx, request))
            case messages.AddSchedule():
                return await db.write(
                    "schedule.change", lambda tx: schedule_changes.add_for_client(tx, request)
                )
            case messages.RemoveSchedule():
                return await db.write(
                    "schedule.change", lambda tx: schedule_changes.remove_for_client(tx, request)
                )
            case messages.ProposeSchedule():
                return await db.write("schedule.change", lambda tx: proposals.propose(tx, request))
            case messages.ReviewCleanup():
                await self._recovery.catch_up()
                return await db.write("cleanup.review", lambda tx: cleanup.review(tx, home))
            case messages.ConfirmCleanup(review_id):
                await db.write("cleanup.confirm", lambda tx: cleanup.confirm(tx, home, review_id))
                await self._wait_for_fences(lambda: cleanup.count_under_way(db.read, review_id))
                return cleanup.result(db.read, review_id)
            case messages.ResolveDeletion(workspace, gone):
                fence = await db.write(
                    "fence.settle", lambda tx: cleanup.resolve_unknown(tx, workspace, gone=gone)
                )
                await self._wait_for_fences(lambda: fences.get(db.read, fence.id).is_active)
                return f"{fence.title} is taken as {'deleted' if gone else 'kept'}."
            case messages.Invite(public_key, name):
                if not settings.listen:
                    raise Rejected(
                        'The leader is not listening. Set listen = "0.0.0.0:7465", and restart it.'
                    )
                await db.write("machine.invite", lambda tx: machines.invite(tx, public_key, name))
                leader_key = handshake.public_key(ensure_key(home.curve_key))
                return messages.Invited(
                    leader_key, settings.advertise or settings.listen, self._leader_first()
                )
            case messages.Enrol() if invitation := peer.machine:
                return await db.write(
                    "machine.enrol", lambda tx: machines.enrol(tx, invitation.public_key, request)
                )
            case messages.Revoke(name) if host := host_removal.find_host(db.read, name):
                return await db.write("machine.revoke", lambda tx: host_removal.remove(tx, host))
            case messages.Revoke(name):
                for machine in await db.write("machine.revoke", lambda tx: machines.revoke(tx, name)):
                    self._server.disconnect_machine(machine)
                return f"Revoked {name}. Its workspaces keep their prompts for an invitation with its --name."
            case messages.DeclareGone(name):
                return await db.write("follower.forsake", lambda tx: declare_gone(tx, name))
            case _:
                raise ProtocolError(
                    RefusalReason.UNEXPECTED, f"a connection cannot begin with {codec.kind_of(request)}"
                )

    def _leader_first(self) -> tuple[str, ...]:
        """Lists the hosts' addresses for an invitation, whose code may have no room for the last."""
        db = self._db.read
        own = [
            each for host in hosts.every(db) if host.scope == self._context.scope for each in host.addresses
        ]
        return tuple(sorted(hosts.addresses(db), key=lambda address: address not in own))

    async def _serve_tap(self, peer: Peer, request: messages.OpenTap) -> None:
        peer.is_tap = True
        request = with_titles_resolved(self._db.read, request)
        peer.send(Done("listening"))
        with self._server.taps.listening(request, peer.send) as listener:
            while isinstance(ack := await peer.receive(), messages.Ack):
                listener.acknowledge(ack.cursor)
        raise ProtocolError(RefusalReason.UNEXPECTED, "a tap can send only acks")

    async def _hand_off(self, request: messages.HandOff) -> str:
        db, home = self._db, self._context.home
        await db.write(
            "move.begin", lambda tx: handoff.begin(tx, home, request.id, request.source, request.target)
        )
        await wait_until(
            db, signals.HANDOFF_FINISHED, lambda: not handoffs.require(db.read, request.id).is_pending
        )
        finished = handoffs.require(db.read, request.id)
        assert finished.result is not None
        if finished.kept:
            raise Rejected(finished.result)
        return finished.result

    async def _wait_for_fences(self, count_left: Callable[[], int]) -> None:
        """Waits until no fence is left, or until none has ended for long: Telegram may be out of reach."""
        while left := count_left():
            if not await wait_until(self._db, signals.BINDINGS, lambda: count_left() != left, _STALLED_S):
                return

    async def _pass_on_file(self, peer: Peer, prompt_id: str, index: int) -> None:
        """Sends a prompt's file to the peer as it comes from Telegram, so the leader keeps none of it."""
        turn = records.turn(self._db.read, prompt_id)
        if turn is None or index >= len(turn.files):
            raise Rejected("The leader no longer knows that file. Send it again.")
        job = Job(f"fetching a file for {prompt_id}")
        sender, report_problem = ChunkSender(peer), functools.partial(self._problems.report, job)
        try:
            await download(self._client, turn.files[index].handle, sender.write, report_problem)
        finally:
            self._problems.clear(job)
        await sender.finish()
