"""Gives a store's unused space back to the disk. Left alone, a SQLite file stays as large as it ever was."""

import asyncio
import contextlib
import logging
import sqlite3
from pathlib import Path

from topicbus_shared.db import sqlite
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader, Tx

log = logging.getLogger(__name__)

_SLACK_BYTES = 4 * 1024 * 1024  # Less unused space than this is left for new rows.
_USUAL_WAL_BYTES = 6 * 1024 * 1024  # SQLite starts the log again by itself at about 4 MiB.
_PAGES_PER_WRITE = 256


async def shrink(db: Database) -> None:
    """Cuts the store and its write-ahead log down, in short writes so that no prompt waits for long."""
    if has_unused := _reclaimable_bytes(db.read) > _SLACK_BYTES:
        while await db.write("store.prune", _release_some_pages):
            pass
    # The sizes also show a checkpoint that a reader got in the way of, and a log that one write has grown.
    if has_unused or sqlite.bytes_on_disk(db.path) - _content_bytes(db.read) > _USUAL_WAL_BYTES:
        await asyncio.to_thread(_checkpoint, db.path)


def _reclaimable_bytes(db: Reader) -> int:
    query = (
        "SELECT freelist_count * page_size * (auto_vacuum > 0) "
        "FROM pragma_freelist_count, pragma_page_size, pragma_auto_vacuum"
    )
    return int(db.execute(query).fetchall()[0][0])


def _release_some_pages(tx: Tx) -> bool:
    """Returns whether more pages are unused."""
    for _ in range(_PAGES_PER_WRITE):
        # One page at a time: some versions of Python run only this statement's first step.
        tx.db.execute("PRAGMA incremental_vacuum(1)").fetchall()
    return _reclaimable_bytes(tx.db) > 0


def _content_bytes(db: Reader) -> int:
    return int(
        db.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchall()[0][0]
    )


def _checkpoint(path: Path) -> None:
    """Moves the log into the store, which is what shortens its file, and then empties the log."""
    try:
        with contextlib.closing(sqlite.connect(path, readonly=False)) as db:
            db.execute("PRAGMA wal_checkpoint(PASSIVE)")  # It does the copying, and blocks no writer.
            db.execute("PRAGMA busy_timeout=0")  # Waiting for a reader would hold up every write.
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    except sqlite3.Error as error:
        log.debug("Could not cut the write-ahead log of %s: %s", path, error)
