"""The sending end of the report stream. A report stays in the journal until the leader acknowledges it."""

from collections.abc import Iterable

from topicbus_protocol import codec
from topicbus_protocol.items import Report
from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.journal import signals


def add(tx: Tx, report: Report) -> None:
    tx.db.execute("UPDATE journal SET report_head = report_head + 1")
    tx.db.execute("INSERT INTO reports SELECT report_head, ? FROM journal", (codec.encode(report),))
    tx.wake(signals.REPORTS)


def after(db: Reader, seq: int, limit: int) -> Iterable[tuple[int, bytes]]:
    """Reads the encoded reports that follow number `seq`, each with its own number."""
    return db.execute("SELECT seq, body FROM reports WHERE seq > ? ORDER BY seq LIMIT ?", (seq, limit))


def drop_through(tx: Tx, through: int) -> None:
    """Deletes the reports that the leader has acknowledged."""
    tx.db.execute("DELETE FROM reports WHERE seq <= ?", (through,))
    tx.db.execute("UPDATE journal SET report_acked = max(report_acked, ?)", (through,))
