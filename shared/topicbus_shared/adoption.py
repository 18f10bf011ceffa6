"""Adopting a journal: to own it is to hold its lock. A restarted follower and a recovering leader both do."""

import asyncio
import contextlib
import sqlite3
from collections.abc import AsyncIterator
from pathlib import Path

from topicbus_protocol.items import Birth
from topicbus_shared import journal, schema
from topicbus_shared.crash import crash_point
from topicbus_shared.database import Database
from topicbus_shared.files import Lock
from topicbus_shared.markers import end_marked


def journal_lock(directory: Path) -> Lock:
    return Lock(directory / "journal.lock")


def recorded_owner(directory: Path) -> Birth | None:
    """The follower that last claimed the journal. Needs no lock."""
    path = journal.file_in(directory)
    if not path.exists():
        return None
    with contextlib.closing(schema.open_existing(path, journal.SCHEMA, readonly=True)) as db:
        try:
            return journal.owner(db)
        except sqlite3.Error as error:
            raise schema.explain(path, error) from None


@contextlib.asynccontextmanager
async def adopt(directory: Path, held: Lock) -> AsyncIterator[Database]:
    """Opens the journal whose lock is `held`, once nothing of its last agent runs. Releases the lock."""
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(held.release)
        db = await Database.open(journal.file_in(directory), journal.SCHEMA)
        stack.push_async_callback(db.close)
        await end_agent(db)
        yield db


async def end_agent(db: Database) -> None:
    crash_point("agent.end", "before")
    await asyncio.to_thread(end_marked, journal.marker(db.read))
    crash_point("agent.end", "after")


def already_followed(name: str, pid: int) -> str:
    return (
        f"The workspace {name} already has a follower (pid {pid}). Stop that one, or pass "
        "--name to serve the same directory as another workspace."
    )
