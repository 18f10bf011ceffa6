"""Each follower's connection: admission, registration, and then both streams until it ends."""

import asyncio
import functools
import logging
import time
from typing import NamedTuple, assert_never

from msgspec.structs import replace

from topicbus_leader.bus.server import Peer
from topicbus_leader.model.context import LeaderContext
from topicbus_leader.store import bindings, bot_state, fences, followers, hosts, outbox, records, signals
from topicbus_leader.store.followers import FollowerRecord
from topicbus_leader.store.waiting import wait_until
from topicbus_leader.topics import rebind, slot_eviction
from topicbus_leader.turns import reports
from topicbus_leader.workspaces import admission, assigned, disconnect, opening, takeover
from topicbus_leader.workspaces.recovery import Recovery
from topicbus_leader.workspaces.resync import resync
from topicbus_leader.workspaces.takeover import Incumbent, Takeover
from topicbus_protocol import capabilities, codec
from topicbus_protocol.errors import ProtocolError, RefusalReason
from topicbus_protocol.messages import (
    Ack,
    AskToSleep,
    Deliveries,
    Goodbye,
    Pong,
    Progress,
    Refused,
    Register,
    Registered,
    Reports,
)
from topicbus_shared.base import ids
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.waiting import race
from topicbus_shared.bus.streams import StreamSender
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal.ownership import already_followed
from topicbus_shared.process.birth import Liveness
from topicbus_shared.process.build import RUNNING_BUILD
from topicbus_shared.process.logs import log_context

log = logging.getLogger(__name__)

_TOPIC_WAIT_S = 3.0  # After this a new follower goes on without its topic, which comes when Telegram allows.
_EVICTION_WAIT_S = 60.0
_PROBE_S = 0.25


class _Connected(NamedTuple):
    peer: Peer
    incumbent: Incumbent


