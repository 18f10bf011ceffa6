"""Carries commands out inside a transaction: their events, the new state and a receipt commit together."""

from collections.abc import Sequence

import msgspec

from topicbus_leader.model.commands import Command, Refusal
from topicbus_leader.model.decider import decide_all
from topicbus_leader.model.events import ModelEvent
from topicbus_leader.store import event_log, records
from topicbus_shared.db.transaction import Reader, Tx


class Receipt(msgspec.Struct, frozen=True):
    refusal: Refusal | None = None
    result: str = ""
    repeated: bool = False  # The id was seen before: this is its first result, and nothing changed.
    events: Sequence[ModelEvent] = ()

    @property
    def applied(self) -> bool:
        return self.refusal is None and not self.repeated


def execute(tx: Tx, *commands: Command, command_id: str | None = None, result: str = "") -> Receipt:
    """Applies all the commands or none. Give an id wherever the same request can come twice.

    `result` is what to tell whoever asked, now and on any repeat, unless it is refused.
    """
    if command_id is not None and (first := receipt(tx.db, command_id)):
        return first
    before = records.load(tx.db, commands)
    decided = decide_all(before, commands, tx.now)
    if isinstance(decided, Refusal):
        outcome = Receipt(decided)
    else:
        events, after = decided
        event_log.append(tx, command_id, events)
        records.save(tx, before, after)
        outcome = Receipt(None, result, events=events)
    if command_id is not None:
        refusal = outcome.refusal and records.as_json(outcome.refusal)
        tx.db.execute(
            "INSERT INTO receipts VALUES (?, ?, ?, ?)", (command_id, tx.now, refusal, outcome.result)
        )
    return outcome


def receipt(db: Reader, command_id: str) -> Receipt | None:
    row = db.execute("SELECT refusal, result FROM receipts WHERE command_id = ?", (command_id,)).fetchone()
    if row is None:
        return None
    return Receipt(msgspec.json.decode(row[0], type=Refusal) if row[0] else None, row[1], repeated=True)


def is_first(tx: Tx, request_id: str) -> bool:
    """For a request that makes no event, but may come twice."""
    return execute(tx, command_id=request_id).applied


def forget_turns(tx: Tx, ended_before: float) -> bool:
    """Forgets some old turns whole, so that the events still add up to the state. Returns whether any."""
    forgotten = records.take_ended(tx, ended_before, limit=500)
    event_log.forget(tx, forgotten)
    return bool(forgotten)


def prune(tx: Tx, before: float) -> None:
    tx.db.execute("DELETE FROM receipts WHERE at < ?", (before,))
