"""Opening a SQLite store: creating, checking and migrating it, and saying what is wrong with it."""

import contextlib
import logging
import secrets
import sqlite3
from pathlib import Path

from msgspec import Struct

from topicbus_shared.base.errors import StoreError
from topicbus_shared.base.free_space import has_room
from topicbus_shared.db.sql import Reader

log = logging.getLogger(__name__)

_MAX_IDLE_WAL_BYTES = 8 * 1024 * 1024  # A log that one large write has grown is cut back to this.

_WRITER_PRAGMAS = (
    "synchronous=FULL",
    "fullfsync=ON",
    "temp_store=MEMORY",  # A savepoint's journal serves only a rollback, so it need not be a file.
    f"journal_size_limit={_MAX_IDLE_WAL_BYTES}",
    # Some builds overwrite all that is deleted. Deleting a file would then need as much space as storing it.
    "secure_delete=FAST",
)
_MARK_ADDITION = (
    "CREATE TABLE IF NOT EXISTS additions (number INTEGER NOT NULL); INSERT INTO additions VALUES ({})"
)


class Addition(str):
    """A migration that older versions can ignore, such as a new table. It leaves the format's number alone.

    So during an upgrade, their processes can still read the store, and even lead with it.
    """


class Schema(Struct, frozen=True):
    """One kind of store: the id that marks its files, and the scripts that build its tables."""

    application_id: int
    migrations: tuple[str, ...]  # Script N takes a store from version N to N + 1. Never edit a released one.
    can_shrink: bool = False  # Its file is laid out so that `shrinking.py` can give unused pages back.
    by_rowid: tuple[str, ...] = ()  # Tables that are read in the order of `rowid`, which PostgreSQL lacks.


def connect(path: Path, *, readonly: bool) -> sqlite3.Connection:
    """Opens an existing store. It never creates one."""
    connection = sqlite3.connect(
        f"{path.as_uri()}?mode=rw", uri=True, timeout=30, isolation_level=None, check_same_thread=False
    )
    connection.row_factory = sqlite3.Row
    pragmas = ("query_only=ON",) if readonly else _WRITER_PRAGMAS
    try:
        for pragma in pragmas:
            connection.execute(f"PRAGMA {pragma}")
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def open_existing(path: Path, schema: Schema, *, readonly: bool, check: bool = False) -> sqlite3.Connection:
    """Opens a store, unless it is damaged, foreign or from a newer version. `check` reads every page."""
    connection = None
    try:
        # SQLite takes an empty file for a new database, but ours are never empty: see _create().
        if path.stat().st_size == 0:
            raise damaged(path, "the file is empty")
        connection = connect(path, readonly=readonly)
        if _pragma(connection, "application_id") != schema.application_id:
            raise damaged(path, "it is not this kind of topicbus store")
        if (version := version_of(connection)) > len(schema.migrations):
            raise StoreError(
                f"{path} was written by a newer topicbus (format {version}; this one reads up to "
                f"{len(schema.migrations)}). Upgrade topicbus. The file is unchanged."
            )
        if check and (result := _pragma(connection, "quick_check(1)")) != "ok":
            raise damaged(path, " ".join(str(result).split()))
    except (sqlite3.Error, OSError, StoreError) as error:
        if connection is not None:
            connection.close()
        raise explain(path, error) from None
    return connection


def open_for_writing(path: Path, schema: Schema, *, check: bool) -> sqlite3.Connection:
    """Opens a store at the current version, making it if there is none. The caller holds its lock."""
    try:
        if not path.exists():
            _create(path, schema)
        connection = open_existing(path, schema, readonly=False, check=check)
        try:
            _migrate(connection, schema)
            if schema.can_shrink and not _pragma(connection, "auto_vacuum"):
                _make_shrinkable(connection, path)
        except (sqlite3.Error, OSError):
            connection.close()  # Closing rolls the migration back.
            raise
    except (sqlite3.Error, OSError) as error:
        raise explain(path, error) from None
    return connection


def open_for_reading(path: Path, schema: Schema) -> sqlite3.Connection:
    """Opens a store at the current version, without changing the file.

    An older version may still be running on it, so a store that lacks a migration gets it as a copy.
    """
    stored = open_existing(path, schema, readonly=True)
    if _migrations_done(stored) >= len(schema.migrations):
        return stored
    copy = sqlite3.connect("", isolation_level=None)  # A temporary file, which closing deletes.
    copy.row_factory = sqlite3.Row
    try:
        stored.backup(copy)
        _migrate(copy, schema)
    except sqlite3.Error as error:
        copy.close()
        raise explain(path, error) from None
    finally:
        stored.close()
    return copy


