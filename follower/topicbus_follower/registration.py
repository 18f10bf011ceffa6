"""The follower's side of the bus: registering with whichever process leads, and running both streams.

The rules:

1. A delivery is acknowledged only once it is in the journal, and a report leaves the journal only once
   the leader has acknowledged it. So a connection can break at any moment and lose nothing.
2. A connection is never repaired. After any fault, the follower connects and registers again.
3. Turns are enabled once the journal has every delivery that waited at the leader. From then on they also
   run while there is no leader. An acknowledgement says how far the deliveries in reply to it go.
4. Only a clean exit says goodbye. After an error, the leader treats the follower as one that died.
5. After `ask_to_sleep`, a goodbye from the leader lets the follower exit. Silence means that it goes on.

How it works: on each connection the follower sends `Register` with the journal's cursors, and the leader
replies `Registered` with its own. Then three tasks run until the connection ends. One sends reports, one
sends the running turn's progress, and one receives deliveries and acknowledgements. Between connections,
the `Promoter` may start a leader.
"""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Callable
from typing import assert_never

from msgspec.structs import replace

from topicbus_follower.ownership import record_registration
from topicbus_follower.plan import OnExit
from topicbus_follower.promotion import Promoter
from topicbus_follower.turn_loop import TurnLoop
from topicbus_protocol import capabilities
from topicbus_protocol.items import (
    ApprovalAnswer,
    BirthIdentity,
    ListOrSetOption,
    SteerTurn,
    StopCommand,
    StopFollower,
    StopTurn,
    TopicChanged,
)
from topicbus_protocol.messages import (
    Ack,
    AskToSleep,
    Deliveries,
    Goodbye,
    JournalPosition,
    Register,
    Registered,
    Reports,
)
from topicbus_shared.base.errors import LeaderNotReady, Unreachable
from topicbus_shared.base.waiting import Backoff, race
from topicbus_shared.bus.connection import Connection, connect
from topicbus_shared.bus.remote import learn_addresses
from topicbus_shared.bus.streams import StreamSender
from topicbus_shared.config.home import Home
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import deliveries, reports, signals
from topicbus_shared.process.birth import own_birth
from topicbus_shared.process.frozen_leader import PROBE_S

log = logging.getLogger(__name__)

_LEAVE_TIMEOUT_S = 2.0
_NOT_READY_RETRY_S = 0.5  # At the slowest.


