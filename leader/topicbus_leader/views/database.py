"""What `doctor` and `init` learn from a shared store's database. Nothing here makes a store."""

import contextlib
import time
from typing import NamedTuple

from msgspec.structs import replace

from topicbus_leader.store import hosts, pairing_state, relocation
from topicbus_leader.store.hosts import HostRecord
from topicbus_leader.store.schema import STORE_SCHEMA
from topicbus_leader.views.leadership import MAX_CLOCK_DIFFERENCE_S
from topicbus_shared.config.settings import Settings, with_shared
from topicbus_shared.db.postgres import tables
from topicbus_shared.db.postgres.connection import PostgresConnection

_TIMEOUT_S = 10.0


class DatabaseFacts(NamedTuple):
    server: dict[str, str]  # PostgreSQL's settings.
    clock_ahead_s: float  # Of this machine.
    has_store: bool
    hosts: list[HostRecord]
    running: set[str]  # The names of the hosts whose leader or standby runs.
    paired: tuple[int, int | None] | None  # The owner and chat that pairing left in the store.

    @property
    def is_clock_right(self) -> bool:
        return abs(self.clock_ahead_s) <= MAX_CLOCK_DIFFERENCE_S

    def apply_to(self, settings: Settings) -> Settings:
        """Gives the settings with which this machine would lead."""
        settings = with_shared(settings, hosts.shared_settings(self.hosts))
        if settings.owner or self.paired is None:
            return settings
        return replace(settings, owner=self.paired[0], chat=settings.chat or self.paired[1])


def read_database_facts(url: str) -> DatabaseFacts:
    with contextlib.closing(PostgresConnection(url, _TIMEOUT_S)) as db:
        server, asked_at, now = relocation.server_settings(db), time.time(), relocation.server_time(db)
        ahead_s = (asked_at + time.time()) / 2 - now
        if not tables.exists(db):
            return DatabaseFacts(server, ahead_s, False, [], set(), None)
        tables.migrate(db, STORE_SCHEMA)
        relocation.require_not_retired(db)
        every, owner = hosts.every(db), pairing_state.owner(db)
    running = {host.name for host in every if host.is_running(now)}
    paired = (owner.user_id, owner.chat_id) if owner else None
    return DatabaseFacts(server, ahead_s, True, every, running, paired)
