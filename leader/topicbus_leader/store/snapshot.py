"""Reading the store from outside the leader's process."""

import contextlib
import sqlite3
from collections.abc import Iterator

from topicbus_leader.store.schema import STORE_SCHEMA
from topicbus_shared.config.home import Home
from topicbus_shared.db import sqlite
from topicbus_shared.db.transaction import Reader


@contextlib.contextmanager
def read_snapshot(home: Home) -> Iterator[Reader | None]:
    """Opens one consistent view of the store, which holds up no writer. It is None if there is no store."""
    if not home.store.exists():
        yield None
        return
    with contextlib.closing(sqlite.open_for_reading(home.store, STORE_SCHEMA)) as db:
        try:
            db.execute("BEGIN")
            yield db
        except sqlite3.Error as error:
            raise sqlite.explain(home.store, error) from None


def release(db: Reader) -> None:
    """Lets go of the snapshot. The next read takes a new one.

    While a snapshot is held, the store's log can only grow. So none is held while output waits for a pager.
    """
    db.execute("COMMIT")
    db.execute("BEGIN")
