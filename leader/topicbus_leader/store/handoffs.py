"""Handoffs (table `moves`). One is pending until its source has given up its prompts."""

from msgspec import Struct

from topicbus_leader.store import signals
from topicbus_leader.store.rows import from_row
from topicbus_shared.db.transaction import Reader, Tx

_PENDING = "result IS NULL"


class HandoffRecord(Struct, frozen=True):
    id: str
    source_id: str
    target_id: str
    moved: int  # How many prompts have gone to the target.
    kept: int  # How many could not be moved.
    result: str | None  # The reply to whoever asked, once it has finished.
    at: float

    @property
    def is_pending(self) -> bool:
        return self.result is None


def get(db: Reader, handoff_id: str) -> HandoffRecord | None:
    row = db.execute("SELECT * FROM moves WHERE id = ?", (handoff_id,)).fetchone()
    return from_row(row, HandoffRecord) if row else None


def require(db: Reader, handoff_id: str) -> HandoffRecord:
    handoff = get(db, handoff_id)
    assert handoff is not None
    return handoff


def pending(db: Reader) -> list[HandoffRecord]:
    rows = db.execute(f"SELECT * FROM moves WHERE {_PENDING} ORDER BY rowid")
    return [from_row(row, HandoffRecord) for row in rows]


def add(tx: Tx, handoff_id: str, source_id: str, target_id: str) -> HandoffRecord:
    query = "INSERT INTO moves (id, source_id, target_id, at) VALUES (?, ?, ?, ?)"
    tx.db.execute(query, (handoff_id, source_id, target_id, tx.now))
    return require(tx.db, handoff_id)


def count_moved(tx: Tx, handoff_id: str, count: int) -> None:
    tx.db.execute("UPDATE moves SET moved = moved + ? WHERE id = ?", (count, handoff_id))


def finish(tx: Tx, handoff_id: str, kept: int, result: str) -> None:
    tx.db.execute("UPDATE moves SET kept = ?, result = ? WHERE id = ?", (kept, result, handoff_id))
    tx.wake(signals.HANDOFF_FINISHED)


def prune(tx: Tx, before: float) -> None:
    tx.db.execute(f"DELETE FROM moves WHERE NOT {_PENDING} AND at < ?", (before,))
