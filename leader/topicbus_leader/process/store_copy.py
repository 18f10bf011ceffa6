"""Moves a stopped leader's store between SQLite and PostgreSQL.

The rules:

1. There are never two stores that a leader would use. One commit on PostgreSQL decides which it is.
2. Around that commit the SQLite file is named `leader.db.moving`, and no leader of this home starts.
3. Whoever finds that file asks the database which way the commit went, and finishes or undoes the move.
4. The source is kept: a file under a new name, or a database that is marked as retired.
"""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from topicbus_leader.process import enrolment
from topicbus_leader.store import hosts, leader_state, lease, relocation
from topicbus_leader.store.schema import STORE_SCHEMA
from topicbus_protocol.handshake import public_key
from topicbus_shared.base.crash import crash_point
from topicbus_shared.base.errors import Rejected, StoreError
from topicbus_shared.base.files import Lock, scratch_folder, sync_directory
from topicbus_shared.base.free_space import require_room
from topicbus_shared.base.text import plural
from topicbus_shared.bus.keys import ensure_key, write_key
from topicbus_shared.bus.remote import require_local
from topicbus_shared.config.file import write_settings
from topicbus_shared.config.home import Home, make_private
from topicbus_shared.config.host_file import HostFile, find_store_url, with_known_password, write_host_file
from topicbus_shared.config.settings import Settings, load_store_setting, settings_to_keep, variable_name
from topicbus_shared.config.store_url import where_is
from topicbus_shared.db import sqlite
from topicbus_shared.db.copying import copy_rows
from topicbus_shared.db.postgres import engine, tables
from topicbus_shared.db.postgres.connection import PostgresConnection
from topicbus_shared.db.transaction import Tx

_CONNECT_S = 10.0
_SILENCE_S = 120.0  # How long either side waits for the other's next batch.


class StoreExport(NamedTuple):
    rows: int
    shared: Mapping[str, object]  # The bot's settings, which SQLite leaves to the config.
    curve_secret: bytes | None


def copy_store(home: Home, settings: Settings, target: str) -> Iterator[str]:
    """Moves the store to a URL, or to SQLite if `target` is empty. Yields what to tell the user."""
    require_local(home)
    make_private(home.state)
    lock = Lock(home.leader_lock)
    if not lock.try_acquire():
        raise Rejected(
            "A leader runs on this machine. Stop it, and `topicbus up` or the followers that would start "
            "another. Then run this again."
        )
    try:
        if home.moving_store.exists():
            yield "An earlier copy was interrupted."
            yield from _settle(home, settings)
        if target:
            yield from _to_postgres(home, settings, target)
        else:
            yield from _to_sqlite(home, settings)
        yield from _write_store_setting(home, target)
    except (OSError, sqlite3.Error) as error:
        raise sqlite.explain(home.store, error) from None
    finally:
        lock.release()


def export_store(url: str, path: Path, scope: str) -> StoreExport | None:
    """Writes a snapshot of a store that may be in use to a new SQLite file. Returns None if there is none."""
    with _connected(url) as db:
        if not tables.exists(db):
            return None
        tables.migrate(db, STORE_SCHEMA)
        db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        relocation.require_not_retired(db)
        return _export(db, path, scope)


def require_empty_database(url: str) -> None:
    with _connected(url) as db:
        if tables.exists(db):
            tables.migrate(db, STORE_SCHEMA)
            _require_no_leader(db, None)
            _require_no_data(db, None)


def _to_postgres(home: Home, settings: Settings, target: str) -> Iterator[str]:
    url, file = with_known_password(home, target), enrolment.ensure_host_file(home)
    if not home.store.exists():
        if not file.url:
            raise Rejected("This home has no store to copy. Set `store`, and its leader uses that database.")
        if where_is(file.url) != where_is(url):
            raise Rejected(f"The store is in {where_is(file.url)}. Run `topicbus store copy sqlite` first.")
        yield f"The store is in {where_is(url)}."
        return
    with _connected(url) as db:
        with contextlib.closing(sqlite.open_for_writing(home.store, STORE_SCHEMA, check=True)) as source:
            engine.begin(db, _SILENCE_S)
            tables.migrate_in_transaction(db, STORE_SCHEMA)
            _lock_if_stopped(db, file)
            _require_no_data(db, sqlite.store_id(source))
            last_epoch = leader_state.epoch(db)
            source.execute("BEGIN")
            rows = copy_rows(source, db, STORE_SCHEMA)
            source.execute("COMMIT")
            _empty_log(source)
        relocation.revive(db)
        relocation.clear_lease(db, last_epoch)
        relocation.claim_scope(db, file.scope, public_key(file.secret))
        hosts.curve_secret(Tx(db), ensure_key(home.curve_key))
        hosts.mark_stopped(db, hosts.enrol(Tx(db), enrolment.describe_host(file, settings)).public_key)
        write_host_file(home, replace(file, url=url))
        _rename(home.store, home.moving_store)
        _commit(db)
    yield f"Copied and checked {plural(rows, 'row')}. The store is now in {where_is(url)}."
    yield _retire_file(home)


