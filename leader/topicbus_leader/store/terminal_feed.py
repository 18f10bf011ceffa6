"""What attached terminals are shown beside events (tables `terminals` and `feed`).

The rules:

1. The outbox adds each row, in the commit that queues the message. So a terminal misses none in a failover.
2. A terminal's own lane goes only here. A workspace's lane is copied here while a terminal is attached to it.
3. A row names the newest event of its time, so that a terminal shows both in the order that they happened.
4. A row shares its file with the outbox. Whichever is done with the file last deletes it.
5. Nobody acknowledges a row. It goes after `KEPT_S`, or when newer ones need its room.
"""

from typing import NamedTuple

from topicbus_leader.store import event_log, signals
from topicbus_shared.db.transaction import Reader, Tx

KEPT_S = 3600.0  # Also how long a terminal counts as attached after it was last seen.
MAX_ROWS = 2000
MAX_FILE_BYTES = 200_000_000


class FeedRow(NamedTuple):
    id: int
    after_event: int
    body: bytes  # As in the outbox.


def mark_attached(tx: Tx, workspace_id: str) -> None:
    query = "INSERT INTO terminals VALUES (?, ?) ON CONFLICT (workspace_id) DO UPDATE SET at = excluded.at"
    tx.db.execute(query, (workspace_id, tx.now))


def is_attached(db: Reader, workspace_id: str) -> bool:
    query = "SELECT 1 FROM terminals WHERE workspace_id = ?"
    return db.execute(query, (workspace_id,)).fetchone() is not None


def add(tx: Tx, lane: str, body: bytes, blob_id: int | None, *, owns_blob: bool) -> None:
    if blob_id is not None:  # A parked message that is tried again takes its file back.
        tx.db.execute("UPDATE feed SET blob_id = NULL, owns_blob = 0 WHERE blob_id = ?", (blob_id,))
    tx.db.execute(
        "INSERT INTO feed (lane, at, after_event, body, blob_id, owns_blob) VALUES (?, ?, ?, ?, ?, ?)",
        (lane, tx.now, event_log.last_seq(tx.db), body, blob_id, int(owns_blob)),
    )
    _delete(tx, "id <= ?", last_id(tx.db) - MAX_ROWS)
    if blob_id is not None:
        _release_surplus_files(tx)
    tx.wake(signals.RECORDS)  # Event streams wait for this one.


def take_over_blob(tx: Tx, blob_id: int) -> bool:
    """Keeps a file that the outbox is done with, if a row has it. Returns whether one has."""
    return tx.db.execute("UPDATE feed SET owns_blob = 1 WHERE blob_id = ?", (blob_id,)).rowcount > 0


def after(db: Reader, lanes: tuple[str, str], row_id: int, limit: int) -> list[FeedRow]:
    query = "SELECT id, after_event, body FROM feed WHERE id > ? AND lane IN (?, ?) ORDER BY id LIMIT ?"
    return [FeedRow(*row) for row in db.execute(query, (row_id, *lanes, limit))]


def last_id(db: Reader) -> int:
    return int(db.execute("SELECT coalesce(max(id), 0) FROM feed").fetchone()[0])


def last_id_in(db: Reader, lane: str) -> int:
    return int(db.execute("SELECT coalesce(max(id), 0) FROM feed WHERE lane = ?", (lane,)).fetchone()[0])


def prune(tx: Tx, now: float) -> None:
    tx.db.execute("DELETE FROM terminals WHERE at < ?", (now - KEPT_S,))
    _delete(tx, "at < ?", now - KEPT_S)


def _delete(tx: Tx, where: str, value: float) -> None:
    owned = f"SELECT blob_id FROM feed WHERE owns_blob = 1 AND {where}"
    tx.db.execute(f"DELETE FROM blobs WHERE id IN ({owned})", (value,))
    tx.db.execute(f"DELETE FROM feed WHERE {where}", (value,))


def _release_surplus_files(tx: Tx) -> None:
    """Lets go of the oldest files that are over the bound. Their rows stay, to say that there was a file."""
    query = (
        "SELECT feed.id, blob_id, owns_blob, length(data) FROM feed JOIN blobs ON blobs.id = blob_id "
        "ORDER BY feed.id DESC"
    )
    total = 0
    for row_id, blob_id, owns_blob, size in tx.db.execute(query).fetchall():
        if (total := total + size) > MAX_FILE_BYTES:
            tx.db.execute("UPDATE feed SET blob_id = NULL, owns_blob = 0 WHERE id = ?", (row_id,))
            if owns_blob:
                tx.db.execute("DELETE FROM blobs WHERE id = ?", (blob_id,))
