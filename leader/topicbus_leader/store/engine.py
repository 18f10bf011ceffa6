"""Executes the model's commands. Their events, the new state and a receipt commit together."""

from collections.abc import Sequence

import msgspec

from topicbus_leader.model.commands import Command, Refusal
from topicbus_leader.model.decider import decide_all
from topicbus_leader.model.events import ModelEvent
from topicbus_leader.store import event_log, records
from topicbus_leader.store.rows import to_json
from topicbus_shared.db.transaction import Reader, Tx

_TURNS_PER_PRUNE = 500


class Receipt(msgspec.Struct, frozen=True):
    refusal: Refusal | None = None
    result: str = ""
    repeated: bool = False  # The id was seen before. This is the first result, and nothing changed.
    events: Sequence[ModelEvent] = ()

    @property
    def applied(self) -> bool:
        return self.refusal is None and not self.repeated


def execute(tx: Tx, *commands: Command, command_id: str | None = None, result: str = "") -> Receipt:
    """Applies all the commands or none. Pass a `command_id` wherever the same request can come twice.

    `result` is the reply for whoever asked, now and on any repeat, unless a command is refused.
    """
    if command_id is not None and (first := stored_receipt(tx.db, command_id)):
        return first
    before = records.load_for(tx.db, commands)
    decided = decide_all(before, commands, tx.now)
    if isinstance(decided, Refusal):
        receipt = Receipt(decided)
    else:
        events, after = decided
        event_log.append(tx, command_id, events)
        records.save(tx, before, after)
        receipt = Receipt(None, result, events=events)
    if command_id is not None:
        values = (command_id, tx.now, receipt.refusal and to_json(receipt.refusal), receipt.result)
        tx.db.execute("INSERT INTO receipts VALUES (?, ?, ?, ?)", values)
    return receipt


def stored_receipt(db: Reader, command_id: str) -> Receipt | None:
    row = db.execute("SELECT refusal, result FROM receipts WHERE command_id = ?", (command_id,)).fetchone()
    if row is None:
        return None
    return Receipt(msgspec.json.decode(row[0], type=Refusal) if row[0] else None, row[1], repeated=True)


def claim_request_id(tx: Tx, request_id: str) -> bool:
    """Records a request that makes no event but may come twice. Returns False for a repeat."""
    return execute(tx, command_id=request_id).applied


def prune_turns(tx: Tx, ended_before: float) -> bool:
    """Deletes some old turns, each with all its events. Returns whether there were any."""
    turn_ids = records.delete_ended_turns(tx, ended_before, _TURNS_PER_PRUNE)
    event_log.delete_for_turns(tx, turn_ids)
    return bool(turn_ids)


def prune_receipts(tx: Tx, before: float) -> None:
    tx.db.execute("DELETE FROM receipts WHERE at < ?", (before,))
