"""The verdict of each workspace's last check."""

from typing import NamedTuple

from topicbus_leader.store import signals
from topicbus_protocol.items import CheckEnded
from topicbus_shared.db.transaction import Reader, Tx


class LastCheck(NamedTuple):
    at: float
    passed: bool
    summary: str


def record(tx: Tx, workspace_id: str, check: CheckEnded) -> None:
    values = (workspace_id, tx.now, check.passed, check.summary)
    tx.db.execute("INSERT OR REPLACE INTO last_checks VALUES (?, ?, ?, ?)", values)
    tx.wake(signals.RECORDS)
    tx.wake(signals.workspace(workspace_id))


def get(db: Reader, workspace_id: str) -> LastCheck | None:
    query = "SELECT at, passed, summary FROM last_checks WHERE workspace_id = ?"
    row = db.execute(query, (workspace_id,)).fetchone()
    return LastCheck(row[0], bool(row[1]), row[2]) if row else None
