"""What the next digest will tell (tables `digest_mark`, `digest_tallies` and `digest_requests`).

The rules:

1. The tallies hold every turn that ended after the last digest, up to the mark: a position in the event log.
   The two move in one commit, so no clock and no kill can make a turn count twice, or not at all.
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
from topicbus_leader.model.digest import Tally
from topicbus_leader.model.events import TurnEnded
from topicbus_leader.model.user_message import CONTINUE_PREFACE, prompt_excerpt
from topicbus_leader.store import event_log, records, signals
from topicbus_leader.store.rows import to_json
from topicbus_shared.db.transaction import Reader, Tx

FIRST_SPAN_S = 86_400

_PAGES_PER_STEP = 5  # Some milliseconds, since every workspace waits for a write.


class DigestMark(NamedTuple):
    seq: int  # The last event that the tallies hold.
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
    return DigestMark(event_log.last_seq_before(db, now - FIRST_SPAN_S), now - FIRST_SPAN_S, is_first=True)


def begin(tx: Tx) -> None:
    """Sets the first mark, unless there is one."""
    if _stored_mark(tx.db) is None:
        _save_mark(tx, mark(tx.db, tx.now))


def catch_up_some(tx: Tx) -> bool:
    """Moves the mark a step towards the log's end. Returns whether there is more to do."""
    if (before := _stored_mark(tx.db)) is None:
        return False
    seq, endings = _endings_after(tx.db, before.seq)
    for workspace_id, ended in endings.items():
        _save_tally(tx, workspace_id, rules.add_endings(_tally(tx.db, workspace_id), ended))
    if seq != before.seq:
        _save_mark(tx, before._replace(seq=seq))
    return seq < event_log.last_seq(tx.db)


def tallies(db: Reader, after: DigestMark) -> dict[str, Tally]:
    """Reads each workspace's tally, with all that the log holds after the mark. A write catches up first."""
    rows = db.execute("SELECT workspace_id, body FROM digest_tallies")
    found = {workspace_id: msgspec.json.decode(body, type=Tally) for workspace_id, body in rows}
    seq, end = after.seq, event_log.last_seq(db)
    while seq < end:
        seq, endings = _endings_after(db, seq)
        for workspace_id, ended in endings.items():
            found[workspace_id] = rules.add_endings(found.get(workspace_id, Tally()), ended)
    return found


def start_again(tx: Tx) -> None:
    """Records that all up to now has been told."""
    tx.db.execute("DELETE FROM digest_tallies")
    _save_mark(tx, DigestMark(event_log.last_seq(tx.db), tx.now, is_first=False))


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


def _endings_after(db: Reader, seq: int) -> tuple[int, dict[str, list[tuple[TurnEnded, str]]]]:
    """Reads one step of the log. Returns its last position, and each workspace's endings and prompts."""
    endings = defaultdict(list)
    for _ in range(_PAGES_PER_STEP):
        for entry in event_log.page_after(db, seq):
            seq = entry.seq
            if isinstance(ended := entry.event, TurnEnded) and rules.is_told(ended):
                turn = records.turn(db, ended.turn_id)
                if turn and not turn.joins:  # A steering message is a part of the turn that it joined.
                    words = turn.text.removeprefix(CONTINUE_PREFACE) or ", ".join(
                        file.name for file in turn.files
                    )
                    endings[ended.workspace_id].append((ended, prompt_excerpt(words)))
    return seq, endings


def _stored_mark(db: Reader) -> DigestMark | None:
    row = db.execute("SELECT seq, since, is_first FROM digest_mark").fetchone()
    return DigestMark(row[0], row[1], bool(row[2])) if row else None


def _save_mark(tx: Tx, new: DigestMark) -> None:
    tx.db.execute("DELETE FROM digest_mark")
    tx.db.execute("INSERT INTO digest_mark VALUES (?, ?, ?)", (new.seq, new.since, int(new.is_first)))


def _tally(db: Reader, workspace_id: str) -> Tally:
    row = db.execute("SELECT body FROM digest_tallies WHERE workspace_id = ?", (workspace_id,)).fetchone()
    return msgspec.json.decode(row[0], type=Tally) if row else Tally()


def _save_tally(tx: Tx, workspace_id: str, tally: Tally) -> None:
    tx.db.execute(
        "INSERT INTO digest_tallies VALUES (?, ?) ON CONFLICT (workspace_id) "
        "DO UPDATE SET body = excluded.body",
        (workspace_id, to_json(tally)),
    )
