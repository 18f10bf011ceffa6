"""What the code that owns a table is given: a reader, or a write in progress."""

import contextlib
import functools
import sqlite3
import time
from collections.abc import Hashable, Iterator, Sequence

from topicbus_shared.base.errors import StoreLost
from topicbus_shared.db import sqlite
from topicbus_shared.db.sql import Reader as Reader

DISK_TROUBLE = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_BUSY)
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_READONLY)


class Tx:
    """One write in progress. It owns its timestamp, and the signals and notes to publish once it commits."""

    def __init__(self, db: Reader) -> None:
        self.db = db
        self.now = time.time()
        self.wakes: set[Hashable] = set()
        self.notes: list[object] = []

    def wake(self, signal: Hashable) -> None:
        """Sets `Database.signal(signal)` once this write is on disk."""
        self.wakes.add(signal)

    def note(self, note: object) -> None:
        """Passes `note` to `Database.observe` once this write is on disk. No rule may depend on a note."""
        self.notes.append(note)

    def insert(self, query: str, rows: Sequence[Sequence[object]]) -> None:
        """Inserts up to some hundreds of rows, whose values replace the `{}` in `query`.

        One statement is quicker than `executemany`.
        """
        if rows:
            placeholders = ",".join([f"({','.join('?' * len(rows[0]))})"] * len(rows))
            self.db.execute(query.format(placeholders), [value for row in rows for value in row])

    def put(self, table: str, key: str, **row: object) -> None:
        """Inserts a row, or changes the one that has the same values in the columns of `key`."""
        self.db.execute(_upsert(table, key, tuple(row)), tuple(row.values()))

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Runs the block in a savepoint, so that only its own changes are undone if it raises."""
        self.db.execute("SAVEPOINT attempt")
        notes_before = len(self.notes)
        try:
            yield
            self.db.execute("RELEASE attempt")  # On PostgreSQL, a statement's error may come only now.
        except Exception as error:
            del self.notes[notes_before:]
            # After a store fault SQLite may have rolled everything back, and then the savepoint is gone.
            if not is_store_fault(error):
                self.db.execute("ROLLBACK TO attempt")
                self.db.execute("RELEASE attempt")
            raise


@functools.cache
def _upsert(table: str, key: str, columns: tuple[str, ...]) -> str:
    changes = ", ".join(
        f"{column} = excluded.{column}" for column in columns if column not in key.split(", ")
    )
    return (
        f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))}) "
        f"ON CONFLICT ({key}) DO UPDATE SET {changes}"
    )


def is_store_fault(error: BaseException) -> bool:
    """Checks whether the disk, the file or the database is at fault, and not what was being written."""
    return isinstance(error, StoreLost) or sqlite.primary_code(error) in DISK_TROUBLE + _DAMAGE