class FollowerConnections:
    """Owns the one connection of each workspace, and the latest progress that came over it."""

    def __init__(self, db: Database, context: LeaderContext, recovery: Recovery) -> None:
        self.progress: dict[str, Progress] = {}  # By workspace id.
        self._db = db
        self._home = context.home
        self._scope = context.scope
        self._settings = context.settings
        self._recovery = recovery
        self._connected: dict[str, _Connected] = {}

    def __len__(self) -> int:
        return len(self._connected)

    async def serve(self, peer: Peer, request: Register) -> None:
        agreed = capabilities.negotiate(request.capabilities, request.requires)
        machine = peer.scope(self._scope)
        workspace_id = ids.machine_scoped_id(machine, ids.workspace_id(request.path, request.name))
        if peer.is_joined:
            # Without a boot id, a joined machine's follower is never proved dead, whatever it claims.
            request = replace(request, birth=replace(request.birth, boot=""))
        earlier = await self._close_earlier_connection(workspace_id, request, machine)
        self._connected[workspace_id] = connection = _Connected(peer, Incumbent.of(request, earlier))
        is_admitted = False
        try:
            await self._admit(workspace_id, request, machine, may_evict=not peer.is_joined)
            is_admitted = True
            # Wait briefly for the topic's creation or deletion, since the reply names the topic.
            await wait_until(
                self._db, signals.BINDINGS, lambda: self._is_topic_ready(workspace_id), _TOPIC_WAIT_S
            )
            follower = await self._db.write(
                "workspace.register", lambda tx: register(tx, workspace_id, request)
            )
            self._send_registered(peer, follower, agreed, request)
            await self._run_streams(connection, follower)
        finally:
            if self._connected.get(workspace_id) is connection:
                del self._connected[workspace_id]
                if is_admitted:
                    log.info("%s is offline", request.name, extra=log_context(request.name))
                    self.progress.pop(workspace_id, None)
                    self._db.submit("workspace.leave", lambda tx: followers.go_offline(tx, workspace_id))

    async def _admit(self, workspace_id: str, request: Register, machine: str, *, may_evict: bool) -> None:
        """Admits the workspace. If every slot is taken, one is evicted and admission is tried once more."""
        db, home, max_slots = self._db, self._home, self._settings.max_slots

        def admit(tx: Tx) -> bool:
            return admission.admit(tx, self._settings, workspace_id, request, machine)

        if await db.write("workspace.admit", admit):
            return
        if not may_evict:  # A joined machine must not cost another machine's workspace its topic.
            raise Rejected("Every slot is taken. On the leader's machine, run `topicbus cleanup`.")
        await self._recovery.catch_up()
        fence = await db.write(
            "rotation.begin", lambda tx: slot_eviction.begin(tx, home, workspace_id, max_slots)
        )
        if fence is not None:
            await wait_until(
                db, signals.BINDINGS, lambda: not fences.get(db.read, fence.id).is_under_way, _EVICTION_WAIT_S
            )
        if not await db.write("workspace.admit", admit):
            raise Rejected(
                await db.write("rotation.end", lambda tx: slot_eviction.give_up(tx, home, max_slots, fence))
            )

    async def _close_earlier_connection(
        self, workspace_id: str, request: Register, machine: str
    ) -> Incumbent | None:
        """Makes way for this registration, and returns whom it replaces.

        Raises `Rejected` if another follower may still be working.
        """
        while connection := self._connected.get(workspace_id):
            peer, incumbent = connection
            birth = incumbent.request.birth
            state = followers.liveness_from(self._scope, machine, birth)
            match verdict := takeover.judge(incumbent, state, request):
                case Takeover.ALLOWED:
                    peer.send(Refused(RefusalReason.STALE_GENERATION, "the workspace has registered again"))
                    peer.close()
                    return incumbent
                case Takeover.REJECTED:
                    raise Rejected(already_followed(request.name, birth.pid))
                case Takeover.ONLY_IF_SILENT:
                    if await _answers(peer):
                        incumbent.has_rival = True
                        raise Rejected(takeover.journal_in_use(request.name, birth.pid))
                case _:
                    assert_never(verdict)
        return None

    def _is_topic_ready(self, workspace_id: str) -> bool:
        db = self._db.read
        binding = bindings.require(db, workspace_id)
        is_being_made = (
            binding.chat_id
            and not binding.place
            and bot_state.has_topics(db)
            and outbox.count(db, workspace_id)
        )
        return not is_being_made and not fences.blocks_sending(db, workspace_id)

    def _send_registered(
        self, peer: Peer, follower: FollowerRecord, agreed: frozenset[str], request: Register
    ) -> None:
        binding, name = bindings.require(self._db.read, follower.workspace_id), request.name
        peer.label = f"{binding.slot_label}:{name}"
        peer.aliases = frozenset({binding.slot_label.casefold(), name.casefold()})
        peer.channel.generation = generation = follower.generation
        log.info(
            "%s is online: pid %d, generation %d",
            name,
            request.birth.pid,
            generation,
            extra=log_context(name),
        )
        if peer.is_joined:
            peer.addresses = hosts.addresses(self._db.read)
        peer.send(
            Registered(
                build=RUNNING_BUILD,
                capabilities=agreed,
                epoch=peer.channel.epoch,
                generation=generation,
                store_id=self._db.id,
                report_cursor=follower.report_cursor,
                void_through=follower.void_through,
                delivery_head=follower.delivery_head,
                slot=binding.slot_label,
                chat_id=binding.chat_id,
                thread_id=binding.thread_id,
                overrides={} if peer.machine else dict(self._settings.overrides),
                has_budget=self._settings.budget is not None,
                addresses=peer.addresses or (),
            )
        )

    async def _run_streams(self, connection: _Connected, follower: FollowerRecord) -> None:
        """Sends deliveries and receives reports, until a goodbye or a session replacement."""
        rows = functools.partial(followers.deliveries_to_send, self._db.read, follower.workspace_id)
        stream = StreamSender(
            rows, follower.delivery_acked, self._db.signal(signals.deliveries(follower.workspace_id))
        )
        sending = stream.run(lambda first, items: connection.peer.send(Deliveries(first, items)))
        await race(sending, self._receive(connection, follower, stream))

    async def _receive(self, connection: _Connected, follower: FollowerRecord, stream: StreamSender) -> None:
        peer, incumbent = connection
        db, workspace_id = self._db, follower.workspace_id
        while True:
            try:
                match await peer.receive():
                    case Reports() as batch:
                        last = batch.first + len(batch.items) - 1
                        incumbent.report_head = max(incumbent.report_head, last)
                        replacement_id = followers.get(db.read, workspace_id).replacement_id
                        cursor = await reports.commit_batch(
                            db, self._settings, workspace_id, follower.generation, batch
                        )
                        record_now = followers.get(db.read, workspace_id)
                        head = record_now.delivery_head if follower.can(capabilities.PAUSES) else 0
                        peer.send(Ack(cursor, head))
                        if replacement_id not in (None, record_now.replacement_id):
                            # The session was just replaced, so the follower must register again.
                            peer.send(
                                Refused(RefusalReason.STALE_GENERATION, "a new session has a new generation")
                            )
                            return
                    case Ack(cursor):
                        stream.acknowledge(cursor)
                        incumbent.delivery_cursor = max(incumbent.delivery_cursor, cursor)
                        record = functools.partial(
                            record_ack, workspace_id=workspace_id, cursor=cursor, at=time.time()
                        )
                        db.submit("deliveries.prune", record, can_wait=True)
                    case Progress() as progress:
                        self.progress[workspace_id] = progress
                    case Goodbye(on_exit):
                        await self._record_goodbye(workspace_id, on_exit)
                        peer.send(Goodbye())
                        return
                    case AskToSleep(cursor) if incumbent.request.is_assigned:
                        sleep = functools.partial(
                            assigned.try_to_sleep, workspace_id=workspace_id, delivery_cursor=cursor
                        )
                        if await db.write("workspace.sleep", sleep):
                            peer.send(Goodbye())
                            return
                    case other:
                        raise ProtocolError(
                            RefusalReason.UNEXPECTED, f"a follower cannot send {codec.kind_of(other)}"
                        )
            except ProtocolError as error:
                peer.refuse(error)

    async def _record_goodbye(self, workspace_id: str, on_exit: str) -> None:
        grace_s = self._settings.exit_grace
        await self._db.write(
            "workspace.goodbye", lambda tx: disconnect.record_goodbye(tx, workspace_id, on_exit, grace_s)
        )


