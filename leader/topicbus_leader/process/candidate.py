"""Election among hosts: deciding which machine leads a shared store.

The rules:

1. A host's candidate is the process that holds its home's leader lock (`election.py`).
2. Whoever holds the lease leads. Taking it begins an epoch, and every write locks and checks that
   epoch. So an old leader commits nothing after a takeover.
3. Telegram cannot be fenced. So a leader stops calling it before its lease runs out (`tenure.py`), and
   another waits the lease out (`model/lease_rules.py`).
4. Nobody waits for a lease that was given up, or whose holder is this process or a dead one of this home.
5. While the leader's own getMe fails, each standby tries. The leader hands the lease to one whose works.
"""

import asyncio
import contextlib
import logging

from topicbus_leader.model.lease_rules import LeaseWatch
from topicbus_leader.model.problems import Job, Problems, describe_lost_store
from topicbus_leader.process import enrolment
from topicbus_leader.process.election_link import ElectionLink
from topicbus_leader.process.tenure import Tenure
from topicbus_leader.store import hosts, lease
from topicbus_leader.store.hosts import HostRecord
from topicbus_leader.store.lease import LeaseRecord
from topicbus_leader.telegram import reach
from topicbus_leader.telegram.results import CallOk, CallRefused
from topicbus_shared.base.clock import steady_s
from topicbus_shared.base.crash import crash_point
from topicbus_shared.base.errors import StoreLost
from topicbus_shared.base.waiting import background_tasks
from topicbus_shared.bus.remote import Route
from topicbus_shared.config.home import Home
from topicbus_shared.config.settings import Settings, with_shared
from topicbus_shared.db.postgres import engine
from topicbus_shared.db.postgres.connection import PostgresConnection
from topicbus_shared.process.birth import Liveness, liveness, own_birth

log = logging.getLogger(__name__)

_LOOK_S = 0.2
_SEEN_EVERY_S = 1.0
_STORE = Job("the store")


class HostCandidate:
    """Owns this host's part in the election, and what it last knew of the hosts and the lease."""

    def __init__(self, home: Home, settings: Settings, url: str) -> None:
        self.problems = Problems()
        self.hosts: list[HostRecord] = []
        self.lease: LeaseRecord | None = None
        self._home = home
        self._settings = settings
        self._link = ElectionLink(url)
        self._enrolled: enrolment.Enrolled | None = None
        self._watch = LeaseWatch()
        self._seen_at = 0.0
        self._reaches_telegram = False

    @property
    def settings(self) -> Settings:
        return with_shared(self._settings, hosts.shared_settings(self.hosts))

    def route_to_others(self) -> Route | None:
        """Gives every address at which another host might lead. It outlasts a loss of the database."""
        if (own := self._enrolled) is None:
            return None
        others = [each for host in self.hosts if host.public_key != own.public_key for each in host.addresses]
        return Route(others[0], own.leader_key, own.secret, tuple(others[1:])) if others else None

    async def win(self) -> Tenure:
        """Waits until this process holds the lease."""
        self.lease = None  # What was seen before the last epoch is out of date.
        async with background_tasks(self._try_telegram()):
            while True:
                try:
                    if tenure := await self._link.use(self._look):
                        self.problems.clear(_STORE)
                        return tenure
                except StoreLost as error:
                    self.problems.report(_STORE, describe_lost_store(error))
                else:
                    self.problems.clear(_STORE)
                await asyncio.sleep(_LOOK_S)

    async def release(self, tenure: Tenure) -> None:
        """Lets the next leader begin at once. If the database is out of reach, the lease runs out instead."""
        with contextlib.suppress(StoreLost):
            await self._link.use(lambda db: lease.release(db, tenure.epoch, tenure.successor))

    async def close(self) -> None:
        """Leaves the election. A claim that was under way as the process was told to stop is given up."""

        def leave(db: PostgresConnection, own: bytes) -> None:
            if (record := lease.get(db)).holder == own and record.process == own_birth():
                lease.release(db, record.epoch, None)
            hosts.mark_stopped(db, own)

        if await self._link.has_worked() and (own := self._enrolled):
            with contextlib.suppress(StoreLost):
                await self._link.use(lambda db: leave(db, own.public_key))
        self._link.close()

    def _look(self, db: PostgresConnection) -> Tenure | None:
        """Reads the lease, and takes it if that is allowed."""
        if self._enrolled is None:
            self._enrolled = enrolment.enrol(db, self._home, self._settings, self._link.url)
        own = self._enrolled.public_key
        if steady_s() - self._seen_at >= _SEEN_EVERY_S:
            hosts.mark_seen(db, own, reached_telegram=self._reaches_telegram)
            self._seen_at = steady_s()
        self.hosts, self.lease = hosts.every(db), (record := lease.get(db))
        enrolment.require_still_enrolled(db, self._enrolled, self.hosts)
        if not self._may_claim(record, own):
            return None
        asked_at, lease_s = steady_s(), self._settings.lease
        engine.begin(db, lease_s)
        is_claimed = lease.claim(db, record, own, own_birth(), lease_s)
        crash_point("lease.claim", "before")
        db.execute("COMMIT" if is_claimed else "ROLLBACK")
        crash_point("lease.claim", "after")
        if not is_claimed:
            return None
        shared = hosts.shared_settings(self.hosts)
        return Tenure(self._link, own, record.epoch + 1, lease_s, asked_at, shared)

    def _may_claim(self, record: LeaseRecord, own: bytes) -> bool:
        version, left_s = (record.epoch, record.lease_ends), record.lease_ends - record.now
        if self._watch.has_run_out(version, left_s, record.lease_s, steady_s()) or record.holder is None:
            return True
        process = record.process
        is_free = process is None or process == own_birth() or liveness(process) is Liveness.DEAD
        return record.holder == own and is_free

    async def _try_telegram(self) -> None:
        while True:
            self._reaches_telegram = False
            while self.lease and self.lease.lacks_telegram:
                result = await reach.probe(self.settings)
                self._reaches_telegram = isinstance(result, CallOk)
                self._seen_at = 0.0  # So that the next look tells the leader.
                flood_wait_s = result.retry_after_s if isinstance(result, CallRefused) else 0
                await asyncio.sleep(max(_SEEN_EVERY_S, flood_wait_s))
            await asyncio.sleep(_LOOK_S)
