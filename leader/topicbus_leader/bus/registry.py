"""Followers' sessions: registration, then both streams until the connection ends."""

import asyncio
import functools
import logging

from topicbus_leader.bus import links
from topicbus_leader.bus.server import Peer
from topicbus_leader.chat.reports import take_reports
from topicbus_leader.telegram import outbox
from topicbus_leader.workspaces import admission, bindings
from topicbus_leader.workspaces.resync import resync
from topicbus_protocol import capabilities, codec
from topicbus_protocol.errors import ProtocolError, Reason
from topicbus_protocol.messages import Ack, Deliveries, Goodbye, Refused, Register, Registered, Reports
from topicbus_shared import BUILD, paths
from topicbus_shared.adoption import already_followed
from topicbus_shared.birth import Liveness, liveness
from topicbus_shared.config import Settings
from topicbus_shared.database import Database, Tx
from topicbus_shared.errors import Rejected
from topicbus_shared.streams import StreamSender
from topicbus_shared.waiting import race

log = logging.getLogger(__name__)

_TOPIC_WAIT_S = 3.0  # Then a new follower goes on without its topic, which comes when Telegram allows.


class Registry:
    def __init__(self, db: Database, settings: Settings) -> None:
        self._db = db
        self._settings = settings
        self._sessions: dict[str, tuple[Peer, Register]] = {}

    def __len__(self) -> int:
        return len(self._sessions)

    async def attend(self, peer: Peer, request: Register) -> None:
        agreed = capabilities.negotiate(request.capabilities, request.requires)
        workspace_id = paths.workspace_id(request.path, request.name)
        self._displace(workspace_id, request)
        self._sessions[workspace_id] = (peer, request)
        admitted = left_cleanly = False
        try:
            admit = functools.partial(
                admission.admit, settings=self._settings, workspace_id=workspace_id, request=request
            )
            await self._db.write("workspace.admit", admit)
            admitted = True
            await self._wait_for_topic(workspace_id)
            link = await self._db.write("workspace.register", lambda tx: _register(tx, workspace_id, request))
            self._welcome(peer, link, agreed, request)
            await self._exchange(peer, link)
            left_cleanly = True
        finally:
            if self._sessions.get(workspace_id, (None,))[0] is peer:
                del self._sessions[workspace_id]
                if admitted:
                    log.info("%s is offline", request.name)
                    self._db.submit("workspace.leave", lambda tx: _leave(tx, workspace_id, left_cleanly))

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
        peer.send(Refused(Reason.STALE_GENERATION, "the workspace has registered again"))
        peer.close()

    async def _wait_for_topic(self, workspace_id: str) -> None:
        """Gives a first topic a moment to appear, so that the reply can name it."""
        if links.get(self._db.read, workspace_id).generation or self._settings.chat_id is None:
            return
        for _ in range(int(_TOPIC_WAIT_S / 0.01)):
            if not outbox.count(self._db.read, workspace_id):
                return
            await asyncio.sleep(0.01)

    def _welcome(self, peer: Peer, link: links.Link, agreed: frozenset[str], request: Register) -> None:
        binding = bindings.require(self._db.read, link.workspace_id)
        peer.label = f"{binding.letter}:{request.name}"
        peer.aliases = frozenset({binding.letter.casefold(), request.name.casefold()})
        peer.channel.generation = link.generation
        log.info("%s is online: pid %d, generation %d", request.name, request.birth.pid, link.generation)
        peer.send(
            Registered(
                build=BUILD,
                capabilities=agreed,
                epoch=peer.channel.epoch,
                generation=link.generation,
                store_id=self._db.id,
                report_cursor=link.report_cursor,
                void_through=link.void_through,
                slot=binding.letter,
                chat_id=binding.chat_id,
                thread_id=binding.thread_id,
                overrides=dict(self._settings.overrides),
            )
        )

    async def _exchange(self, peer: Peer, link: links.Link) -> None:
        """Runs both streams. Returns only after a goodbye."""
        rows = functools.partial(links.deliveries, self._db.read, link.workspace_id)
        stream = StreamSender(rows, link.delivery_acked, self._db.signal(links.signal(link.workspace_id)))
        sending = stream.run(lambda first, items: peer.send(Deliveries(first, items)))
        await race(sending, self._listen(peer, link, stream))

    async def _listen(self, peer: Peer, link: links.Link, stream: StreamSender) -> None:
        workspace_id = link.workspace_id
        while True:
            try:
                match await peer.inbox.get():
                    case Reports() as batch:
                        peer.send(Ack(await take_reports(self._db, workspace_id, link.generation, batch)))
                    case Ack(cursor):
                        stream.acknowledge(cursor)
                        prune = functools.partial(links.acknowledge, workspace_id=workspace_id, cursor=cursor)
                        self._db.submit("deliveries.prune", prune)
                    case Goodbye():
                        peer.send(Goodbye())
                        return
                    case other:
                        raise ProtocolError(
                            Reason.UNEXPECTED, f"a follower cannot send {codec.kind_of(other)}"
                        )
            except ProtocolError as error:
                peer.refuse(error)


def _register(tx: Tx, workspace_id: str, request: Register) -> links.Link:
    if liveness(request.birth) is Liveness.DEAD:
        # Its journal may have been adopted since, and its old cursors would look like a restored one's.
        raise Rejected(f"Process {request.birth.pid} is dead, or its birth identity is wrong.")
    links.go_offline(tx, workspace_id)
    resync(tx, workspace_id, request.position)
    links.go_online(tx, workspace_id)
    return links.get(tx.db, workspace_id)


def _leave(tx: Tx, workspace_id: str, cleanly: bool) -> None:
    links.go_offline(tx, workspace_id)
    if cleanly:
        links.mark_recovered(tx, workspace_id, 0)
