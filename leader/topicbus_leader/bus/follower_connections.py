"""Followers' sessions: registration, then both streams until the connection ends."""

import asyncio
import functools
import logging

from msgspec.structs import replace

from topicbus_leader.bus.server import Peer
from topicbus_leader.model.context import LeaderContext
from topicbus_leader.store import bindings, bot_state, fences, followers, outbox
from topicbus_leader.topics import rebind, slot_eviction
from topicbus_leader.turns.reports import take_reports
from topicbus_leader.workspaces import admission, disconnect
from topicbus_leader.workspaces.recovery import Recovery
from topicbus_leader.workspaces.resync import resync
from topicbus_protocol import capabilities, codec
from topicbus_protocol.errors import ProtocolError, RefusalReason
from topicbus_protocol.messages import (
    Ack,
    Deliveries,
    Goodbye,
    Progress,
    Refused,
    Register,
    Registered,
    Reports,
)
from topicbus_shared import BUILD
from topicbus_shared.base import ids
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.waiting import race
from topicbus_shared.bus.streams import StreamSender
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal.ownership import already_followed
from topicbus_shared.process.birth import Liveness, liveness
from topicbus_shared.process.logs import log_context

log = logging.getLogger(__name__)

_TOPIC_WAIT_S = 3.0  # Then a new follower goes on without its topic, which comes when Telegram allows.
_ROTATION_S = 60.0
_LOOK_S = 0.01


