"""What a store needs as it changes engines (table `retired`). `process/store_copy.py` has the rules."""

from topicbus_leader.store import hosts
from topicbus_shared.base.errors import StoreError
from topicbus_shared.db.transaction import Reader, Tx

# A leader fills other tables merely by starting.
_USED_TABLES = ("events", "workspaces", "projects", "machines", "parked", "held", "schedules")


def is_unused(db: Reader) -> bool:
    return not any(db.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchone() for table in _USED_TABLES)


def keep_leaders_out(db: Reader) -> None:
    """Until the transaction ends, no host enrols, takes the lease or writes."""
    db.execute("SELECT 1 FROM lease FOR UPDATE")
    db.execute("SELECT 1 FROM leader FOR UPDATE")
    db.execute("LOCK TABLE hosts IN SHARE ROW EXCLUSIVE MODE")


def leave_to_one_host(tx: Tx, scope: str) -> None:
    """Makes a copy on SQLite that of the host with this scope.

    A store without hosts belongs to the empty scope. For any other, the lease names this host's row, and the
    first host's row keeps that one's workspaces apart. Further hosts' names are freed, so they can join.
    """
    clear_lease(tx.db)
    tx.db.execute("DELETE FROM hosts WHERE ? = '' OR scope NOT IN ('', ?)", (scope, scope))
    for host in hosts.every(tx.db):
        hosts.remove(tx, host.public_key)
    tx.db.execute("UPDATE lease SET holder = (SELECT public_key FROM hosts WHERE scope = ?)", (scope,))


def claim_scope(db: Reader, scope: str, public_key: bytes) -> None:
    """Lets this home enrol with the scope that it had on SQLite, though a restore gave it a new key."""
    db.execute("UPDATE hosts SET public_key = ? WHERE scope = ?", (public_key, scope))


def clear_lease(db: Reader, last_epoch: int = 0) -> None:
    """Drops the lease and the hosts' key. The new epoch fences a leader that was only out of reach."""
    db.execute("UPDATE leader SET epoch = ? WHERE epoch < ?", (last_epoch, last_epoch))
    db.execute("UPDATE leader SET epoch = epoch + 1, curve_secret = NULL")
    db.execute(
        "UPDATE lease SET claimed_in = 0, holder = NULL, birth = NULL, lease_s = 0, lease_ends = 0, "
        "lacks_telegram = 0"
    )


def stored_curve_secret(db: Reader) -> bytes | None:
    secret: bytes | None = db.execute("SELECT curve_secret FROM leader").fetchone()[0]
    return secret


def retire(db: Reader, machine: str, public_key: bytes) -> None:
    """Marks a store on PostgreSQL as moved to that machine's SQLite."""
    clear_lease(db)
    db.execute("DELETE FROM hosts")
    db.execute("CREATE TABLE retired (machine TEXT NOT NULL, public_key BYTEA NOT NULL)")
    db.execute("INSERT INTO retired VALUES (?, ?)", (machine, public_key))


def revive(db: Reader) -> None:
    db.execute("DROP TABLE IF EXISTS retired")


def moved_to(db: Reader) -> str | None:
    """Names the machine that a retired store was moved to."""
    if not db.execute("SELECT 1 WHERE to_regclass('retired') IS NOT NULL").fetchone():
        return None
    return str(db.execute("SELECT machine FROM retired").fetchone()[0])


def was_retired_by(db: Reader, public_key: bytes) -> bool:
    return bool(db.execute("SELECT 1 FROM retired WHERE public_key = ?", (public_key,)).fetchone())


def require_not_retired(db: Reader) -> None:
    if machine := moved_to(db):
        raise StoreError(
            f"This database's store was moved to SQLite on {machine}. Remove `store`, delete this home's "
            f"host.json, and join {machine} with `topicbus invite`: see docs/how-to/failover.md."
        )


def size_in_bytes(db: Reader) -> int:
    query = "SELECT sum(pg_table_size(relid)) FROM pg_stat_user_tables WHERE schemaname = current_schema()"
    return int(db.execute(query).fetchone()[0])


def server_settings(db: Reader) -> dict[str, str]:
    """Reads those of PostgreSQL's settings that decide whether the store is safe there."""
    query = (
        "SELECT name, setting FROM pg_settings WHERE name IN ('server_version', 'server_encoding', 'fsync', "
        "'full_page_writes', 'synchronous_commit', 'synchronous_standby_names', 'transaction_read_only')"
    )
    return dict(db.execute(query).fetchall())


def server_time(db: Reader) -> float:
    query = "SELECT CAST(extract(epoch FROM clock_timestamp()) AS DOUBLE PRECISION)"
    return float(db.execute(query).fetchone()[0])
