"""The verdict of each workspace's last check."""

from typing import NamedTuple

from topicbus_leader.store import signals
from topicbus_protocol.items import CheckEnded, CheckState
from topicbus_shared.db.transaction import Reader, Tx


class LastCheck(NamedTuple):
    at: float
    passed: bool
    summary: str
    is_current: bool = True  # No change to the files has been seen since.


def record(tx: Tx, workspace_id: str, check: CheckEnded) -> None:
    if check.state == CheckState.CURRENT:
        row = {"at": tx.now, "passed": check.passed, "summary": check.summary, "is_current": True}
        tx.put("last_checks", "workspace_id", workspace_id=workspace_id, **row)
    elif check.state == CheckState.OUTDATED:
        tx.db.execute("UPDATE last_checks SET is_current = 0 WHERE workspace_id = ?", (workspace_id,))
    tx.wake(signals.RECORDS)
    tx.wake(signals.workspace(workspace_id))


def get(db: Reader, workspace_id: str) -> LastCheck | None:
    query = "SELECT at, passed, summary, is_current FROM last_checks WHERE workspace_id = ?"
    row = db.execute(query, (workspace_id,)).fetchone()
    return LastCheck(row[0], bool(row[1]), row[2], bool(row[3])) if row else None


def is_failing(db: Reader, workspace_id: str) -> bool:
    check = get(db, workspace_id)
    return check is not None and check.is_current and not check.passed


def remove(tx: Tx, workspace_id: str) -> None:
    tx.db.execute("DELETE FROM last_checks WHERE workspace_id = ?", (workspace_id,))