class FollowerConnections:
    def __init__(self, db: Database, site: LeaderContext, recovery: Recovery) -> None:
        self.progress: dict[str, Progress] = {}  # Each workspace's latest.
        self._db = db
        self._site = site
        self._settings = site.settings
        self._recovery = recovery
        self._sessions: dict[str, tuple[Peer, Register]] = {}

    def __len__(self) -> int:
        return len(self._sessions)

    async def attend(self, peer: Peer, request: Register) -> None:
        agreed = capabilities.negotiate(request.capabilities, request.requires)
        machine = peer.machine.name if peer.machine else ""
        workspace_id = ids.machine_scoped_id(machine, ids.workspace_id(request.path, request.name))
        if machine:
            # With no boot it is unverifiable, whatever it says of itself and even if it shares this kernel.
            request = replace(request, birth=replace(request.birth, boot=""))
        self._displace(workspace_id, request)
        self._sessions[workspace_id] = (peer, request)
        admitted = False
        try:
            await self._admit(workspace_id, request, machine)
            admitted = True
            await self._wait_for_topic(workspace_id)
            link = await self._db.write("workspace.register", lambda tx: _register(tx, workspace_id, request))
            self._welcome(peer, link, agreed, request)
            await self._exchange(peer, link)
        finally:
            if self._sessions.get(workspace_id, (None,))[0] is peer:
                del self._sessions[workspace_id]
                if admitted:
                    log.info("%s is offline", request.name, extra=log_context(request.name))
                    self.progress.pop(workspace_id, None)
                    self._db.submit("workspace.leave", lambda tx: followers.go_offline(tx, workspace_id))

    async def _admit(self, workspace_id: str, request: Register, machine: str) -> None:
        """With every slot taken: one retirement, and one more try."""
        home, max_slots = self._site.home, self._settings.max_slots
        admit = functools.partial(
            admission.admit,
            settings=self._settings,
            workspace_id=workspace_id,
            request=request,
            machine=machine,
        )
        if await self._db.write("workspace.admit", admit):
            return
        if machine:  # It may not cost another machine's workspace its topic.
            raise Rejected("Every slot is taken. On the leader's machine, run `topicbus cleanup`.")
        await self._recovery.catch_up()
        fence = await self._db.write(
            "rotation.begin", lambda tx: slot_eviction.begin(tx, home, workspace_id, max_slots)
        )
        for _ in range(int(_ROTATION_S / _LOOK_S)):
            if fence is None or (fence := fences.get(self._db.read, fence.id)).is_at_rest:
                break
            await asyncio.sleep(_LOOK_S)
        if not await self._db.write("workspace.admit", admit):
            reasons = await self._db.write(
                "rotation.end", lambda tx: slot_eviction.give_up(tx, home, max_slots, fence)
            )
            raise Rejected(reasons)

    def _displace(self, workspace_id: str, request: Register) -> None:
        """Ends the workspace's earlier session, unless it is another follower that may still be working."""
        if workspace_id not in self._sessions:
            return
        peer, earlier = self._sessions[workspace_id]
        state = liveness(earlier.birth)
        # Whoever brings the same journal holds its lock, which is proof enough where a pid says nothing.
        has_journal = earlier.position.journal_id == request.position.journal_id
        is_gone = state is Liveness.DEAD or (state is Liveness.UNVERIFIABLE and has_journal)
        if earlier.birth != request.birth and not is_gone:
            raise Rejected(already_followed(request.name, earlier.birth.pid))
        peer.send(Refused(RefusalReason.STALE_GENERATION, "the workspace has registered again"))
        peer.close()

    async def _wait_for_topic(self, workspace_id: str) -> None:
        """Gives a topic that is being made or deleted a moment to settle, so that the reply can name it."""
        db = self._db.read
        for _ in range(int(_TOPIC_WAIT_S / _LOOK_S)):
            binding = bindings.require(db, workspace_id)
            is_coming = (
                binding.chat_id
                and not binding.place
                and bot_state.has_topics(db)
                and outbox.count(db, workspace_id)
            )
            if not is_coming and not fences.holds_up(db, workspace_id):
                return
            await asyncio.sleep(_LOOK_S)

    def _welcome(
        self, peer: Peer, link: followers.FollowerRecord, agreed: frozenset[str], request: Register
    ) -> None:
        binding = bindings.require(self._db.read, link.workspace_id)
        peer.label = f"{binding.letter}:{request.name}"
        peer.aliases = frozenset({binding.letter.casefold(), request.name.casefold()})
        peer.channel.generation = link.generation
        log.info(
            "%s is online: pid %d, generation %d",
            request.name,
            request.birth.pid,
            link.generation,
            extra=log_context(request.name),
        )
        peer.send(
            Registered(
                build=BUILD,
                capabilities=agreed,
                epoch=peer.channel.epoch,
                generation=link.generation,
                store_id=self._db.id,
                report_cursor=link.report_cursor,
                void_through=link.void_through,
                delivery_head=link.delivery_head,
                slot=binding.letter,
                chat_id=binding.chat_id,
                thread_id=binding.thread_id,
                overrides={} if peer.machine else dict(self._settings.overrides),
            )
        )

    async def _exchange(self, peer: Peer, link: followers.FollowerRecord) -> None:
        """Runs both streams, until a goodbye or a new session."""
        rows = functools.partial(followers.deliveries, self._db.read, link.workspace_id)
        stream = StreamSender(rows, link.delivery_acked, self._db.signal(followers.signal(link.workspace_id)))
        sending = stream.run(lambda first, items: peer.send(Deliveries(first, items)))
        await race(sending, self._listen(peer, link, stream))

    async def _listen(self, peer: Peer, link: followers.FollowerRecord, stream: StreamSender) -> None:
        workspace_id = link.workspace_id
        while True:
            try:
                match await peer.receive():
                    case Reports() as batch:
                        renewal = followers.get(self._db.read, workspace_id).renewal
                        peer.send(
                            Ack(
                                await take_reports(
                                    self._db, self._settings, workspace_id, link.generation, batch
                                )
                            )
                        )
                        if renewal not in (None, followers.get(self._db.read, workspace_id).renewal):
                            peer.send(
                                Refused(RefusalReason.STALE_GENERATION, "a new session has a new generation")
                            )
                            return
                    case Ack(cursor):
                        stream.acknowledge(cursor)
                        self._db.submit(
                            "deliveries.prune",
                            functools.partial(_acknowledge, link=link, cursor=cursor),
                            can_wait=True,
                        )
                    case Progress() as progress:
                        self.progress[workspace_id] = progress
                    case Goodbye(on_exit):
                        leave = functools.partial(
                            _say_goodbye, link=link, on_exit=on_exit, grace_s=self._settings.exit_grace
                        )
                        await self._db.write("workspace.goodbye", leave)
                        peer.send(Goodbye())
                        return
                    case other:
                        raise ProtocolError(
                            RefusalReason.UNEXPECTED, f"a follower cannot send {codec.kind_of(other)}"
                        )
            except ProtocolError as error:
                peer.refuse(error)


def _register(tx: Tx, workspace_id: str, request: Register) -> followers.FollowerRecord:
    if liveness(request.birth) is Liveness.DEAD:
        # Its journal may have been adopted since, and its old cursors would look like a restored one's.
        raise Rejected(f"Process {request.birth.pid} is dead, or its birth identity is wrong.")
    followers.go_offline(tx, workspace_id)
    resync(tx, workspace_id, request.position)
    followers.go_online(tx, workspace_id)
    rebind.acknowledged(tx, workspace_id)
    return followers.get(tx.db, workspace_id)


def _acknowledge(tx: Tx, link: followers.FollowerRecord, cursor: int) -> None:
    followers.acknowledge(tx, link.workspace_id, cursor)
    rebind.acknowledged(tx, link.workspace_id, cursor)


def _say_goodbye(tx: Tx, link: followers.FollowerRecord, on_exit: str, grace_s: float) -> None:
    followers.go_offline(tx, link.workspace_id)
    disconnect.note_goodbye(tx, link.workspace_id, on_exit, grace_s)
