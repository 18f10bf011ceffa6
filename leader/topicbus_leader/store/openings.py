"""Openings: requests to open a workspace. Each waits here for a supervisor, and ends in one result."""

from typing import NamedTuple

import msgspec
from msgspec import Struct

from topicbus_leader.model.address import Origin
from topicbus_leader.store import outbox, signals
from topicbus_leader.store.rows import to_json
from topicbus_shared.base.errors import Rejected
from topicbus_shared.db.sql import Row
from topicbus_shared.db.transaction import Reader, Tx

MAX_UNDER_WAY = 200


class Asker(Struct, frozen=True):
    """Where the result goes. A terminal has no lane, and reads the result from the store."""

    lane: str = ""
    reply_to: Origin | None = None


class RepositorySearch(Struct, frozen=True, tag="search"):
    """What the user wrote after /open. It waits for every supervisor's repositories."""

    asker: Asker
    words: str


class DirectoryRequest(Struct, frozen=True, tag="directory"):
    """One directory of one machine. It waits for that machine's consent, and then for its follower."""

    asker: Asker
    machine: str
    directory: str
    agent: str = ""
    name: str = ""
    asks_for_agent: bool = False  # The user wants to choose one, even if it has one or there is a default.


OpenRequest = RepositorySearch | DirectoryRequest


class OpeningRecord(NamedTuple):
    id: str
    request: OpenRequest
    workspace_id: str | None  # Set once the workspace is assigned.
    result: str | None
    failed: bool


def add(tx: Tx, opening_id: str, request: OpenRequest) -> None:
    """Stores a request, once for each id."""
    if get(tx.db, opening_id):
        return
    if len(unassigned(tx.db)) >= MAX_UNDER_WAY:
        raise Rejected(f"{MAX_UNDER_WAY} workspaces are being opened already. Try again in a minute.")
    query = "INSERT INTO openings (id, at, body) VALUES (?, ?, ?)"
    tx.db.execute(query, (opening_id, tx.now, to_json(request)))
    tx.wake(signals.OPENINGS)


def get(db: Reader, opening_id: str) -> OpeningRecord | None:
    return next(iter(_select(db, "id = ?", opening_id)), None)


def unassigned(db: Reader) -> list[OpeningRecord]:
    """Reads those that wait for a supervisor's answer."""
    return _select(db, "result IS NULL AND workspace_id IS NULL")


def waiting_for(db: Reader, workspace_id: str) -> list[OpeningRecord]:
    """Reads those that wait for this workspace's follower."""
    return _select(db, "result IS NULL AND workspace_id = ?", workspace_id)


def await_follower(tx: Tx, opening_id: str, workspace_id: str) -> None:
    tx.db.execute("UPDATE openings SET workspace_id = ? WHERE id = ?", (workspace_id, opening_id))


def finish(tx: Tx, opening: OpeningRecord, result: str, *, failed: bool = False) -> None:
    """Ends an opening, and tells its asker any result."""
    tx.db.execute("UPDATE openings SET result = ?, failed = ? WHERE id = ?", (result, failed, opening.id))
    tx.wake(signals.OPENINGS)
    asker = opening.request.asker
    if result and asker.lane:
        outbox.post(tx, asker.lane, result, reply_to=asker.reply_to)


def prune(tx: Tx, before: float) -> None:
    tx.db.execute("DELETE FROM openings WHERE at < ?", (before,))


def _select(db: Reader, where: str, *values: object) -> list[OpeningRecord]:
    return [_decode(row) for row in db.execute(f"SELECT * FROM openings WHERE {where} ORDER BY at", values)]


def _decode(row: Row) -> OpeningRecord:
    request = msgspec.json.decode(row["body"], type=OpenRequest)
    return OpeningRecord(row["id"], request, row["workspace_id"], row["result"], bool(row["failed"]))
