"""Who owns a journal. The owner is whoever holds its lock: a follower, or a leader that recovers it."""

import asyncio
import contextlib
import secrets
import sqlite3
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec

from topicbus_protocol.items import BirthIdentity
from topicbus_shared.base.crash import crash_point
from topicbus_shared.base.files import Lock
from topicbus_shared.db import sqlite
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal.schema import JOURNAL_SCHEMA, journal_file
from topicbus_shared.process.markers import end_marked


def journal_lock(directory: Path) -> Lock:
    return Lock(directory / "journal.lock")


def recorded_owner(directory: Path) -> BirthIdentity | None:
    """Reads which follower last claimed the journal. This needs no lock."""
    path = journal_file(directory)
    if not path.exists():
        return None
    with contextlib.closing(sqlite.open_existing(path, JOURNAL_SCHEMA, readonly=True)) as db:
        try:
            stored = db.execute("SELECT owner FROM journal").fetchone()[0]
        except sqlite3.Error as error:
            raise sqlite.explain(path, error) from None
    return msgspec.json.decode(stored, type=BirthIdentity) if stored else None


@contextlib.asynccontextmanager
async def adopt(directory: Path, held: Lock) -> AsyncIterator[Database]:
    """Opens the journal and ends what is left of its last agent. The block's end releases `held`."""
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(held.release)
        db = await Database.open(journal_file(directory), JOURNAL_SCHEMA)
        stack.push_async_callback(db.close)
        await end_agent(db)
        yield db


def claim(tx: Tx, birth: BirthIdentity) -> None:
    tx.db.execute("UPDATE journal SET owner = ?", (msgspec.json.encode(birth),))


def renew_marker(tx: Tx) -> str:
    """Stores a new marker for the agent's processes. Call it only once those with the old one have ended."""
    marker = secrets.token_hex(16)
    tx.db.execute("UPDATE journal SET marker = ?", (marker,))
    return marker


async def end_agent(db: Database) -> None:
    """Ends every process that carries this journal's marker."""
    marker = db.read.execute("SELECT marker FROM journal").fetchone()[0]
    crash_point("agent.end", "before")
    await asyncio.to_thread(end_marked, marker)
    crash_point("agent.end", "after")


def already_followed(name: str, pid: int) -> str:
    """Words the error for a second follower of one workspace."""
    return (
        f"The workspace {name} already has a follower (pid {pid}). Stop that one, or pass "
        "--name to serve the same directory as another workspace."
    )
