"""The hosts: the machines that share this store, any of which can lead. A SQLite store has none."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from topicbus_leader.store.rows import to_json
from topicbus_shared.base.errors import ConfigError
from topicbus_shared.db.sql import Row
from topicbus_shared.db.transaction import Reader, Tx

MAX_HOSTS = 16
SILENT_S = 10.0  # A host that has not been seen for this long is taken to be off.


class HostRecord(Struct, frozen=True):
    public_key: bytes
    name: str
    scope: str = ""  # The `machine` of its workspaces. It never changes, and the first host's is empty.
    since: float = 0.0  # By the database's clock, as the other times are.
    addresses: tuple[str, ...] = ()  # Where it listens while it leads.
    settings: Mapping[str, Any] = {}  # Those that it shares.
    pid: int = 0
    build: str = ""
    seen_at: float = 0.0
    clock_ahead_s: float = 0.0
    reached_telegram_at: float = 0.0  # It tries only while the leader cannot.


def every(db: Reader) -> list[HostRecord]:
    """Reads the hosts, the earliest first."""
    return [_decode(row) for row in db.execute("SELECT * FROM hosts ORDER BY since, name")]


def find(db: Reader, public_key: bytes) -> HostRecord | None:
    row = db.execute("SELECT * FROM hosts WHERE public_key = ?", (public_key,)).fetchone()
    return _decode(row) if row else None


def shared_settings(hosts: Iterable[HostRecord]) -> dict[str, Any]:
    """Merges the hosts' settings. The earliest host that sets a key decides it, whichever leads."""
    return {key: value for host in reversed(list(hosts)) for key, value in host.settings.items()}


def enrol(tx: Tx, own: HostRecord) -> HostRecord:
    """Adds or updates this host. A new key takes the place of a host of the same name that is off."""
    now = tx.db.execute("SELECT database_time()").fetchone()[0]
    tx.db.execute("LOCK TABLE hosts IN SHARE ROW EXCLUSIVE MODE")
    hosts = every(tx.db)
    by_key = next((host for host in hosts if host.public_key == own.public_key), None)
    by_name = next((host for host in hosts if host.name == own.name), None)
    is_joined = tx.db.execute("SELECT 1 FROM machines WHERE name = ?", (own.name,)).fetchone()
    if is_joined or (by_name and by_name != by_key and (by_key or now - by_name.seen_at < SILENT_S)):
        raise ConfigError(f"Another machine is named {own.name}. Give this one its own name with `machine`.")
    if known := by_key or by_name:
        scope, since = known.scope, known.since
        tx.db.execute("DELETE FROM hosts WHERE public_key = ?", (known.public_key,))
    elif len(hosts) >= MAX_HOSTS:
        raise ConfigError(f"A store takes {MAX_HOSTS} machines. Remove one: `topicbus machine revoke NAME`.")
    elif any(host.scope == own.name for host in hosts):
        raise ConfigError(f"Another machine was once named {own.name}. Choose another name with `machine`.")
    else:
        scope, since = own.name if hosts else own.scope, now
    host = msgspec.structs.replace(own, scope=scope, since=since, seen_at=now, clock_ahead_s=tx.now - now)
    row = msgspec.structs.asdict(host)
    tx.put("hosts", "public_key", **row | {key: to_json(row[key]) for key in ("addresses", "settings")})
    return host


def mark_seen(db: Reader, public_key: bytes, *, reached_telegram: bool = False) -> None:
    query = (
        "UPDATE hosts SET seen_at = database_time(), clock_ahead_s = ? - database_time(), "
        "reached_telegram_at = ? * database_time() WHERE public_key = ?"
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
