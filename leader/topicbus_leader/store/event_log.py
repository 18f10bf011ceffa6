"""The stored events, in the order that they happened."""

import bisect
import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from topicbus_leader.model.events import ModelEvent, TurnEvent, TurnQueued, TurnStarted
from topicbus_leader.store.rows import to_json
from topicbus_shared.db.sql import NO_LIMIT
from topicbus_shared.db.transaction import Reader, Tx

_PAGE_ENTRIES = 200
_PAGE_CHARS = 2_000_000  # A page takes no further entry past this.
_ENTRIES_PER_COUNT = 2000  # One read must stay far within its time limit on PostgreSQL.
_EVENTS: msgspec.json.Decoder[ModelEvent] = msgspec.json.Decoder(ModelEvent)


class LogEntry(msgspec.Struct, frozen=True):
    seq: int
    at: float
    command_id: str | None
    event: ModelEvent


def append(tx: Tx, command_id: str | None, events: Iterable[ModelEvent]) -> None:
    rows = [
        (tx.now, command_id, event.turn_id if isinstance(event, TurnEvent) else None, to_json(event))
        for event in events
    ]
    tx.insert("INSERT INTO events (at, command_id, turn_id, body) VALUES {}", rows)


def decode(body: str) -> ModelEvent:
    return _EVENTS.decode(body)


def after(db: Reader, seq: int = 0, limit: int = NO_LIMIT) -> Iterator[LogEntry]:
    return _select(db, "seq > ? ORDER BY seq LIMIT ?", seq, limit)


def page_after(db: Reader, seq: int) -> list[LogEntry]:
    """Reads the next entries, as many as are cheap to hold. There are none only at the log's end."""
    page, size = [], 0
    query = "SELECT seq, at, command_id, body FROM events WHERE seq > ? ORDER BY seq LIMIT ?"
    with contextlib.closing(db.execute(query, (seq, _PAGE_ENTRIES))) as rows:
        for number, at, command_id, body in rows:
            page.append(LogEntry(number, at, command_id, _EVENTS.decode(body)))
            if (size := size + len(body)) > _PAGE_CHARS:
                break
    return page


def of_turn(db: Reader, turn_id: str) -> Iterator[LogEntry]:
    return _select(db, "turn_id = ? ORDER BY seq", turn_id)


def waiting_or_running_since(db: Reader, turn_id: str) -> float:
    return max(
        entry.at for entry in of_turn(db, turn_id) if isinstance(entry.event, TurnQueued | TurnStarted)
    )


def last_seq(db: Reader) -> int:
    return int(db.execute("SELECT coalesce(max(seq), 0) FROM events").fetchone()[0])


def last_seq_before(db: Reader, at: float) -> int:
    """Finds the log's position at a time, by bisection, since the times have no index."""

    def is_later(seq: int) -> bool:
        query = "SELECT at FROM events WHERE seq > ? ORDER BY seq LIMIT 1"
        return bool(db.execute(query, (seq,)).fetchone()[0] >= at)

    return bisect.bisect_left(range(last_seq(db)), True, key=is_later)


def count_endings(db: Reader, after: int, through: int) -> dict[str, int]:
    """Counts the turns that ended in each state, within this part of the log."""
    query = "SELECT json_extract(body, '$.state'), count(*) FROM events WHERE seq > ? AND seq <= ? GROUP BY 1"
    counts: Counter[str] = Counter()
    for start in range(after, through, _ENTRIES_PER_COUNT):
        rows = db.execute(query, (start, min(start + _ENTRIES_PER_COUNT, through)))
        counts.update({state: count for state, count in rows if state})
    return counts


def delete_for_turns(tx: Tx, turn_ids: Sequence[str]) -> None:
    tx.db.executemany("DELETE FROM events WHERE turn_id = ?", [(turn_id,) for turn_id in turn_ids])


def _select(db: Reader, where: str, *values: object) -> Iterator[LogEntry]:
    query = f"SELECT seq, at, command_id, body FROM events WHERE {where}"
    for seq, at, command_id, body in db.execute(query, values):
        yield LogEntry(seq, at, command_id, _EVENTS.decode(body))
