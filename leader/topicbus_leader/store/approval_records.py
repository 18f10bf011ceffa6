"""The approvals (table `requests`). A row is the only record that one is open, and it names its turn."""

import msgspec

from topicbus_leader.model.state import ApprovalRecord, ApprovalState
from topicbus_leader.store import outbox, signals
from topicbus_leader.store.rows import to_json
from topicbus_protocol.items import Option
from topicbus_shared.db.transaction import Reader, Tx

# The stored value that marks an expired approval. It is part of the store's format, and is never shown.
_EXPIRED_MARK = "⌛ No longer needed: the turn has ended."


def get(db: Reader, approval_id: str) -> ApprovalRecord | None:
    return next(iter(_select(db, "id = ?", approval_id)), None)


def all_open(db: Reader) -> list[ApprovalRecord]:
    return _select(db, "verdict IS NULL ORDER BY +rowid")  # The plus keeps SQLite on the index of open ones.


def open_in(db: Reader, workspace_id: str) -> list[ApprovalRecord]:
    """Reads a workspace's open approvals, oldest first."""
    return _select(db, "verdict IS NULL AND workspace_id = ? ORDER BY rowid", workspace_id)


def save(tx: Tx, approval: ApprovalRecord) -> None:
    """Writes an approval that the model has opened or closed."""
    verdicts = {ApprovalState.OPEN: None, ApprovalState.EXPIRED: _EXPIRED_MARK}
    options = to_json((approval.follower_request_id, approval.options))
    verdict = verdicts.get(approval.state, approval.verdict)
    tx.db.execute(
        "INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?, ?, ?) "
        "ON CONFLICT (id) DO UPDATE SET verdict = excluded.verdict",
        (
            approval.id,
            approval.workspace_id,
            approval.turn_id,
            options,
            verdict,
            tx.now,
            b"",
            approval.takes_text,
        ),
    )
    tx.wake(signals.workspace(approval.workspace_id))


def save_message(tx: Tx, approval_id: str, message: outbox.SendMessage) -> None:
    """Keeps the message with the approval's buttons, which an older leader shows again in a new topic."""
    tx.db.execute("UPDATE requests SET message = ? WHERE id = ?", (outbox.encode(message), approval_id))


def delete_all(tx: Tx, workspace_id: str) -> None:
    tx.db.execute("DELETE FROM requests WHERE workspace_id = ?", (workspace_id,))
    tx.wake(signals.workspace(workspace_id))


def prune(tx: Tx, before: float) -> None:
    tx.db.execute("DELETE FROM requests WHERE verdict IS NOT NULL AND at < ?", (before,))


def _select(db: Reader, where: str, *values: object) -> list[ApprovalRecord]:
    query = f"SELECT id, workspace_id, turn_id, options, takes_text, verdict FROM requests WHERE {where}"
    states = {None: ApprovalState.OPEN, _EXPIRED_MARK: ApprovalState.EXPIRED}
    approvals = []
    for approval_id, workspace_id, turn_id, stored_options, takes_text, verdict in db.execute(query, values):
        request_id, options = msgspec.json.decode(stored_options, type=tuple[str, tuple[Option, ...]])
        state = states.get(verdict, ApprovalState.ANSWERED)
        answer = verdict if state is ApprovalState.ANSWERED else ""
        approvals.append(
            ApprovalRecord(
                approval_id, workspace_id, turn_id, request_id, options, bool(takes_text), state, answer
            )
        )
    return approvals
