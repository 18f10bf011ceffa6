"""The schedules, agents' proposals of one (table `schedule_proposals`), and the user's time zone."""

import msgspec

from topicbus_leader.model.schedule import Schedule
from topicbus_leader.store import chat_facts, signals
from topicbus_leader.store.rows import to_json
from topicbus_shared.db.transaction import Reader, Tx

_ZONE_FACT = (0, "zone")  # It belongs to no chat.


def save(tx: Tx, schedule: Schedule) -> None:
    tx.db.execute(
        "INSERT INTO schedules VALUES (?, ?, ?, ?, ?) "
        "ON CONFLICT (id) DO UPDATE SET due_at = excluded.due_at, body = excluded.body",
        (schedule.id, schedule.workspace_id, tx.now, schedule.due_at, to_json(schedule)),
    )
    tx.wake(signals.SCHEDULES)


def remove(tx: Tx, schedule_id: str) -> None:
    tx.db.execute("DELETE FROM schedules WHERE id = ?", (schedule_id,))


def get(db: Reader, schedule_id: str) -> Schedule | None:
    return next(iter(_read(db, "SELECT body FROM schedules WHERE id = ?", schedule_id)), None)


def every(db: Reader) -> list[Schedule]:
    """Reads them all, the oldest first."""
    return _read(db, "SELECT body FROM schedules ORDER BY created_at, id")


def made_by(db: Reader, chat_id: int, message_id: int) -> Schedule | None:
    return next((each for each in every(db) if each.command == (chat_id, message_id)), None)


def due(db: Reader, now: float, limit: int) -> list[Schedule]:
    query = "SELECT body FROM schedules WHERE due_at <= ? ORDER BY due_at, created_at LIMIT ?"
    return _read(db, query, now, limit)


def next_due_at(db: Reader) -> int | None:
    due_at: int | None = db.execute("SELECT min(due_at) FROM schedules").fetchone()[0]
    return due_at


def count(db: Reader) -> int:
    return int(db.execute("SELECT count(*) FROM schedules").fetchone()[0])


def count_in(db: Reader, workspace_id: str) -> int:
    query = "SELECT count(*) FROM schedules WHERE workspace_id = ?"
    return int(db.execute(query, (workspace_id,)).fetchone()[0])


def remove_all_in(tx: Tx, workspace_id: str) -> None:
    tx.db.execute("DELETE FROM schedules WHERE workspace_id = ?", (workspace_id,))
    tx.db.execute("DELETE FROM schedule_proposals WHERE workspace_id = ?", (workspace_id,))


def is_id_taken(db: Reader, schedule_id: str) -> bool:
    query = "SELECT 1 FROM schedules WHERE id = ? UNION SELECT 1 FROM schedule_proposals WHERE id = ?"
    return db.execute(query, (schedule_id, schedule_id)).fetchone() is not None


def add_proposal(tx: Tx, schedule: Schedule) -> None:
    values = (schedule.id, schedule.workspace_id, tx.now, to_json(schedule))
    tx.db.execute("INSERT INTO schedule_proposals VALUES (?, ?, ?, ?)", values)


def open_proposal(db: Reader, schedule_id: str, since: float) -> Schedule | None:
    query = "SELECT body FROM schedule_proposals WHERE id = ? AND at >= ? AND body IS NOT NULL"
    return next(iter(_read(db, query, schedule_id, since)), None)


def close_proposal(tx: Tx, schedule_id: str) -> None:
    """Keeps its row, which still counts towards the rate."""
    tx.db.execute("UPDATE schedule_proposals SET body = NULL WHERE id = ?", (schedule_id,))


def close_all_proposals(tx: Tx) -> None:
    tx.db.execute("UPDATE schedule_proposals SET body = NULL")


def count_proposals(db: Reader, workspace_id: str, since: float) -> tuple[int, int]:
    """Counts those made since then, and those of them that are open."""
    query = "SELECT count(*), count(body) FROM schedule_proposals WHERE workspace_id = ? AND at >= ?"
    made, still_open = db.execute(query, (workspace_id, since)).fetchone()
    return made, still_open


def prune_proposals(tx: Tx, before: float) -> None:
    tx.db.execute("DELETE FROM schedule_proposals WHERE at < ?", (before,))
    tx.db.execute("UPDATE schedule_proposals SET at = ? WHERE at > ?", (tx.now, tx.now))  # A clock set back.


def chosen_zone(db: Reader) -> str | None:
    return chat_facts.get(db, *_ZONE_FACT)


def choose_zone(tx: Tx, zone: str) -> None:
    chat_facts.put(tx, *_ZONE_FACT, zone)


def _read(db: Reader, query: str, *values: object) -> list[Schedule]:
    return [msgspec.json.decode(body, type=Schedule) for (body,) in db.execute(query, values).fetchall()]
