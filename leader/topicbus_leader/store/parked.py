"""Work that was set aside for the operator, so that it neither blocks anything nor is lost."""

import logging
from collections.abc import Iterator
from enum import StrEnum

from msgspec import Struct

from topicbus_leader.model.notes import Note, NoteKind
from topicbus_leader.store.rows import from_row
from topicbus_shared.base.text import clip, encodable
from topicbus_shared.db.transaction import Reader, Tx

log = logging.getLogger(__name__)


class ParkedKind(StrEnum):
    UPDATE = "update"  # The body is the update's JSON.
    PROMPT = "prompt"  # The body is the turn's id.
    MESSAGE = "message"  # The body is the outbox row's.
    REPORT = "report"  # The body is the report's MessagePack.


class ParkedItem(Struct, frozen=True):
    id: int
    at: float
    kind: ParkedKind
    workspace_id: str | None
    reason: str
    text: str  # What the operator is shown.
    body: bytes  # What a retry needs.


def park(
    tx: Tx,
    kind: ParkedKind,
    workspace_id: str | None,
    reason: str,
    text: str,
    body: bytes,
    turn_id: str | None = None,
) -> None:
    reason = clip(encodable(reason), 300)
    row = tx.db.execute(
        "INSERT INTO parked (at, kind, workspace_id, reason, text, body) VALUES (?, ?, ?, ?, ?, ?)",
        (tx.now, kind, workspace_id, reason, text, body),
    )
    turn_id = body.decode() if kind is ParkedKind.PROMPT else turn_id
    tx.note(Note(NoteKind.PARKED, kind, f"number {row.lastrowid}", reason, turn_id, workspace_id))
    log.warning("Parked %s %s: %s. See `topicbus parked`.", kind, row.lastrowid, reason)


def every(db: Reader) -> Iterator[ParkedItem]:
    """Reads them one at a time, since each holds a whole prompt or message."""
    return (from_row(row, ParkedItem) for row in db.execute("SELECT * FROM parked ORDER BY id"))


def count(db: Reader) -> int:
    return int(db.execute("SELECT count(*) FROM parked").fetchone()[0])


def pop(tx: Tx, parked_id: int) -> ParkedItem | None:
    row = tx.db.execute("SELECT * FROM parked WHERE id = ?", (parked_id,)).fetchone()
    tx.db.execute("DELETE FROM parked WHERE id = ?", (parked_id,))
    return from_row(row, ParkedItem) if row else None


def drop_prompt(tx: Tx, turn_id: str) -> None:
    tx.db.execute("DELETE FROM parked WHERE kind = ? AND body = ?", (ParkedKind.PROMPT, turn_id.encode()))
