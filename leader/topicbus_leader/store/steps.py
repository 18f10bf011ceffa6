"""The steps of a prompt's path that make no event, kept for `topicbus trace`. No rule depends on them."""

from collections.abc import Iterable
from enum import StrEnum

from msgspec import Struct

from topicbus_leader.store.rows import from_row
from topicbus_shared.db.transaction import Reader, Tx

MAX_PER_TURN = 200  # Past this, as in a long outage, those in the middle go.

_ROWS_PER_INSERT = 200
_ROWS_PER_PRUNE = 2000


class StepKind(StrEnum):
    HELD = "held"
    IGNORED = "ignored"
    REFUSED = "refused"
    DELIVERY = "delivery"
    SEND = "send"


class Step(Struct, frozen=True):
    id: int
    turn_id: str
    at: float
    kind: StepKind
    detail: str


def add(tx: Tx, turn_id: str, kind: StepKind, detail: str) -> int:
    """Records a step, and returns its id."""
    query = "INSERT INTO steps (turn_id, at, kind, detail) VALUES (?, ?, ?, ?)"
    return tx.db.execute(query, (turn_id, tx.now, kind, detail)).lastrowid or 0


def add_deliveries(tx: Tx, turn_ids: Iterable[str], at: float) -> None:
    rows = [(turn_id, at, StepKind.DELIVERY.value, "") for turn_id in turn_ids]
    for start in range(0, len(rows), _ROWS_PER_INSERT):
        tx.insert(
            "INSERT INTO steps (turn_id, at, kind, detail) VALUES {}", rows[start : start + _ROWS_PER_INSERT]
        )


def set_detail(tx: Tx, step_id: int, detail: str) -> None:
    tx.db.execute("UPDATE steps SET detail = ? WHERE id = ?", (detail, step_id))


def trim(tx: Tx, turn_id: str) -> None:
    ids = [
        step_id
        for (step_id,) in tx.db.execute("SELECT id FROM steps WHERE turn_id = ? ORDER BY id", (turn_id,))
    ]
    half = MAX_PER_TURN // 2
    tx.db.executemany("DELETE FROM steps WHERE id = ?", [(step_id,) for step_id in ids[half:-half]])


def of_turn(db: Reader, turn_id: str) -> list[Step]:
    rows = db.execute("SELECT * FROM steps WHERE turn_id = ? ORDER BY id", (turn_id,))
    return [from_row(row, Step) for row in rows]


def prune(tx: Tx, before: float) -> bool:
    """Deletes some old steps. Returns whether there may be more."""
    query = "DELETE FROM steps WHERE id IN (SELECT id FROM steps ORDER BY id LIMIT ?) AND at < ?"
    return tx.db.execute(query, (_ROWS_PER_PRUNE, before)).rowcount == _ROWS_PER_PRUNE
