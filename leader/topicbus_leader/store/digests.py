"""What the next digest will tell (tables `digest_mark`, `digest_tallies` and `digest_requests`).

The rules:

1. The tallies hold every turn that ended after the last digest, up to the mark: a position in the event log,
   and one in the record of spending. Tallies and mark move in one commit, so no clock and no kill can make
   a turn count twice, or not at all.
2. The tallies are emptied in the commit that queues their digest.
3. Retention catches up before it deletes a turn, so a digest also tells of turns that are no longer kept.
4. Until the first digest there is no mark, and the log is not read. An ordinary turn writes nothing here.
"""

from collections import defaultdict
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from topicbus_leader.model import digest as rules
from topicbus_leader.model.address import Origin, Place
from topicbus_leader.model.digest import Ending, Tally
from topicbus_leader.model.events import TurnEnded
from topicbus_leader.model.usage import total
from topicbus_leader.store import event_log, records, signals, spending
from topicbus_leader.store.rows import to_json
from topicbus_shared.db.transaction import Reader, Tx

FIRST_SPAN_S = 86_400

# A step takes some milliseconds, since every workspace waits for a write.
_PAGES_PER_STEP, _COSTS_PER_STEP = 5, 500


class DigestMark(NamedTuple):
    seq: int  # The last event that the tallies hold.
    spending_number: int  # The last turn's cost that they hold.
    since: float  # When they began. It is only shown.
    is_first: bool


class DigestRequest(msgspec.Struct, frozen=True):
    place: Place
    origin: Origin | None = None  # None if a schedule made it.
    is_late: bool = False


def mark(db: Reader, now: float) -> DigestMark:
    """Reads the mark, or finds where a first digest would begin."""
    if stored := _stored_mark(db):
        return stored
    since = now - FIRST_SPAN_S
    first_cost = db.execute("SELECT min(number + 0) FROM spending WHERE at >= ?", (since,)).fetchone()[0]
    number = spending.last_number(db) if first_cost is None else first_cost - 1
    return DigestMark(event_log.last_seq_before(db, since), number, since, is_first=True)


def begin(tx: Tx) -> None:
    """Sets the first mark, unless there is one."""
    if _stored_mark(tx.db) is None:
        _save_mark(tx, mark(tx.db, tx.now))


def catch_up_some(tx: Tx) -> bool:
    """Moves the mark a step towards the log's end. Returns whether there is more to do."""
    if (before := _stored_mark(tx.db)) is None:
        return False
    changed: dict[str, Tally] = {}
    after = _step(tx.db, before, changed)
    for workspace_id, tally in changed.items():
        _save_tally(tx, workspace_id, tally)
    if after != before:
        _save_mark(tx, after)
    return _is_behind(tx.db, after)


def tallies(db: Reader, after: DigestMark) -> dict[str, Tally]:
    """Reads each workspace's tally, with all that the log holds after the mark. A write catches up first."""
    rows = db.execute("SELECT workspace_id, body FROM digest_tallies")
    found = {workspace_id: msgspec.json.decode(body, type=Tally) for workspace_id, body in rows}
    while _is_behind(db, after):
        after = _step(db, after, found)
    return found


def start_again(tx: Tx) -> None:
    """Records that all up to the mark has been told."""
    tx.db.execute("DELETE FROM digest_tallies")
    _save_mark(tx, mark(tx.db, tx.now)._replace(since=tx.now, is_first=False))


def count_runs(tx: Tx, workspace_id: str, *, late: int = 0, skipped: int = 0) -> None:
    """Counts a schedule's occurrences, in the write that decides them. The event log does not have these."""
    tally = _tally(tx.db, workspace_id)
    counted = replace(tally, late_runs=tally.late_runs + late, skipped_runs=tally.skipped_runs + skipped)
    if counted != tally:
        _save_tally(tx, workspace_id, counted)


def add_request(tx: Tx, request: DigestRequest) -> None:
    query = "INSERT INTO digest_requests SELECT coalesce(max(id), 0) + 1, ? FROM digest_requests"
    tx.db.execute(query, (to_json(request),))
    tx.wake(signals.DIGEST_REQUESTS)


def count_requests(db: Reader) -> int:
    return int(db.execute("SELECT count(*) FROM digest_requests").fetchone()[0])


def pop_request(tx: Tx) -> DigestRequest | None:
    if (row := tx.db.execute("SELECT id, body FROM digest_requests ORDER BY id LIMIT 1").fetchone()) is None:
        return None
    tx.db.execute("DELETE FROM digest_requests WHERE id = ?", (row[0],))
    return msgspec.json.decode(row[1], type=DigestRequest)


def _is_behind(db: Reader, position: DigestMark) -> bool:
    return position.seq < event_log.last_seq(db) or position.spending_number < spending.last_number(db)


def _step(db: Reader, before: DigestMark, changed: dict[str, Tally]) -> DigestMark:
    """Adds the next events and costs to their tallies, which it keeps in `changed`. Returns the next mark."""
    seq, endings = _endings_after(db, before.seq)
    for key, ended in endings.items():
        changed[key] = rules.add_endings(changed.get(key) or _tally(db, key), ended)
    number = before.spending_number
    number = max(number, min(number + _COSTS_PER_STEP, spending.last_number(db)))
    for (key, _), usage in spending.recorded_between(db, before.spending_number, number).items():
        tally = changed.get(key) or _tally(db, key)
        changed[key] = replace(tally, usage=total([tally.usage, usage]))
    return before._replace(seq=seq, spending_number=number)


def _endings_after(db: Reader, seq: int) -> tuple[int, dict[str, list[Ending]]]:
    """Reads one step of the log. Returns its last position, and each workspace's endings."""
    endings = defaultdict(list)
    for _ in range(_PAGES_PER_STEP):
        for entry in event_log.page_after(db, seq):
            seq = entry.seq
            if isinstance(ended := entry.event, TurnEnded) and rules.is_told(ended):
                turn = records.turn(db, ended.turn_id)
                if turn and not turn.joins:  # A steering message is a part of the turn that it joined.
                    endings[ended.workspace_id].append(Ending(ended, turn))
    return seq, endings


def _stored_mark(db: Reader) -> DigestMark | None:
    row = db.execute("SELECT seq, spending_number, since, is_first FROM digest_mark").fetchone()
    return DigestMark(row[0], row[1], row[2], bool(row[3])) if row else None


def _save_mark(tx: Tx, new: DigestMark) -> None:
    tx.db.execute("DELETE FROM digest_mark")
    tx.db.execute("INSERT INTO digest_mark VALUES (?, ?, ?, ?)", (*new[:-1], int(new.is_first)))


def _tally(db: Reader, workspace_id: str) -> Tally:
    row = db.execute("SELECT body FROM digest_tallies WHERE workspace_id = ?", (workspace_id,)).fetchone()
    return msgspec.json.decode(row[0], type=Tally) if row else Tally()


def _save_tally(tx: Tx, workspace_id: str, tally: Tally) -> None:
    tx.db.execute(
        "INSERT INTO digest_tallies VALUES (?, ?) ON CONFLICT (workspace_id) "
        "DO UPDATE SET body = excluded.body",
        (workspace_id, to_json(tally)),
    )
