"""The hosts: the machines that share this store, any of which can lead. A SQLite store has none.

The `machine` of a workspace, a project or a supervisor is a *scope*: a joined machine's name, or the name
that a host had when it enrolled. The first host's is empty, whichever host leads. So compare scopes, and show
the user what `name_of` gives. A removed host keeps its row, since its scope still owns its workspaces.
"""

import time
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from topicbus_leader.store import signals
from topicbus_leader.store.rows import to_json
from topicbus_shared.base.errors import ConfigError
from topicbus_shared.db.sql import Row
from topicbus_shared.db.transaction import Reader, Tx

MAX_HOSTS = 16
SILENT_S = 10.0  # A host that has not been seen for this long is taken to be off.

# It is NULL on SQLite, and while nobody has the lease.
LEADER_SCOPE_SQL = "(SELECT scope FROM hosts JOIN lease ON public_key = holder)"


class HostRecord(Struct, frozen=True):
    public_key: bytes
    name: str
    scope: str = ""  # The `machine` of its workspaces. It never changes, and the first host's is empty.
    since: float = 0.0  # By the database's clock, as the other times are.
    addresses: tuple[str, ...] = ()  # Where it listens while it leads.
    settings: Mapping[str, Any] = {}  # Those that it shares.
    pid: int = 0
    build: str = ""
    seen_at: float = 0.0  # 0 once it has been removed.
    clock_ahead_s: float = 0.0
    reached_telegram_at: float = 0.0  # It tries only while the leader cannot.

    @property
    def is_removed(self) -> bool:
        return not self.seen_at

    def is_running(self, database_now: float) -> bool:
        return self.pid != 0 and database_now - self.seen_at < SILENT_S


def every(db: Reader) -> list[HostRecord]:
    """Reads the hosts, the earliest first."""
    return [host for host in including_removed(db) if not host.is_removed]


def including_removed(db: Reader) -> list[HostRecord]:
    return [_decode(row) for row in db.execute("SELECT * FROM hosts ORDER BY since, name")]


def leader_scope(db: Reader) -> str:
    return db.execute(f"SELECT {LEADER_SCOPE_SQL}").fetchone()[0] or ""


def is_host(db: Reader, scope: str) -> bool:
    """Checks that a scope is that of a machine which can lead, and so is trusted as the leader's own is."""
    return not scope or any(host.scope == scope for host in including_removed(db))


def names(db: Reader) -> dict[str, str]:
    """Gives each host's name by its scope. An only host needs no name."""
    known = including_removed(db)
    return {host.scope: host.name if len(known) > 1 else "" for host in known}


def name_of(db: Reader, scope: str) -> str:
    """Finds what to call a machine. It is empty for the only one that can lead."""
    return names(db).get(scope, scope)


def on_machine(db: Reader, scope: str) -> str:
    """Words where something is, as " on NAME", unless that goes without saying."""
    return f" on {name}" if (name := name_of(db, scope)) else ""


def scope_of(db: Reader, name: str) -> str:
    """Finds the scope of the machine that the user has named."""
    return next((host.scope for host in including_removed(db) if host.name == name), name)


def addresses(db: Reader) -> tuple[str, ...]:
    """Lists where a leader may be found, for a joined machine. It is empty unless several hosts can lead."""
    known = every(db)
    return tuple(address for host in known for address in host.addresses) if len(known) > 1 else ()


def find(db: Reader, public_key: bytes) -> HostRecord | None:
    row = db.execute("SELECT * FROM hosts WHERE public_key = ? AND seen_at != 0", (public_key,)).fetchone()
    return _decode(row) if row else None


def shared_settings(hosts: Iterable[HostRecord]) -> dict[str, Any]:
    """Merges the hosts' settings. The earliest host that sets a key decides it, whichever leads."""
    return {key: value for host in reversed(list(hosts)) for key, value in host.settings.items()}


def enrol(tx: Tx, own: HostRecord) -> HostRecord:
    """Adds or updates this host. A new key takes the place of a host of the same name that is off."""
    now = tx.db.execute("SELECT database_time()").fetchone()[0]
    tx.db.execute("LOCK TABLE hosts IN SHARE ROW EXCLUSIVE MODE")
    hosts = including_removed(tx.db)
    by_key = next((host for host in hosts if host.public_key == own.public_key), None)
    by_name = next((host for host in hosts if host.name == own.name), None)
    is_joined = tx.db.execute("SELECT 1 FROM machines WHERE name = ?", (own.name,)).fetchone()
    if is_joined or (by_name and by_name != by_key and (by_key or now - by_name.seen_at < SILENT_S)):
        raise ConfigError(f"Another machine is named {own.name}. Give this one its own name with `machine`.")
    known = by_key or by_name
    others = [host for host in hosts if host != known]
    if sum(not host.is_removed for host in others) >= MAX_HOSTS:
        raise ConfigError(f"A store takes {MAX_HOSTS} machines. Remove one: `topicbus machine revoke NAME`.")
    if any(host.scope == own.name for host in others):
        raise ConfigError(f"Another machine was once named {own.name}. Choose another name with `machine`.")
    if known:
        scope, since = known.scope, now if known.is_removed else known.since
        tx.db.execute("DELETE FROM hosts WHERE public_key = ?", (known.public_key,))
    else:
        scope, since = own.name if hosts else own.scope, now
    host = msgspec.structs.replace(own, scope=scope, since=since, seen_at=now, clock_ahead_s=tx.now - now)
    row = msgspec.structs.asdict(host)
    tx.put("hosts", "public_key", **row | {key: to_json(row[key]) for key in ("addresses", "settings")})
    return host


def remove(tx: Tx, public_key: bytes) -> None:
    query = "UPDATE hosts SET seen_at = 0, pid = 0, addresses = '[]', settings = '{}' WHERE public_key = ?"
    tx.db.execute(query, (public_key,))
    tx.wake(signals.HOST_REMOVED)


def mark_seen(db: Reader, public_key: bytes, *, reached_telegram: bool = False) -> None:
    query = (
        "UPDATE hosts SET seen_at = database_time(), clock_ahead_s = ? - database_time(), "
        "reached_telegram_at = ? * database_time() WHERE public_key = ? AND seen_at != 0"
    )
    db.execute(query, (time.time(), reached_telegram, public_key))


def mark_stopped(db: Reader, public_key: bytes) -> None:
    db.execute("UPDATE hosts SET pid = 0, reached_telegram_at = 0 WHERE public_key = ?", (public_key,))


def curve_secret(tx: Tx, proposed: bytes) -> bytes:
    """Gives the key with which every host listens, so that a joined machine trusts whichever leads."""
    tx.db.execute("UPDATE leader SET curve_secret = ? WHERE curve_secret IS NULL", (proposed,))
    return bytes(tx.db.execute("SELECT curve_secret FROM leader").fetchone()[0])


def _decode(row: Row) -> HostRecord:
    fields = dict(row)
    return msgspec.convert(
        fields | {key: msgspec.json.decode(fields[key]) for key in ("addresses", "settings")}, HostRecord
    )
