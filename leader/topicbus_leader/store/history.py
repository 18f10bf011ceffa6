"""Reading past turns in bulk, and the searches of /history that have buttons (in table `questions`)."""

import contextlib
import itertools
from collections.abc import Generator

import msgspec
from msgspec import Struct

from topicbus_leader.model.address import Place
from topicbus_leader.model.state import TurnRecord
from topicbus_leader.store import event_log, outbox
from topicbus_leader.store.event_log import LogEntry
from topicbus_leader.store.rows import to_json
from topicbus_shared.db.transaction import Reader, Tx

NEWEST = 2**62  # A number above any turn's.

_PAGE_TURNS = 100
_TURNS = msgspec.json.Decoder(TurnRecord)


class HistoryQuery(Struct, frozen=True, tag="history"):
    workspace_id: str
    place: Place  # Where it was asked.
    words: str
    since: float
    count: int  # Turns on a page.


def ended_turns(
    db: Reader, workspace_id: str, since: float, before: int = NEWEST
) -> Generator[tuple[int, TurnRecord, list[LogEntry]], None, None]:
    """Reads the turns that ended from `since` on, newest first, each with its number and its events.

    It holds one turn in memory, or one page on PostgreSQL. A caller that stops early must close it.
    """
    first = 0
    if since:
        # Without this floor, the end of the result would cost a look at every older turn. The sum makes the
        # planner use the index of `ended_at`.
        first = db.execute("SELECT min(number + 0) FROM turns WHERE ended_at >= ?", (since,)).fetchone()[0]
    wanted = "workspace_id = ? AND ended_at IS NOT NULL AND ended_at + 0 >= ? AND number BETWEEN ? AND ?"
    next_page = f"SELECT number FROM turns WHERE {wanted} ORDER BY number DESC LIMIT {_PAGE_TURNS}"
    query = (
        "SELECT number, turns.body, seq, at, events.body FROM turns JOIN events ON turn_id = turns.id "
        f"WHERE {wanted} ORDER BY number DESC, seq"
    )
    first = NEWEST if first is None else first
    while page := db.execute(next_page, (workspace_id, since, first, before - 1)).fetchall():
        newest, before = page[0][0], page[-1][0]
        with contextlib.closing(db.execute(query, (workspace_id, since, before, newest))) as rows:
            for (number, turn), group in itertools.groupby(rows, key=lambda row: (row[0], row[1])):
                entries = [LogEntry(seq, at, None, event_log.decode(body)) for _, _, seq, at, body in group]
                yield number, _TURNS.decode(turn), entries


def save_query(tx: Tx, key: str, query: HistoryQuery) -> None:
    """Its row has a verdict, since it is no open question. It is pruned with the dialogs."""
    values = (_ref(key), tx.now, outbox.lane_of(query.place), to_json(query))
    tx.db.execute("INSERT INTO questions VALUES (?, ?, ?, ?, '') ON CONFLICT (id) DO NOTHING", values)


def saved_query(db: Reader, key: str) -> HistoryQuery | None:
    row = db.execute("SELECT body FROM questions WHERE id = ?", (_ref(key),)).fetchone()
    return msgspec.json.decode(row[0], type=HistoryQuery) if row else None


def _ref(key: str) -> str:
    return f"history/{key}"