def _to_sqlite(home: Home, settings: Settings) -> Iterator[str]:
    if home.store.exists():
        yield f"The store is in {home.store}."
        return
    if not (url := find_store_url(home)):
        raise Rejected("This home has no store to copy. Set `store` to the database that has it.")
    file = enrolment.ensure_host_file(home)
    with _connected(url) as db, scratch_folder(home.state) as folder:
        if not tables.exists(db):
            raise Rejected(f"There is no store in {db.where}. Check `store`.")
        engine.begin(db, _SILENCE_S)
        tables.migrate_in_transaction(db, STORE_SCHEMA)
        _lock_if_stopped(db, file)
        relocation.require_not_retired(db)
        # A home that has never enrolled would otherwise take the first host's workspaces for its own.
        own = hosts.find(db, public_key(file.secret)) or hosts.enrol(
            Tx(db), enrolment.describe_host(file, settings)
        )
        others = [host.name for host in hosts.every(db) if host.name != own.name]
        export = _export(db, folder / home.store.name, own.scope)
        notes = list(_keep_shared_settings(home, settings, export.shared))
        if export.curve_secret:
            write_key(home.curve_key, export.curve_secret)
        write_host_file(home, replace(file, url=url, scope=own.scope))
        relocation.retire(db, own.name, own.public_key)
        _rename(folder / home.store.name, home.moving_store)
        _commit(db)
    _adopt_file(home)
    yield f"Copied and checked {plural(export.rows, 'row')}. The store is now in {home.store}."
    yield f"No leader will use {where_is(url)} again. It keeps the old rows until you drop it."
    yield from notes
    if others:
        yield f"{', '.join(others)} must now join this machine: see docs/how-to/failover.md."


def _settle(home: Home, settings: Settings) -> Iterator[str]:
    """Finishes or undoes an interrupted move, in either direction."""
    with contextlib.closing(sqlite.open_existing(home.moving_store, STORE_SCHEMA, readonly=True)) as stored:
        store_id, epoch = sqlite.store_id(stored), leader_state.epoch(stored)
    file = enrolment.ensure_host_file(home)
    if not file.url:
        raise Rejected(
            f"{home.host_file} no longer names the database. If that has the store, delete "
            f"{home.moving_store}. If not, rename it {home.store.name}."
        )
    # The setting may have a newer password.
    url = settings.store if where_is(settings.store) == where_is(file.url) else file.url
    with _connected(with_known_password(home, url)) as db:
        engine.begin(db, _SILENCE_S)
        tables.migrate_in_transaction(db, STORE_SCHEMA)  # This waits for a commit that is under way.
        if sqlite.store_id(db) != store_id:
            is_old = False
        elif relocation.moved_to(db) is None:
            is_old = True
        else:  # Another host may have taken the store since.
            is_own = relocation.was_retired_by(db, public_key(file.secret))
            is_old = not is_own and epoch <= leader_state.epoch(db)
    if is_old:
        yield _retire_file(home)
    else:
        _adopt_file(home)


def _export(db: PostgresConnection, path: Path, scope: str) -> StoreExport:
    require_room(path.parent, 2 * relocation.size_in_bytes(db))  # The file, and its write-ahead log.
    with contextlib.closing(sqlite.open_for_writing(path, STORE_SCHEMA, check=False)) as copy:
        copy.execute("BEGIN")
        rows = copy_rows(db, copy, STORE_SCHEMA)
        relocation.leave_to_one_host(Tx(copy), scope)
        copy.execute("COMMIT")
        _empty_log(copy)
    return StoreExport(rows, hosts.shared_settings(hosts.every(db)), relocation.stored_curve_secret(db))


