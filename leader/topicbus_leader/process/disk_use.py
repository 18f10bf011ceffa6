"""Applies the leader's bounds by size and count, and gives freed space back. `retention.py` goes by age."""

import asyncio

from topicbus_leader.store import size_limits
from topicbus_leader.workspaces import old_journals
from topicbus_shared.base.waiting import race
from topicbus_shared.config.home import Home
from topicbus_shared.db.database import Database
from topicbus_shared.db.shrinking import shrink
from topicbus_shared.db.sqlite_engine import SqliteEngine

_SHRINK_INTERVAL_S = 2.0  # Any write may free pages, so there is no signal to wait for.
_START_DELAY_S = 5.0  # So that trimming does not slow a failover.
_TRIM_INTERVAL_S = 600.0


async def keep_disk_use_bounded(db: Database, home: Home) -> None:
    shrinking = [_keep_shrinking(db)] if isinstance(db.engine, SqliteEngine) else []  # PostgreSQL vacuums.
    await race(_keep_trimming(db, home), *shrinking)


async def _keep_shrinking(db: Database) -> None:
    while True:
        await asyncio.sleep(_SHRINK_INTERVAL_S)
        await shrink(db)


async def _keep_trimming(db: Database, home: Home) -> None:
    await asyncio.sleep(_START_DELAY_S)
    while True:
        while await db.write("store.prune", size_limits.trim_some):
            await asyncio.sleep(0.01)
        await asyncio.to_thread(old_journals.remove_oldest, old_journals.without_slot(db.read, home))
        await asyncio.sleep(_TRIM_INTERVAL_S)
