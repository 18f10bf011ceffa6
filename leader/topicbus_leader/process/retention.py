"""Keeps the store bounded: finished rows go after a month, and transcripts after `transcript_days`."""

import asyncio

from topicbus_leader.process.clock_watch import SETTLE_EVERY_S, ClockWatch
from topicbus_leader.store import (
    approval_records,
    cleanup_reviews,
    dialogs,
    digests,
    engine,
    fences,
    handoffs,
    message_index,
    openings,
    spending,
    steps,
    terminal_feed,
)
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx

_DAY_S = 86_400
_FINISHED_DAYS = 30
_START_DELAY_S = 2.0  # So that pruning does not slow a failover.
_INTERVAL_S = SETTLE_EVERY_S


async def keep_pruning(db: Database, clock: ClockWatch, transcript_days: float) -> None:
    interval_s = min(_INTERVAL_S, max(1.0, transcript_days * _DAY_S / 4)) if transcript_days else _INTERVAL_S
    await asyncio.sleep(_START_DELAY_S)
    while True:
        while await db.write("store.prune", lambda tx: prune_some(tx, clock.settle(tx), transcript_days)):
            await asyncio.sleep(0.01)
        await asyncio.sleep(interval_s)


def prune_some(tx: Tx, now: float, transcript_days: float) -> bool:
    """Prunes a little, so that no prompt waits behind a long write. Returns whether there is more to do.

    `now` comes from `ClockWatch.settle`, since `tx.now` may be far ahead.
    """
    if digests.catch_up_some(tx):  # The next digest must tell of a turn before that is deleted.
        return True
    if transcript_days and engine.prune_turns(tx, now - transcript_days * _DAY_S):
        return True
    # These have rows for each message, so they are never kept longer than the transcripts.
    before = now - min(transcript_days or _FINISHED_DAYS, _FINISHED_DAYS) * _DAY_S
    if message_index.prune(tx, before) or steps.prune(tx, before):
        return True
    terminal_feed.prune(tx, now)
    spending.prune(tx, now)
    for prune in (
        engine.prune_receipts,
        approval_records.prune,
        dialogs.prune,
        handoffs.prune,
        cleanup_reviews.prune,
        fences.prune,
        openings.prune,
    ):
        prune(tx, now - _FINISHED_DAYS * _DAY_S)
    return False