class Registration:
    """Owns the connection to the leader, and the follower's end of both streams."""

    def __init__(
        self,
        home: Home,
        db: Database,
        turns: TurnLoop,
        promoter: Promoter,
        make_request: Callable[[JournalPosition], Register],
    ) -> None:
        self.told_to_stop = asyncio.Event()  # Set when the leader delivers `StopFollower` for this process.
        self.let_sleep = asyncio.Event()  # Set when the leader agrees to `ask_to_sleep`.
        self._home = home
        self._db = db
        self._turns = turns
        self._promoter = promoter
        self._make_request = make_request
        self._connection: Connection | None = None  # Set only while the follower is registered.
        self._chat_id: int | None = None
        self._leader_lets_sleep = False
        self._has_asked_to_sleep = False  # On this connection.
        self._is_leaving = False
        self._goodbye_confirmed = False
        self._has_left = asyncio.Event()
        self._has_logged_waiting = False
        self._logged_refusal = ""
        self._not_ready_backoff = Backoff(0.01, _NOT_READY_RETRY_S)
        self._remote_backoff = Backoff(0.05, 2)

    async def run(self) -> None:
        """Stays registered until `leave`. Raises if a leader rejects the follower or is incompatible."""
        on_silence = self._promoter.end_leader_if_frozen if self._promoter.ends_frozen_leaders else None
        while not self._is_leaving:
            try:
                async with connect(self._home, 2 * PROBE_S) as connection:
                    await race(self._serve_connection(connection), connection.keep_alive(on_silence))
            except LeaderNotReady as refusal:
                delay_s = self._not_ready_backoff.next()
                if delay_s == _NOT_READY_RETRY_S and str(refusal) != self._logged_refusal:  # It lasts.
                    self._logged_refusal = str(refusal)
                    log.warning("%s This follower keeps trying.", refusal)
                await asyncio.sleep(delay_s)
            except Unreachable as error:
                if not self._has_logged_waiting:
                    log.info("Waiting for a leader. %s", error)
                    self._has_logged_waiting = True
                if self._home.remote.exists():  # The leader is on another machine, so none is started here.
                    await asyncio.sleep(self._remote_backoff.next())
                elif not self._is_leaving:
                    await self._promoter.ensure_leader()
            finally:
                self._connection = None
        self._has_left.set()

    def ask_to_sleep(self) -> None:
        """Asks the leader to let this follower exit. It does nothing unless that leader has every report."""
        if self._connection and self._leader_lets_sleep and not any(reports.after(self._db.read, 0, 1)):
            self._has_asked_to_sleep = True
            self._connection.send(AskToSleep(deliveries.position(self._db.read).delivery_cursor))

    async def leave(self, on_exit: OnExit | None) -> None:
        """Waits briefly for the last reports to be acknowledged, then says goodbye unless `on_exit` is None.

        Reports that are not acknowledged in time stay in the journal.
        """
        self._is_leaving = True
        is_private_chat = self._chat_id is not None and self._chat_id > 0
        if on_exit is OnExit.CLOSE and is_private_chat:
            log.warning("A private chat cannot close topics, so this one stays open")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LEAVE_TIMEOUT_S):
                while self._connection and any(reports.after(self._db.read, 0, 1)):
                    await asyncio.sleep(0.005)
                if self._connection and on_exit is not None:
                    self._connection.send(Goodbye(on_exit.value))
                    await self._has_left.wait()
        if on_exit not in (None, OnExit.KEEP) and not self._goodbye_confirmed:
            log.warning("No leader confirmed that this follower left, so its topic may stay as it is")

    async def _serve_connection(self, connection: Connection) -> None:
        """Registers on a new connection, then runs both streams until the connection ends."""
        # This read is queued as a write, so that it sees whatever the last connection left to commit.
        position = await self._db.write("journal.position", lambda tx: deliveries.position(tx.db))
        request = self._make_request(position)
        reply = await connection.request(request, Registered)
        if reply.addresses:
            await asyncio.to_thread(learn_addresses, self._home, reply.addresses)
        await self._db.write("journal.rejoin", lambda tx: _store_reply(tx, reply, request.birth))
        self._connection, self._has_logged_waiting, self._logged_refusal = connection, False, ""
        self._chat_id, self._turns.has_budget = reply.chat_id, reply.has_budget
        self._leader_lets_sleep, self._has_asked_to_sleep = capabilities.SLEEP in reply.capabilities, False
        self._promoter.note_registered(reply.overrides)
        self._not_ready_backoff.reset()
        self._remote_backoff.reset()
        if reply.chat_id is None:
            log.warning("The bot has no owner yet. `topicbus init` shows the link that pairs it with you.")
        self._turns.host.report_open_approvals(reply.capabilities)
        topic = f"topic {reply.thread_id}" if reply.thread_id else "no topic yet (`topicbus status` says why)"
        log.info(
            "Online in slot %s, %s; epoch %d, generation %d", reply.slot, topic, reply.epoch, reply.generation
        )

        read_reports = functools.partial(reports.after, self._db.read)
        sender = StreamSender(read_reports, reply.report_cursor, self._db.signal(signals.REPORTS))
        await race(
            sender.run(lambda first, items: connection.send(Reports(first, items))),
            self._turns.running.stream_progress(connection.send),
            self._receive(connection, sender, reply, position.delivery_cursor),
        )

    async def _receive(
        self, connection: Connection, sender: StreamSender, reply: Registered, admitted: int
    ) -> None:
        """Handles the leader's messages until it confirms a goodbye."""
        acknowledged, delivery_head = reply.report_cursor, reply.delivery_head
        while True:
            # A delivery still to come might skip a prompt or pause the queue, so turns wait for them all.
            if admitted >= delivery_head:
                self._turns.note_caught_up(acknowledged)
            match await connection.receive():
                case Deliveries() if self._turns.is_retired:
                    pass  # Nothing would act on a live one. Unacknowledged, it goes to the next follower.
                case Deliveries() as batch:
                    admitted = await self._commit_deliveries(batch)
                    connection.send(Ack(admitted))
                case Ack(cursor, head):
                    acknowledged, delivery_head = cursor, max(head, delivery_head)
                    sender.acknowledge(cursor)
                    prune = functools.partial(reports.drop_through, through=cursor)
                    self._db.submit("reports.prune", prune, can_wait=True)
                case Goodbye():
                    self._goodbye_confirmed = True
                    if self._has_asked_to_sleep and not self._is_leaving:
                        self._is_leaving = True
                        self._turns.retire()
                        self.let_sleep.set()
                    return
                case other:
                    # The leader chooses what it sends, and all that must arrive is in the delivery stream.
                    log.debug("Ignored a %s from the leader", type(other).__name__)

    async def _commit_deliveries(self, batch: Deliveries) -> int:
        """Commits a batch of deliveries and acts on the live ones. Returns the new cursor."""
        admitted = self._db.write("deliveries.admit", functools.partial(deliveries.apply_batch, batch=batch))
        if len(batch.items) == 1:  # Or a prompt could overtake the /mode that came with it.
            self._turns.start_early()
        # A committed delivery is never resent, so it must be acted on even if this task is cancelled.
        admitted.add_done_callback(self._on_admitted)
        end_activity = self._turns.activity.begin("a delivery")
        admitted.add_done_callback(lambda _: end_activity())
        cursor, _ = await asyncio.shield(admitted)
        return cursor

    def _on_admitted(self, admitted: asyncio.Future[tuple[int, list[deliveries.LiveDelivery]]]) -> None:
        if admitted.exception() is None:
            _, live = admitted.result()
            for delivery in live:
                self._act_on(delivery)

    def _act_on(self, delivery: deliveries.LiveDelivery) -> None:
        match delivery:
            case ApprovalAnswer():
                self._turns.host.answer_approval(delivery)
            case ListOrSetOption():
                self._turns.options.add(delivery)
            case StopTurn():
                self._turns.running.stop(delivery.prompt_id)
            case StopCommand():
                self._turns.stop_command(delivery.prompt_id)
            case SteerTurn():
                self._turns.running.steering.request(delivery)
            case TopicChanged():
                log.info("This workspace now uses topic %d", delivery.thread_id)
            case StopFollower():
                if _is_this_process(delivery.birth):  # Else it was meant for an earlier follower.
                    log.info("Disconnected from the chat")
                    self.told_to_stop.set()
            case _:
                assert_never(delivery)


def _store_reply(tx: Tx, reply: Registered, birth: BirthIdentity) -> None:
    deliveries.rejoin(tx, reply.store_id, reply.report_cursor, reply.void_through)
    record_registration(tx, birth)


def _is_this_process(birth: BirthIdentity) -> bool:
    own = own_birth()
    # For a follower on another machine, the leader stores the birth identity without its boot.
    return birth in (own, replace(own, boot=""))
