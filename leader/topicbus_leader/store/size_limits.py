"""Bounds on the rows that nothing else ever deletes. They go by count and size, and need no clock."""

import logging

from topicbus_leader.store import outbox, parked
from topicbus_leader.store.outbox import SendMessage
from topicbus_leader.store.parked import ParkedKind
from topicbus_shared.db.transaction import Reader, Tx

log = logging.getLogger(__name__)

MAX_PARKED = {
    ParkedKind.PROMPT: 200_000,  # Two full queues, since a whole queue can be parked at once.
    ParkedKind.MESSAGE: 1000,
    ParkedKind.UPDATE: 1000,
    ParkedKind.REPORT: 1000,
}
MAX_PARKED_FILE_BYTES = 1_000_000_000
MAX_EVENTS_WITHOUT_TURN = 100_000  # Of projects and workspaces. A turn's events go with the turn.

_ROWS_PER_TRIM = 500


def trim_some(tx: Tx) -> bool:
    """Deletes a few of the oldest rows that are over a bound. Returns whether there may be more."""
    if surplus := _surplus_parked(tx.db):
        for parked_id in surplus:
            if item := parked.pop(tx, parked_id):
                log.warning("Dropped parked %s %d, since too much is parked", item.kind, item.id)
                if item.kind is ParkedKind.MESSAGE:
                    outbox.delete_upload(tx, outbox.decode(item.body))
        return True
    old = "SELECT seq FROM events WHERE turn_id IS NULL ORDER BY seq DESC LIMIT ? OFFSET ?"
    query = f"DELETE FROM events WHERE seq IN ({old})"
    return tx.db.execute(query, (_ROWS_PER_TRIM, MAX_EVENTS_WITHOUT_TURN)).rowcount > 0


def _surplus_parked(db: Reader) -> list[int]:
    query = "SELECT id FROM parked WHERE kind = ? ORDER BY id DESC LIMIT ? OFFSET ?"
    for kind, limit in MAX_PARKED.items():
        if rows := db.execute(query, (kind, _ROWS_PER_TRIM, limit)).fetchall():
            return [parked_id for (parked_id,) in rows]
    total = 0
    query = "SELECT id, body FROM parked WHERE kind = ? ORDER BY id DESC"
    for parked_id, body in db.execute(query, (ParkedKind.MESSAGE,)).fetchall():
        if isinstance(message := outbox.decode(body), SendMessage) and message.upload is not None:
            total += outbox.upload_size(db, message.upload)
            if total > MAX_PARKED_FILE_BYTES:
                return [parked_id]
    return []
