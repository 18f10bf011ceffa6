"""Keeps the store bounded: finished rows go after a month, and transcripts after `transcript_days`."""

import asyncio
import functools

from topicbus_leader.store import dialogs, engine, fences, message_index
from topicbus_leader.topics import cleanup
from topicbus_leader.turns import approvals, handoff
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx

_DAY_S = 86_400
_FINISHED_DAYS = 30
_FIRST_S = 2.0  # Not in the way of a failover.
_EVERY_S = 600.0


async def keep_pruning(db: Database, transcript_days: float) -> None:
    await asyncio.sleep(_FIRST_S)
    while True:
        # In small steps, so that no prompt waits behind a long one.
        while await db.write("store.prune", functools.partial(_prune, transcript_days=transcript_days)):
            await asyncio.sleep(0.01)
        await asyncio.sleep(
            min(_EVERY_S, max(1.0, transcript_days * _DAY_S / 4) if transcript_days else _EVERY_S)
        )


def _prune(tx: Tx, transcript_days: float) -> bool:
    """Returns whether there is more to do."""
    if transcript_days and engine.forget_turns(tx, tx.now - transcript_days * _DAY_S):
        return True
    # A row for each message, so these are bounded as transcripts are.
    if message_index.prune(tx, tx.now - min(transcript_days or _FINISHED_DAYS, _FINISHED_DAYS) * _DAY_S):
        return True
    before = tx.now - _FINISHED_DAYS * _DAY_S
    for prune in (
        engine.prune,
        approvals.prune,
        dialogs.prune,
        handoff.prune,
        cleanup.prune,
        fences.prune,
    ):
        prune(tx, before)
    return False