@contextlib.contextmanager
def _connected(url: str) -> Iterator[PostgresConnection]:
    """Closing the connection rolls back what was not committed."""
    import psycopg  # Only now, so that `db.postgres` has said how to install it.

    with contextlib.closing(PostgresConnection(url, _CONNECT_S)) as db:
        db.timeout_s = _SILENCE_S
        try:
            yield db
        except psycopg.Error as error:
            raise StoreError(
                f"Nothing was copied, since {db.where} said: {error.diag.message_primary}. "
                "topicbus needs a database of its own."
            ) from None


def _lock_if_stopped(db: PostgresConnection, own: HostFile) -> None:
    _require_no_leader(db, public_key(own.secret))  # First without the lock, which would stall a leader.
    relocation.keep_leaders_out(db)
    _require_no_leader(db, public_key(own.secret))


def _require_no_leader(db: PostgresConnection, own_key: bytes | None) -> None:
    """This home's own leader is known to be stopped, since the caller holds its lock."""
    record = lease.get(db)
    running = [
        host.name
        for host in hosts.every(db)
        if host.public_key != own_key
        and (host.is_running(record.now) or (record.is_held and record.holder == host.public_key))
    ]
    if running:
        raise Rejected(
            f"A leader of {db.where} runs on {', '.join(running)}. Stop it, then run this again. "
            f"One that was killed counts for {max(hosts.SILENT_S, record.lease_s):g} s more."
        )


def _require_no_data(db: PostgresConnection, store_id: str | None) -> None:
    """What this same store left behind when it went back to SQLite may be replaced."""
    if not (sqlite.store_id(db) == store_id if relocation.moved_to(db) else relocation.is_unused(db)):
        raise Rejected(f"There is a store with data in {db.where}, and it is kept. Name an empty database.")


def _empty_log(db: sqlite3.Connection) -> None:
    """Moves the write-ahead log into the file, so that the file alone can be renamed."""
    if db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
        raise Rejected("Another program is reading the store. Stop it, then run this again.")


def _commit(db: PostgresConnection) -> None:
    try:
        db.execute("COMMIT")
    except StoreError as error:
        raise StoreError(f"{error} Then run this again: no leader starts here until it has ended.") from None


def _rename(source: Path, target: Path) -> None:
    crash_point("file.rename", "before")
    for suffix in ("-wal", "-shm"):  # SQLite would replay another store's log into this one.
        Path(f"{target}{suffix}").unlink(missing_ok=True)
    source.rename(target)
    for suffix in ("-wal", "-shm"):
        Path(f"{source}{suffix}").unlink(missing_ok=True)
    sync_directory(target.parent)
    crash_point("file.rename", "after")


def _retire_file(home: Home) -> str:
    retired = home.store.with_name(time.strftime(f"{home.store.name}.retired-%Y%m%d-%H%M%S"))
    _rename(home.moving_store, retired)
    return f"The old file is {retired}. No leader will use it, and you may delete it."


def _adopt_file(home: Home) -> None:
    _rename(home.moving_store, home.store)
    write_host_file(home, replace(enrolment.ensure_host_file(home), url=""))


def _keep_shared_settings(home: Home, settings: Settings, shared: Mapping[str, object]) -> Iterator[str]:
    if not (values := settings_to_keep(settings.shared, shared)):
        return
    try:
        write_settings(home, values)
        yield f"Wrote the bot's {', '.join(values)} to {home.config_file}."
    except OSError as error:
        listed = "".join(f"\n  {key} = {value!r}" for key, value in values.items())
        yield f"Cannot write {home.config_file} ({error.strerror}). Set these yourself:{listed}"


def _write_store_setting(home: Home, target: str) -> Iterator[str]:
    variable = variable_name("store")
    if load_store_setting(home, os.environ if target else {}) != target:
        try:
            write_settings(home, {"store": target or None})
            yield f"{'Set `store` in' if target else 'Removed `store` from'} {home.config_file}."
        except OSError as error:
            yield f"Cannot write {home.config_file} ({error.strerror}). Change its `store` yourself."
    if os.environ.get(variable, "").strip() and load_store_setting(home, os.environ) != target:
        yield f"Unset {variable} wherever it is set: it names the old store."
