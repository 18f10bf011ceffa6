"""Keeps a wrong clock from destroying anything, and from making anything wait for ever.

The rules:

1. Retention goes by the *trusted time*, where that is earlier than the clock. It is the date that Telegram
   put on the bot's last message, plus the time that leaders have run since. So time in which the machine
   was off counts from the next message on, and a clock that is merely ahead never counts.
2. Rows that were stamped over a day before the trusted time get that time. They would look old otherwise.
3. After the clock is set back, no wait has more left than its whole length.
4. Time that no leader saw pass is no evidence against a topic. It counts neither towards `exit_grace` nor
   towards the hour of refusals. Any other wait may end early, as it would after the machine was off.

How it works: `settle` compares the clock with the last record in the store, applies these rules and writes a
new record. It runs as an epoch begins, before each pruning, and as soon as the clock is set.
"""

import asyncio
import logging

from msgspec.structs import replace

from topicbus_leader.model.commands import PauseWorkspace, Snooze
from topicbus_leader.store import bindings, clock, engine, event_log, records, signals, spending
from topicbus_leader.store.clock import ClockRecord
from topicbus_leader.telegram.client import FinishedCall
from topicbus_leader.telegram.results import CallOk
from topicbus_leader.topics import lost_topics
from topicbus_leader.turns.schedules import runs
from topicbus_shared.base.clock import JUMP_S, steady_s
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx

log = logging.getLogger(__name__)

SETTLE_EVERY_S = 600.0  # At least.
_FAR_BEHIND_S = 86_400
_CHECK_S = 0.5


class ClockWatch:
    """Owns Telegram's latest word on the time."""

    def __init__(self, exit_grace_s: float) -> None:
        self._exit_grace_s = exit_grace_s
        self._telegram_offset_s: float | None = None  # How far Telegram's clock is ahead of `steady_s`.

    def observe(self, call: FinishedCall) -> None:
        match call.result:
            case CallOk({"date": int(date)}) if date and call.method.startswith("send"):
                self._telegram_offset_s = date - steady_s()
            case _:
                pass

    async def run(self, db: Database) -> None:
        while True:
            await asyncio.sleep(_CHECK_S)
            if jump_s := clock.unsettled_jump_s(db.read):
                await db.write("store.prune", self.settle)
                log.warning("The clock was set %s by %.0f s", "ahead" if jump_s > 0 else "back", abs(jump_s))

    def settle(self, tx: Tx, *, is_new_epoch: bool = False) -> float:
        """Applies the rules. Returns the time that retention may go by."""
        steady = steady_s()
        last = clock.last_record(tx.db) or _first_record(tx)
        ran_s = 0.0 if is_new_epoch else steady - (last.reading - last.offset_s)
        _restamp(tx, last, last.trusted + ran_s)
        unseen_s = tx.now - last.reading - ran_s
        if unseen_s < -JUMP_S:
            clock.bring_back_from_future(tx)
            _shorten_pauses_and_snoozes(tx)
        # The last leader may have run on for a while after its last record.
        if unseen_s < -JUMP_S or unseen_s > (SETTLE_EVERY_S if is_new_epoch else JUMP_S):
            self._move_evidence(tx, unseen_s)
        trusted = (
            last.trusted + ran_s if self._telegram_offset_s is None else steady + self._telegram_offset_s
        )
        if unseen_s < -JUMP_S:
            runs.follow_clock_back(tx, trusted)
            # A clock that is now behind must not move what was spent.
            spending.bring_back_from_future(tx, max(tx.now, trusted))
        clock.save_record(tx, ClockRecord(tx.now, tx.now - steady, trusted, event_log.last_seq(tx.db)))
        return min(tx.now, trusted)

    def _move_evidence(self, tx: Tx, by_s: float) -> None:
        every = bindings.every(tx.db)
        for binding in every:
            if binding.on_exit is not None and binding.exit_due is not None:
                due = min(binding.exit_due + by_s, tx.now + self._exit_grace_s)
                bindings.schedule_exit(tx, binding.workspace_id, binding.on_exit, due)
                bindings.revise(tx, binding.workspace_id)
        for chat_id in {binding.chat_id for binding in every if binding.chat_id is not None}:
            lost_topics.move_refusals(tx, chat_id, by_s)


def _first_record(tx: Tx) -> ClockRecord:
    """Stands in for the record of a new store, or of one that only an older version has used."""
    last_used = clock.last_event_time(tx.db) or tx.now
    return ClockRecord(tx.now, tx.now - steady_s(), last_used, event_log.last_seq(tx.db))


def _restamp(tx: Tx, last: ClockRecord, trusted: float) -> None:
    before = last.trusted - _FAR_BEHIND_S
    readings = [reading for reading in (last.reading, tx.now) if reading < before]
    for at in {*readings, *clock.restamp_turns(tx, last.last_event, before, trusted)}:
        clock.restamp_records(tx, at - 2 * SETTLE_EVERY_S, at + 2 * SETTLE_EVERY_S, trusted)


def _shorten_pauses_and_snoozes(tx: Tx) -> None:
    def lead_s(workspace_id: str, event_tag: str) -> float:
        return max(0.0, clock.last_set_at(tx.db, workspace_id, event_tag) - tx.now)

    for workspace in records.workspaces(tx.db):
        pause, snoozed_until = workspace.pause, workspace.snoozed_until
        if pause and pause.until is not None and (early_s := lead_s(workspace.id, "workspace.paused")):
            engine.execute(tx, PauseWorkspace(workspace.id, replace(pause, until=pause.until - early_s)))
            tx.wake(signals.PAUSES)
        if snoozed_until is not None and (early_s := lead_s(workspace.id, "workspace.snoozed")):
            engine.execute(tx, Snooze(workspace.id, snoozed_until - early_s))
