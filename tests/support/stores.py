"""Empty stores for tests that run in process, on the engine that `pytest --store` names."""

import contextlib
import functools
import os
import re
import sqlite3
import tempfile
from pathlib import Path

from topicbus_leader.store.schema import STORE_SCHEMA
from topicbus_shared.db import sqlite

SERVER_VARIABLE = "TEST_POSTGRES"  # The server's URL. It is set only under `--store=postgres`.

_MAKE_STRICT = """
PRAGMA writable_schema = ON;
UPDATE sqlite_master SET sql = sql || iif(sql LIKE '%WITHOUT ROWID', ', STRICT', ' STRICT')
WHERE type = 'table' AND name NOT LIKE 'sqlite%';
"""


def empty_store(schema):
    """A journal is always on SQLite."""
    if schema is STORE_SCHEMA and SERVER_VARIABLE in os.environ:
        from tests.support import postgres

        return postgres.lend_store()
    _empty_file(schema).backup(db := sqlite3.connect(":memory:", isolation_level=None))
    db.row_factory = sqlite3.Row
    sqlite.renew_id(db)
    return db


def dump(db):
    """Every row of a leader's store."""
    tables = re.findall(r"CREATE TABLE (\w+)", "".join(STORE_SCHEMA.migrations))
    return {
        table: sorted(repr(tuple(row)) for row in db.execute(f"SELECT * FROM {table}")) for table in tables
    }


@contextlib.contextmanager
def undone(db):
    """Undoes what the block changes."""
    db.execute("SAVEPOINT undone")
    try:
        yield
        db.execute("SELECT 1")  # On PostgreSQL, this brings out the errors of the statements that wait.
    finally:
        db.execute("ROLLBACK TO undone")
        db.execute("RELEASE undone")


@functools.cache
def _empty_file(schema):
    with tempfile.TemporaryDirectory() as folder:
        on_disk = sqlite.open_for_writing(Path(folder) / "empty.db", schema, check=False)
        on_disk.backup(copy := sqlite3.connect(":memory:"))
        on_disk.close()
    if schema is STORE_SCHEMA:  # PostgreSQL would silently round a float, or turn bytes into text.
        copy.executescript(_MAKE_STRICT)
    return copy