def bytes_on_disk(path: Path) -> int:
    """Adds up the sizes of a store's file and its write-ahead log."""
    size = 0
    for file in (path, Path(f"{path}-wal")):
        with contextlib.suppress(OSError):
            size += file.stat().st_size
    return size


def version_of(connection: sqlite3.Connection) -> int:
    return int(str(_pragma(connection, "user_version")))


def store_id(connection: Reader) -> str:
    """Reads the random id that was made with the store. A different id means that it was replaced."""
    return str(connection.execute("SELECT id FROM store").fetchone()[0])


def renew_id(connection: Reader) -> None:
    """Gives the store a new id, so that peers treat it as a different store."""
    connection.execute("UPDATE store SET id = ?", (secrets.token_hex(8),))


def damaged(path: Path, cause: object) -> StoreError:
    """Builds the error for a store that cannot be read."""
    return StoreError(
        f"{path} is damaged ({cause}). It is kept as it is. Restore it from a backup, or move it and "
        "its -wal and -shm files away to start with an empty one."
    )


def explain(path: Path, error: Exception) -> StoreError:
    """Turns a SQLite or OS error into one that tells the user what to do."""
    if isinstance(error, StoreError):
        return error
    if primary_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return damaged(path, error)
    return StoreError(f"Cannot use {path}: {error}. Check the disk's free space and the file's permissions.")


def primary_code(error: BaseException) -> int:
    """Extracts SQLite's primary result code. Returns 0 for an error that is not SQLite's."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _create(path: Path, schema: Schema) -> None:
    """Builds the store under another name, so that a crash never leaves half of one."""
    temporary = path.with_name(f"{path.name}.new")
    # A WAL file that outlived its store would be replayed into the new one.
    for stem in (path, temporary):
        for suffix in ("-wal", "-shm", "-journal"):
            Path(f"{stem}{suffix}").unlink(missing_ok=True)
    temporary.unlink(missing_ok=True)
    temporary.touch(mode=0o600)
    connection = connect(temporary, readonly=False)
    try:
        # Nothing reads this file after a crash, so only the last step syncs it, and not each migration.
        connection.executescript("PRAGMA synchronous=OFF; PRAGMA journal_mode=MEMORY")
        if schema.can_shrink:
            connection.execute("PRAGMA auto_vacuum=INCREMENTAL")
        connection.executescript(
            f"BEGIN; PRAGMA application_id={schema.application_id}; CREATE TABLE store (id TEXT NOT NULL);"
            f"INSERT INTO store VALUES ('{secrets.token_hex(8)}'); COMMIT"
        )
        _migrate(connection, schema)
        connection.executescript("PRAGMA synchronous=FULL; PRAGMA journal_mode=WAL")
    finally:
        connection.close()
    temporary.replace(path)


def _make_shrinkable(connection: sqlite3.Connection, path: Path) -> None:
    """Rewrites a store from before `can_shrink`, in one transaction. Older versions can still use it.

    The store works without this, so if there is no room for it, it is left for the next start.
    """
    pages, unused, page_size = (
        int(str(_pragma(connection, name))) for name in ("page_count", "freelist_count", "page_size")
    )
    if not has_room(path.parent, 2 * (pages - unused) * page_size):  # For a temporary copy, and the log.
        log.warning("%s cannot shrink until it has been rewritten, for which its disk has no room", path)
        return
    try:
        connection.executescript("PRAGMA temp_store=FILE; PRAGMA auto_vacuum=INCREMENTAL; VACUUM")
        connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
    except sqlite3.OperationalError as error:
        log.warning("%s cannot shrink until it has been rewritten, which failed: %s", path, error)
    connection.execute("PRAGMA temp_store=MEMORY")


def _migrate(connection: sqlite3.Connection, schema: Schema) -> None:
    done = _migrations_done(connection)
    for number, script in enumerate(schema.migrations[done:], done + 1):
        mark = _MARK_ADDITION if isinstance(script, Addition) else "PRAGMA user_version={}"
        connection.executescript(f"BEGIN IMMEDIATE; {script}; {mark.format(number)}; COMMIT")


def _migrations_done(connection: sqlite3.Connection) -> int:
    has_additions = connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'additions'").fetchone()
    last_addition = (
        connection.execute("SELECT max(number) FROM additions").fetchone()[0] if has_additions else 0
    )
    return max(version_of(connection), int(last_addition))


def _pragma(connection: sqlite3.Connection, name: str) -> object:
    return connection.execute(f"PRAGMA {name}").fetchone()[0]
