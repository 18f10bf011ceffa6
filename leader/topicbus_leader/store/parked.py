"""Work that was set aside, so that it neither blocks anything nor is lost."""

import logging
from enum import StrEnum

from msgspec import Struct

from topicbus_shared.base.text import clip, encodable
from topicbus_shared.db.transaction import Reader, Tx

log = logging.getLogger(__name__)


class ParkedKind(StrEnum):
    UPDATE = "update"  # body: its JSON
    PROMPT = "prompt"  # body: its turn's id
    MESSAGE = "message"  # body: its outbox row
    REPORT = "report"  # body: its MessagePack


class ParkedItem(Struct, frozen=True):
    id: int
    at: float
    kind: str
    workspace_id: str | None
    reason: str
    text: str  # For people.
    body: bytes  # For a retry.


def park(tx: Tx, kind: ParkedKind, workspace_id: str | None, reason: str, text: str, body: bytes) -> None:
    reason = clip(encodable(reason), 300)
    row = tx.db.execute(
        "INSERT INTO parked (at, kind, workspace_id, reason, text, body) VALUES (?, ?, ?, ?, ?, ?)",
        (tx.now, kind, workspace_id, reason, text, body),
    )
    log.warning("Parked %s %s: %s. See `topicbus parked`.", kind, row.lastrowid, reason)


def listed(db: Reader) -> list[ParkedItem]:
    return [ParkedItem(**row) for row in db.execute("SELECT * FROM parked ORDER BY id")]


def count(db: Reader) -> int:
    return int(db.execute("SELECT count(*) FROM parked").fetchone()[0])


def take(tx: Tx, parked_id: int) -> ParkedItem | None:
    row = tx.db.execute("SELECT * FROM parked WHERE id = ?", (parked_id,)).fetchone()
    tx.db.execute("DELETE FROM parked WHERE id = ?", (parked_id,))
    return ParkedItem(**row) if row else None


def drop_prompt(tx: Tx, turn_id: str) -> None:
    tx.db.execute("DELETE FROM parked WHERE kind = ? AND body = ?", (ParkedKind.PROMPT, turn_id.encode()))


def newest_id(db: Reader) -> int | None:
    newest: int | None = db.execute("SELECT max(id) FROM parked").fetchone()[0]
    return newest
