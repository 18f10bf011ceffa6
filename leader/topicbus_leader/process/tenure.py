"""One epoch on a shared store: its holder renews the lease, and stops leading before that runs out."""

import asyncio
import functools
import logging
import threading
from collections.abc import Mapping

from topicbus_leader.model.lease_rules import choose_successor
from topicbus_leader.process.election_link import ElectionLink
from topicbus_leader.store import hosts, lease
from topicbus_leader.store.hosts import HostRecord
from topicbus_leader.telegram import reach
from topicbus_leader.telegram.client import FinishedCall
from topicbus_leader.telegram.results import CallNotSent, CallUnknown
from topicbus_shared.base.clock import steady_s
from topicbus_shared.base.crash import crash_point
from topicbus_shared.base.errors import StoreLost
from topicbus_shared.base.waiting import race, wait_for_event
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.database import Database
from topicbus_shared.db.postgres.engine import PostgresEngine
from topicbus_shared.db.transaction import Reader

log = logging.getLogger(__name__)

_SAFE_SHARE = 0.8  # Of the lease. The rest lets a last call arrive, and covers clocks that run unevenly.
_RENEWALS = 5  # In each lease.
_CHECK_S = 0.05
_PROBE_EVERY_S = 0.5
_FAILED_PROBES = 2  # In a row, before the standbys are asked to try.


class Tenure:
    """Owns the local deadline, and the reason why the epoch ended."""

    def __init__(
        self,
        link: ElectionLink,
        own: bytes,
        epoch: int,
        lease_s: float,
        asked_at: float,
        shared: Mapping[str, object],
    ) -> None:
        self.epoch = epoch
        self.lost: StoreLost | None = None
        self.successor: bytes | None = None  # The host that the lease is to be handed to.
        self.should_end = asyncio.Event()  # For a handover, or new settings. Calls in flight may finish.
        self._link = link
        self._renewal_error: StoreLost | None = None
        self._own = own
        self._lease_s = lease_s
        self._shared = shared
        self._deadline = asked_at + lease_s * _SAFE_SHARE
        self._engine: PostgresEngine | None = None
        self._is_lost = asyncio.Event()
        self._poll_has_failed = asyncio.Event()
        self._failed_probes = 0
        self._is_over = threading.Event()
        self._loop_ran_at = asked_at
        self._hosts: list[HostRecord] | None = None  # As of the last renewal, until they are considered.

    def may_call(self) -> bool:
        """Checks that no other leader can have begun. The clock counts a suspend too."""
        return self.lost is None and steady_s() < self._deadline

    def observe(self, call: FinishedCall) -> None:
        if call.method in ("getMe", "getUpdates") and isinstance(call.result, CallNotSent | CallUnknown):
            self._poll_has_failed.set()

    async def open(self) -> Database:
        loop = asyncio.get_running_loop()

        def on_lost(error: StoreLost) -> None:
            self.lost = self.lost or error
            loop.call_soon_threadsafe(self._is_lost.set)

        self._engine = await asyncio.to_thread(PostgresEngine, self._link.url, self._lease_s, on_lost)
        db = Database(self._engine)
        db.guard = functools.partial(lease.lock, epoch=self.epoch)
        return db

    async def keep(self, settings: Settings) -> None:
        """Renews the lease until the store is lost or the deadline passes. Then it raises `StoreLost`."""
        try:
            await race(
                asyncio.to_thread(self._keep_renewing), self._watch(), self._probe_after_failures(settings)
            )
        finally:
            self._is_over.set()

    async def _probe_after_failures(self, settings: Settings) -> None:
        """Tries what the standbys will try. If only polls failed, the lease would go round and round."""
        while True:
            await self._poll_has_failed.wait()
            while isinstance(await reach.probe(settings), CallNotSent | CallUnknown):
                self._failed_probes += 1
                await asyncio.sleep(_PROBE_EVERY_S)
            self._failed_probes = 0
            self._poll_has_failed.clear()

    async def _watch(self) -> None:
        while self.may_call():
            self._loop_ran_at = steady_s()
            every, self._hosts = self._hosts, None
            if every is not None and not self.should_end.is_set():
                self._consider_ending(every)
            await wait_for_event(self._is_lost, _CHECK_S)
        self.lost = self.lost or self._renewal_error or StoreLost("The lease was not renewed in time.")
        if self._engine is not None:
            self._engine.writer.interrupt()
            self._engine.reader.interrupt()
        raise self.lost

    def _keep_renewing(self) -> None:
        """Runs in a thread, since a backlog on a slow database makes each turn of the event loop long."""
        while not self._is_over.is_set():
            if steady_s() - self._loop_ran_at < self._lease_s:  # A leader that hangs must lose the lease.
                try:
                    self._link.run(self._renew)
                except StoreLost as error:  # Unlike a write, a renewal is safe to try again.
                    self._renewal_error = error
            self._is_over.wait(min(1.0, self._lease_s / _RENEWALS))

    def _renew(self, db: Reader) -> None:
        asked_at = steady_s()
        crash_point("lease.renew", "before")
        is_held = lease.renew(db, self.epoch, lacks_telegram=self._lacks_telegram)
        crash_point("lease.renew", "after")
        if not is_held:
            self.lost = self.lost or StoreLost(lease.TAKEN_OVER)
            return
        self._deadline, self._renewal_error = asked_at + self._lease_s * _SAFE_SHARE, None
        hosts.mark_seen(db, self._own)
        self._hosts = hosts.every(db)

    @property
    def _lacks_telegram(self) -> bool:
        return self._failed_probes >= _FAILED_PROBES

    def _consider_ending(self, every: list[HostRecord]) -> None:
        by_key = {host.public_key: host for host in every}
        if (own := by_key.get(self._own)) is None:
            self.should_end.set()  # The candidate then says that this machine was removed.
            return
        offers = {key: host.reached_telegram_at for key, host in by_key.items()}
        if self._lacks_telegram and (successor := choose_successor(offers, own.seen_at)):
            log.warning("Handing over to %s, which can reach Telegram", by_key[successor].name)
            self.successor = successor
            self.should_end.set()
        elif hosts.shared_settings(every) != self._shared:
            log.info("A machine has changed the bot's settings")
            self.should_end.set()
