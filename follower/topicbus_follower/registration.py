"""The follower's side of the bus: registering with each leader in turn, and running both streams."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Callable

from msgspec.structs import replace

from topicbus_follower.promotion import Promoter
from topicbus_follower.turns import TurnQueue
from topicbus_protocol.items import (
    ApprovalAnswer,
    BirthIdentity,
    ListOrSetOption,
    StopFollower,
    StopTurn,
    TopicChanged,
)
from topicbus_protocol.messages import (
    Ack,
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
from topicbus_shared.bus.streams import StreamSender
from topicbus_shared.config.home import Home
from topicbus_shared.db.database import Database
from topicbus_shared.journal import deliveries, reports, signals
from topicbus_shared.process.birth import own_birth
from topicbus_shared.process.frozen_leader import PROBE_S

log = logging.getLogger(__name__)

_FAREWELL_S = 2.0


class Registration:
    def __init__(
        self,
        home: Home,
        db: Database,
        turns: TurnQueue,
        promoter: Promoter,
        introduce: Callable[[JournalPosition], Register],
    ) -> None:
        self._home = home
        self._db = db
        self._turns = turns
        self._promoter = promoter
        self._introduce = introduce
        self._connection: Connection | None = None  # While registered.
        self.dismissed = asyncio.Event()
        self._parted = asyncio.Event()
        self.chat_id: int | None = None
        self._leaving = self._was_heard = False
        self._told_waiting = False
        self._backoff = Backoff(0.01, 0.5)
        self._remote_backoff = Backoff(0.05, 2)

    async def run(self) -> None:
        """Stays registered with whoever leads. Raises if a leader rejects it or is incompatible."""
        on_silence = self._promoter.check_silence if self._promoter.is_vigilant else None
        while not self._leaving:
            try:
                async with connect(self._home, 2 * PROBE_S) as connection:
                    await race(self._session(connection), connection.keep_alive(on_silence))
            except LeaderNotReady:
                await asyncio.sleep(self._backoff.next())
            except Unreachable as error:
                if not self._told_waiting:
                    log.info("Waiting for a leader. %s", error)
                    self._told_waiting = True
                if self._home.remote.exists():
                    await asyncio.sleep(self._remote_backoff.next())
                elif not self._leaving:
                    await self._promoter.provide()
            finally:
                self._connection = None
        self._parted.set()

    async def leave(self, on_exit: str | None) -> None:
        """Gives the last reports a moment to be taken. Those that are not stay in the journal."""
        self._leaving = True
        if on_exit == "close" and self.chat_id is not None and self.chat_id > 0:
            log.warning("A private chat cannot close topics, so this one stays open")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FAREWELL_S):
                while self._connection and any(reports.after(self._db.read, 0, 1)):
                    await asyncio.sleep(0.005)
                if self._connection and on_exit is not None:
                    self._connection.send(Goodbye(on_exit))
                    await self._parted.wait()
        if on_exit not in (None, "keep") and not self._was_heard:
            log.warning("No leader confirmed that this follower left, so its topic may stay as it is")

    async def _session(self, connection: Connection) -> None:
        # Through the writer, so that it comes after whatever the last connection left to commit.
        position = await self._db.write("journal.position", lambda tx: deliveries.position(tx.db))
        terms = await connection.request(self._introduce(position), Registered)
        await self._db.write(
            "journal.rejoin",
            lambda tx: deliveries.rejoin(tx, terms.store_id, terms.report_cursor, terms.void_through),
        )
        self._connection, self._told_waiting = connection, False
        self.chat_id = terms.chat_id
        self._promoter.inherit(terms.overrides)
        self._backoff.reset()
        self._remote_backoff.reset()
        if terms.chat_id is None:
            log.warning("The bot has no owner yet. `topicbus init` shows the link that pairs it with you.")
        self._turns.host.ask_again()
        if position.delivery_cursor >= terms.delivery_head:
            self._turns.begin()
        topic = f"topic {terms.thread_id}" if terms.thread_id else "no topic yet (`topicbus status` says why)"
        log.info(
            "Online in slot %s, %s; epoch %d, generation %d", terms.slot, topic, terms.epoch, terms.generation
        )

        rows = functools.partial(reports.after, self._db.read)
        stream = StreamSender(rows, terms.report_cursor, self._db.signal(signals.REPORTS))
        sending = stream.run(lambda first, items: connection.send(Reports(first, items)))
        await race(
            sending,
            self._turns.show_progress(connection.send),
            self._listen(connection, stream, terms.delivery_head),
        )

    async def _listen(self, connection: Connection, stream: StreamSender, backlog_end: int) -> None:
        while True:
            match await connection.receive():
                case Deliveries() as batch:
                    admitted = self._db.write(
                        "deliveries.admit", functools.partial(deliveries.admit, batch=batch)
                    )
                    self._turns.start_early()
                    # A choice that is committed is never resent, so it must outlive this connection.
                    admitted.add_done_callback(self._pass_on)
                    cursor, _ = await asyncio.shield(admitted)
                    connection.send(Ack(cursor))
                    if cursor >= backlog_end:  # Else a prompt could start just ahead of the wish to skip it.
                        self._turns.begin()
                case Ack(cursor):
                    stream.acknowledge(cursor)
                    self._db.submit(
                        "reports.prune",
                        functools.partial(reports.drop_through, through=cursor),
                        can_wait=True,
                    )
                case Goodbye():
                    self._was_heard = True
                    return

    def _pass_on(self, admitted: asyncio.Future[tuple[int, list[deliveries.LiveDelivery]]]) -> None:
        for delivery in admitted.result()[1] if admitted.exception() is None else ():
            match delivery:
                case ApprovalAnswer():
                    self._turns.host.choose(delivery)
                case ListOrSetOption():
                    self._turns.tune(delivery)
                case StopTurn():
                    self._turns.stop(delivery.prompt_id)
                case TopicChanged():
                    log.info("This workspace's home is now topic %d", delivery.thread_id)
                case StopFollower() if _is_this_process(delivery.birth):
                    log.info("Disconnected from the chat")
                    self.dismissed.set()


def _is_this_process(birth: BirthIdentity) -> bool:
    """The leader keeps no boot for a follower on another machine."""
    own = own_birth()
    return birth in (own, replace(own, boot=""))
