"""Reading the store from outside the leader's process."""

import contextlib
import sqlite3
from collections.abc import Iterator

from topicbus_leader.store import relocation
from topicbus_leader.store.schema import STORE_SCHEMA
from topicbus_shared.config.home import Home
from topicbus_shared.config.host_file import find_store_url
from topicbus_shared.db import sqlite
from topicbus_shared.db.transaction import Reader

_TIMEOUT_S = 10.0


@contextlib.contextmanager
def read_snapshot(home: Home) -> Iterator[Reader | None]:
    """Opens one consistent view of the store, which holds up no writer. It is None if there is no store."""
    if url := find_store_url(home):
        with read_shared_snapshot(url) as shared:
            yield shared
    elif not home.store.exists():
        yield None
    else:
        with contextlib.closing(sqlite.open_for_reading(home.store, STORE_SCHEMA)) as db:
            try:
                _begin(db)
                yield db
            except sqlite3.Error as error:
                raise sqlite.explain(home.store, error) from None


@contextlib.contextmanager
def read_shared_snapshot(url: str) -> Iterator[Reader | None]:
    """Does the same for the store at a URL."""
    from topicbus_shared.db.postgres import tables
    from topicbus_shared.db.postgres.connection import PostgresConnection

    with contextlib.closing(PostgresConnection(url, _TIMEOUT_S)) as db:
        if not tables.exists(db):
            yield None
            return
        tables.migrate(db, STORE_SCHEMA)
        relocation.require_not_retired(db)
        _begin(db)
        yield db


def release(db: Reader) -> None:
    """Lets go of the snapshot. The next read takes a new one.

    While a snapshot is held, the store can only grow. So none is held while output waits for a pager.
    """
    db.execute("COMMIT")
    _begin(db)


def _begin(db: Reader) -> None:
    is_sqlite = isinstance(db, sqlite3.Connection)
    db.execute("BEGIN" if is_sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
