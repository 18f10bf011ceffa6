"""One epoch on a shared store: its holder renews the lease, and stops leading before that runs out."""

import asyncio
import functools
import logging
from collections.abc import Mapping

from topicbus_leader.store import hosts, lease
from topicbus_leader.store.hosts import HostRecord
from topicbus_leader.telegram.client import FinishedCall
from topicbus_leader.telegram.results import CallNotSent, CallUnknown
from topicbus_shared.base.clock import steady_s
from topicbus_shared.base.errors import StoreLost
from topicbus_shared.base.waiting import race, wait_for_event
from topicbus_shared.db.database import Database
from topicbus_shared.db.postgres.engine import PostgresEngine
from topicbus_shared.db.transaction import Tx

log = logging.getLogger(__name__)

_SAFE_SHARE = 0.8  # Of the lease. The rest lets a last call arrive, and covers clocks that run unevenly.
_RENEWALS = 5  # In each lease.
_CHECK_S = 0.05
_TELEGRAM_PATIENCE_S = 3.0
_OFFER_S = 3.0  # A standby's word that it reaches Telegram holds this long.


class Tenure:
    """Owns the local deadline, and the reason why the epoch ended."""

    def __init__(
        self, url: str, own: bytes, epoch: int, lease_s: float, asked_at: float, shared: Mapping[str, object]
    ) -> None:
        self.epoch = epoch
        self.lost: StoreLost | None = None
        self.successor: bytes | None = None  # The host that the lease is to be handed to.
        self.should_end = asyncio.Event()  # For a handover, or new settings. Calls in flight may finish.
        self._url = url
        self._own = own
        self._lease_s = lease_s
        self._shared = shared
        self._deadline = asked_at + lease_s * _SAFE_SHARE
        self._engine: PostgresEngine | None = None
        self._is_lost = asyncio.Event()
        self._polls_fail_since: float | None = None

    def may_call(self) -> bool:
        """Checks that no other leader can have begun. The clock counts a suspend too."""
        return self.lost is None and steady_s() < self._deadline

    def observe(self, call: FinishedCall) -> None:
        if call.method in ("getMe", "getUpdates"):
            has_failed = isinstance(call.result, CallNotSent | CallUnknown)
            since = self._polls_fail_since or steady_s() - call.took_s
            self._polls_fail_since = since if has_failed else None

    async def open(self) -> Database:
        loop = asyncio.get_running_loop()

        def on_lost(error: StoreLost) -> None:
            self.lost = self.lost or error
            loop.call_soon_threadsafe(self._is_lost.set)

        self._engine = await asyncio.to_thread(PostgresEngine, self._url, self._lease_s, on_lost)
        db = Database(self._engine)
        db.guard = functools.partial(lease.lock, epoch=self.epoch)
        return db

    async def keep(self, db: Database) -> None:
        """Renews the lease until the store is lost or the deadline passes. Then it raises `StoreLost`."""
        await race(self._keep_renewing(db), self._wait_until_lost())

    async def _wait_until_lost(self) -> None:
        while self.may_call():
            await wait_for_event(self._is_lost, _CHECK_S)
        self.lost = self.lost or StoreLost("The lease was not renewed in time.")
        if self._engine is not None:
            self._engine.writer.interrupt()
            self._engine.reader.interrupt()
        raise self.lost

    async def _keep_renewing(self, db: Database) -> None:
        while True:
            asked_at = steady_s()
            lacks_telegram = asked_at - (self._polls_fail_since or asked_at) > _TELEGRAM_PATIENCE_S
            every = await db.write("lease.renew", functools.partial(self._renew, lacks=lacks_telegram))
            self._deadline = asked_at + self._lease_s * _SAFE_SHARE
            if not self.should_end.is_set():
                self._consider_ending(every, lacks_telegram=lacks_telegram)
            await asyncio.sleep(min(1.0, self._lease_s / _RENEWALS))

    def _renew(self, tx: Tx, *, lacks: bool) -> list[HostRecord]:
        lease.renew(tx.db, lacks_telegram=lacks)
        hosts.mark_seen(tx.db, self._own)
        return hosts.every(tx.db)

    def _consider_ending(self, every: list[HostRecord], *, lacks_telegram: bool) -> None:
        now = max((host.seen_at for host in every), default=0.0)
        able = [host for host in every if now - host.reached_telegram_at < _OFFER_S]
        if lacks_telegram and able:
            log.warning("Handing over to %s, which can reach Telegram", able[0].name)
            self.successor = able[0].public_key
            self.should_end.set()
        elif hosts.shared_settings(every) != self._shared:
            log.info("A machine has changed the bot's settings")
            self.should_end.set()
