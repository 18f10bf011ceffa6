"""Copies every row of a store into another, on either engine, and checks the copy.

Both stores must be at the schema's version, and in a transaction. Only one batch of rows is in memory.
"""

import contextlib
import hashlib
import sqlite3
from collections.abc import Iterator
from typing import Any, NamedTuple

from topicbus_shared.base.errors import StoreError
from topicbus_shared.db.sql import Reader
from topicbus_shared.db.sqlite import Schema

_BATCH_ROWS = 100


class _CopiedTable(NamedTuple):
    name: str
    columns: dict[str, str]  # Each with its type.
    numbered: str | None  # The column for which the engine makes up numbers.
    never_reuses: bool  # SQLite keeps a counter for it, and does not go by the highest row.

    @property
    def listed(self) -> str:
        return ", ".join(f'"{column}"' for column in self.columns)


def copy_rows(source: Reader, target: Reader, schema: Schema) -> int:
    """Replaces the target's id, rows and counters with the source's. Returns the number of rows."""
    _require_no_later_tables(source, schema)
    total = 0
    for table in _tables(schema):
        target.execute(f"DELETE FROM {table.name}")
        insert = f"INSERT INTO {table.name} ({table.listed}) VALUES ({', '.join('?' * len(table.columns))})"
        checksum = 0
        for rows in _batches(source, table):
            target.executemany(insert, rows)
            target.execute("SELECT 1")  # PostgreSQL's connection holds inserts back until a read.
            checksum += sum(map(_checksum, rows))
            total += len(rows)
        if checksum != sum(_checksum(row) for rows in _batches(target, table) for row in rows):
            raise StoreError(f"The copy of the table `{table.name}` differs from it, so it was not kept.")
        if table.numbered:
            _set_counter(target, table, _counter(source, table))
    return total


def _require_no_later_tables(source: Reader, schema: Schema) -> None:
    """A later version may have added tables that this one can lead without, but would not copy."""
    is_sqlite = isinstance(source, sqlite3.Connection)
    query = "SELECT max(number) FROM additions" if is_sqlite else "SELECT scripts FROM store_format"
    if source.execute(query).fetchone()[0] > len(schema.migrations):
        raise StoreError("A newer topicbus has used this store, so a copy would lack data. Upgrade topicbus.")


def _tables(schema: Schema) -> list[_CopiedTable]:
    """Takes the names from the schema's own scripts, so that no store can put a name into SQL."""
    tables = [_CopiedTable("store", {"id": "TEXT"}, None, never_reuses=False)]
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.executescript(";".join(schema.migrations))
        query = "SELECT name, sql FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        for name, sql in db.execute(query).fetchall():
            columns = dict(db.execute("SELECT name, type FROM pragma_table_info(?)", (name,)))
            numbered = next((column for column in columns if f"{column} INTEGER PRIMARY KEY" in sql), None)
            if name in schema.by_rowid:
                columns["rowid"], numbered = "INTEGER", "rowid"
            tables.append(_CopiedTable(name, columns, numbered, "AUTOINCREMENT" in sql))
    return tables


def _batches(db: Reader, table: _CopiedTable) -> Iterator[list[tuple[Any, ...]]]:
    query, size = f"SELECT {table.listed} FROM {table.name}", 1 if table.name == "blobs" else _BATCH_ROWS
    if isinstance(db, sqlite3.Connection):
        cursor = db.execute(query)
        while rows := cursor.fetchmany(size):
            yield [tuple(map(_as_declared, row, table.columns.values())) for row in rows]
        return
    db.execute(f"DECLARE copied NO SCROLL CURSOR FOR {query}")
    while rows := db.execute(f"FETCH {size} FROM copied").fetchall():
        yield [tuple(row) for row in rows]
    db.execute("CLOSE copied")


def _as_declared(value: object, column_type: str) -> object:
    """SQLite lets a column hold text in place of bytes, and the reverse. PostgreSQL does not."""
    if column_type == "BLOB" and isinstance(value, str):
        return value.encode()
    return value.decode() if column_type == "TEXT" and isinstance(value, bytes) else value


def _checksum(row: tuple[Any, ...]) -> int:
    """The sum of these does not depend on the rows' order, which differs between engines."""
    digest = hashlib.sha256()
    for value in row:
        data = value if isinstance(value, bytes) else repr(value).encode()
        digest.update(f"{type(value).__name__} {len(data)} ".encode())
        digest.update(data)
    return int.from_bytes(digest.digest(), "big")


def _counter(db: Reader, table: _CopiedTable) -> int:
    """Reads the last number that the table gave out. Its row may be gone, and a button may still name it."""
    highest = db.execute(f"SELECT max({table.numbered}) FROM {table.name}").fetchone()[0]
    if not isinstance(db, sqlite3.Connection):
        query = "SELECT pg_sequence_last_value(CAST(pg_get_serial_sequence(?, ?) AS regclass))"
        last = db.execute(query, (table.name, table.numbered)).fetchone()[0]
    else:
        last = db.execute("SELECT max(seq) FROM sqlite_sequence WHERE name = ?", (table.name,)).fetchone()[0]
    return int(max(highest or 0, last or 0, 0))


def _set_counter(db: Reader, table: _CopiedTable, last: int) -> None:
    if not isinstance(db, sqlite3.Connection):
        query = "SELECT setval(pg_get_serial_sequence(?, ?), ?, ? > 0)"
        db.execute(query, (table.name, table.numbered, max(last, 1), last))
    elif table.never_reuses:
        db.execute("DELETE FROM sqlite_sequence WHERE name = ?", (table.name,))
        db.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", (table.name, last))
