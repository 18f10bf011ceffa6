"""Git actions that were delivered and are not finished yet. One that a crash cut short is run again."""

import msgspec

from topicbus_protocol import codec
from topicbus_protocol.items import GitAction, Report
from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.journal import reports, signals


def add(tx: Tx, seq: int, action: GitAction) -> None:
    tx.db.execute("INSERT OR REPLACE INTO errands VALUES (?, ?)", (seq, codec.encode(action)))
    tx.wake(signals.GIT_ACTIONS)


def next_due(db: Reader) -> tuple[int, GitAction] | None:
    """Reads the oldest action, with its delivery's number."""
    row = db.execute("SELECT seq, body FROM errands ORDER BY seq LIMIT 1").fetchone()
    return (row[0], msgspec.msgpack.decode(row[1], type=GitAction)) if row else None


def finish(tx: Tx, seq: int, result: Report) -> None:
    tx.db.execute("DELETE FROM errands WHERE seq = ?", (seq,))
    reports.add(tx, result)


def drop_through(tx: Tx, seq: int) -> None:
    tx.db.execute("DELETE FROM errands WHERE seq <= ?", (seq,))
