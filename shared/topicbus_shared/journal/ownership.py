"""Who owns a journal. The owner is whoever holds its lock: a follower, or a leader that recovers it."""

import asyncio
import contextlib
import functools
import secrets
import sqlite3
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec

from topicbus_protocol.items import BirthIdentity
from topicbus_shared.base.crash import crash_point
from topicbus_shared.base.files import Lock
from topicbus_shared.base.waiting import background_tasks
from topicbus_shared.db import sqlite
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import memory
from topicbus_shared.journal.schema import JOURNAL_SCHEMA, journal_file, open_read_only
from topicbus_shared.process import markers

# Where the journal's memory holds the agent's known processes, on a system that hides environments.
_PROCESSES_SCOPE = "follower"
_PROCESSES_KEY = "processes"
_TRACK_INTERVAL_S = 2.0


def journal_lock(directory: Path) -> Lock:
    return Lock(directory / "journal.lock")


def recorded_owner(directory: Path) -> BirthIdentity | None:
    """Reads which follower last claimed the journal. This needs no lock."""
    path = journal_file(directory)
    if not path.exists():
        return None
    with open_read_only(path) as db:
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
        if markers.HIDES_ENVIRONMENTS:
            await stack.enter_async_context(background_tasks(_track_processes(db)))
        yield db


def claim(tx: Tx, birth: BirthIdentity) -> None:
    tx.db.execute("UPDATE journal SET owner = ?", (msgspec.json.encode(birth),))


def renew_marker(tx: Tx) -> str:
    """Stores a new marker for the agent's processes. Call it only once those with the old one have ended."""
    marker = secrets.token_hex(16)
    tx.db.execute("UPDATE journal SET marker = ?", (marker,))
    return marker


def stored_marker(db: Database) -> str:
    return str(db.read.execute("SELECT marker FROM journal").fetchone()[0])


async def end_agent(db: Database) -> list[str]:
    """Ends every process of this journal's agent. Returns their programs' names."""
    stored = memory.recall(db.read, _PROCESSES_SCOPE, _PROCESSES_KEY)
    known = msgspec.json.decode(stored or "[]", type=list[markers.KnownProcess])
    crash_point("agent.end", "before")
    names = await asyncio.to_thread(markers.end_marked, stored_marker(db), known)
    crash_point("agent.end", "after")
    return names


def already_followed(name: str, pid: int) -> str:
    """Words the error for a second follower of one workspace."""
    return (
        f"The workspace {name} already has a follower (pid {pid}). Stop that one, or pass "
        "--name to serve the same directory as another workspace."
    )


async def _track_processes(db: Database) -> None:
    """Keeps this process's agent and its tools on record, so that they can be ended after a crash."""
    stored: frozenset[markers.KnownProcess] = frozenset()
    while True:
        await asyncio.sleep(_TRACK_INTERVAL_S)
        if markers.own_tree.known:
            await asyncio.to_thread(markers.own_tree.find)
        if (known := markers.own_tree.known) != stored:
            await db.write("session.save", functools.partial(_store_processes, known=known))
            stored = known


def _store_processes(tx: Tx, known: frozenset[markers.KnownProcess]) -> None:
    memory.remember(tx, _PROCESSES_SCOPE, _PROCESSES_KEY, msgspec.json.encode(known).decode())
