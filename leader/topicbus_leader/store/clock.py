"""What the leader last knew of the time, and the SQL that corrects what a wrong clock has stamped."""

import msgspec

from topicbus_leader.store import chat_facts
from topicbus_shared.base.clock import JUMP_S, clock_offset_s
from topicbus_shared.db.transaction import Reader, Tx

_FACT = (0, "clock")  # It belongs to no chat.
# The tables whose `at` decides only how long a row is kept, and which rows are the newest.
_STAMPED_TABLES = ("messages", "receipts", "requests", "questions", "moves", "reviews", "fences")


class ClockRecord(msgspec.Struct, frozen=True):
    reading: float  # The machine's clock.
    offset_s: float  # `clock_offset_s()` at that moment.
    trusted: float  # The true time was at least this.
    last_event: int


def last_record(db: Reader) -> ClockRecord | None:
    stored = chat_facts.get(db, *_FACT)
    return msgspec.json.decode(stored, type=ClockRecord) if stored else None


def save_record(tx: Tx, record: ClockRecord) -> None:
    chat_facts.put(tx, *_FACT, msgspec.json.encode(record).decode())


def unsettled_jump_s(db: Reader) -> float:
    """Measures how far the clock has been set since the stored times were adjusted. It is mostly 0."""
    jump_s = clock_offset_s() - record.offset_s if (record := last_record(db)) else 0.0
    return jump_s if abs(jump_s) > JUMP_S else 0.0


def last_event_time(db: Reader) -> float | None:
    row = db.execute("SELECT at FROM events ORDER BY seq DESC LIMIT 1").fetchone()
    return row[0] if row else None


def last_set_at(db: Reader, workspace_id: str, event_tag: str) -> float:
    """Finds when a workspace last had an event of this kind. Returns 0 if it never had."""
    query = (  # `instr` spares most rows the cost of being parsed.
        "SELECT at FROM events WHERE turn_id IS NULL AND instr(body, ?) > 0 "
        "AND json_extract(body, '$.type') = ? AND json_extract(body, '$.workspace_id') = ? "
        "ORDER BY seq DESC LIMIT 1"
    )
    row = db.execute(query, (event_tag, event_tag, workspace_id)).fetchone()
    return row[0] if row else 0.0


def restamp_turns(tx: Tx, after_event: int, before: float, true_time: float) -> list[float]:
    """Corrects the turns whose events are newer than `after_event`, yet stamped before `before`.

    Returns the earliest and the latest of the wrong stamps, if there are any.
    """
    wrong, values = "FROM events WHERE seq > ? AND at < ?", (after_event, before)
    for table, column, turn in (
        ("turns", "ended_at", "id"),
        ("steps", "at", "turn_id"),
        ("spending", "at", "turn_id"),
    ):
        query = f"UPDATE {table} SET {column} = ? WHERE {turn} IN (SELECT turn_id {wrong}) AND +{column} < ?"
        tx.db.execute(query, (true_time, *values, before))
    return [
        at for at in tx.db.execute(f"SELECT min(at), max(at) {wrong}", values).fetchone() if at is not None
    ]


def restamp_records(tx: Tx, start: float, end: float, true_time: float) -> None:
    for table in _STAMPED_TABLES:
        tx.db.execute(f"UPDATE {table} SET at = ? WHERE at BETWEEN ? AND ?", (true_time, start, end))


def bring_back_from_future(tx: Tx) -> None:
    """Lets each wait that began "in the future" begin now, and keeps the newest rows the newest."""
    for table, column in (
        ("flood_waits", "since"),
        ("fences", "alive_at"),
        ("bindings", "since"),
        ("links", "offline_since"),
        ("messages", "at"),
        ("questions", "at"),
    ):
        tx.db.execute(f"UPDATE {table} SET {column} = ? WHERE {column} > ?", (tx.now, tx.now))
