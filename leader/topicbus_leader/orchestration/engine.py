"""Carries commands out inside a transaction: their events, the new state and a receipt commit together."""

from collections.abc import Iterator

import msgspec

from topicbus_leader.orchestration import records
from topicbus_leader.orchestration.commands import Command, Refusal
from topicbus_leader.orchestration.decider import decide_all
from topicbus_leader.orchestration.events import Event
from topicbus_shared.database import Reader, Tx


class Receipt(msgspec.Struct, frozen=True):
    refusal: Refusal | None = None
    repeated: bool = False  # The id was seen before: this is its first result, and nothing changed.

    @property
    def applied(self) -> bool:
        return self.refusal is None and not self.repeated


def execute(tx: Tx, *commands: Command, command_id: str | None = None) -> Receipt:
    """Applies all the commands or none. Give an id wherever the same request can come twice."""
    if command_id is not None and (first := _receipt(tx.db, command_id)):
        return first
    decided = decide_all(records.load(tx.db, commands), commands)
    refusal = decided if isinstance(decided, Refusal) else None
    if not isinstance(decided, Refusal):
        events, state = decided
        rows = [
            (tx.now, command_id, getattr(event, "turn_id", None), records.as_json(event)) for event in events
        ]
        tx.db.executemany("INSERT INTO events (at, command_id, turn_id, body) VALUES (?, ?, ?, ?)", rows)
        records.save(tx, state)
    if command_id is not None:
        stored = records.as_json(refusal) if refusal else None
        tx.db.execute("INSERT INTO receipts VALUES (?, ?, ?)", (command_id, tx.now, stored))
    return Receipt(refusal)


def history(db: Reader) -> Iterator[Event]:
    for (body,) in db.execute("SELECT body FROM events ORDER BY seq"):
        yield msgspec.json.decode(body, type=Event)


def events_of(db: Reader, turn_id: str) -> list[tuple[float, Event]]:
    rows = db.execute("SELECT at, body FROM events WHERE turn_id = ? ORDER BY seq", (turn_id,))
    return [(at, msgspec.json.decode(body, type=Event)) for at, body in rows]


def changed_at(db: Reader, turn_id: str) -> float:
    return float(db.execute("SELECT max(at) FROM events WHERE turn_id = ?", (turn_id,)).fetchone()[0])


def is_first(tx: Tx, request_id: str) -> bool:
    """For a request that makes no event, but may come twice."""
    return execute(tx, command_id=request_id).applied


def forget_turns(tx: Tx, ended_before: float) -> bool:
    """Forgets some old turns whole, so that the events still add up to the state. Returns whether any."""
    forgotten = records.take_ended(tx, ended_before, limit=500)
    tx.db.executemany("DELETE FROM events WHERE turn_id = ?", forgotten)
    tx.db.executemany("DELETE FROM receipts WHERE command_id = ?", forgotten)
    return bool(forgotten)


def prune(tx: Tx, before: float) -> None:
    tx.db.execute("DELETE FROM receipts WHERE at < ?", (before,))


def _receipt(db: Reader, command_id: str) -> Receipt | None:
    row = db.execute("SELECT refusal FROM receipts WHERE command_id = ?", (command_id,)).fetchone()
    if row is None:
        return None
    return Receipt(msgspec.json.decode(row[0], type=Refusal) if row[0] else None, repeated=True)