async def _answers(peer: Peer) -> bool:
    """Waits until a peer shows that it is alive, or is dropped for having left or gone silent."""
    assert peer.task is not None
    received = peer.channel.received
    while True:
        # A dead process's last message may still arrive, so the connection must outlast it by one round.
        has_spoken = peer.channel.received > received
        peer.send(Pong(_PROBE_S))  # It asks for an early ping, and fails if the peer has left.
        await asyncio.wait([peer.task], timeout=_PROBE_S)
        if peer.task.done():
            return False
        if has_spoken:
            return True


def register(tx: Tx, workspace_id: str, request: Register) -> FollowerRecord:
    """Resyncs with an admitted follower's journal, and starts its new generation."""
    observer, machine = (
        followers.get(tx.db, workspace_id).observer,
        records.workspace(tx.db, workspace_id).machine,
    )
    if followers.liveness_from(observer, machine, request.birth) is Liveness.DEAD:
        # Its journal may have been recovered since, and its old cursors would look like a restored one's.
        raise Rejected(f"Process {request.birth.pid} is dead, or its birth identity is wrong.")
    resync(tx, workspace_id, request.position)
    followers.go_online(tx, workspace_id)
    rebind.follower_knows_topic(tx, workspace_id)
    opening.announce_open(tx, workspace_id)
    return followers.get(tx.db, workspace_id)


def record_ack(tx: Tx, workspace_id: str, cursor: int, at: float | None = None) -> None:
    followers.acknowledge(tx, workspace_id, cursor, at)
    rebind.follower_knows_topic(tx, workspace_id, cursor)
