"""A workspace's journal: its layout, its owner, its unsent reports and its place in both streams.

The follower writes it. So does the leader, briefly, when it recovers a dead follower's work.
"""

import secrets
from collections.abc import Iterable
from pathlib import Path

import msgspec

from topicbus_protocol import codec
from topicbus_protocol.items import (
    Birth,
    Errand,
    Report,
)
from topicbus_protocol.messages import Position
from topicbus_shared import schema
from topicbus_shared.paths import Home
from topicbus_shared.transaction import Reader, Tx

PROMPTS = "prompts"  # Signals for Database.signal().
REPORTS = "reports"
RENEWAL = "renewal"
FILES = "files"
ERRANDS = "errands"

OF_SESSION = ""  # In place of an agent: what is remembered under it goes when the session is replaced.


SCHEMA = schema.Schema(
    application_id=0x54424A31,  # "TBJ1"
    migrations=(
        """
        CREATE TABLE journal (
            owner BLOB,
            marker TEXT NOT NULL DEFAULT '',
            renewal TEXT,
            renewal_session TEXT NOT NULL DEFAULT '',
            paused INTEGER NOT NULL DEFAULT 0,
            default_model TEXT NOT NULL DEFAULT '',
            leader_store_id TEXT NOT NULL DEFAULT '',
            void_through INTEGER NOT NULL DEFAULT 0,
            delivery_cursor INTEGER NOT NULL DEFAULT 0,
            report_head INTEGER NOT NULL DEFAULT 0,
            report_acked INTEGER NOT NULL DEFAULT 0
        );
        INSERT INTO journal DEFAULT VALUES;
        CREATE TABLE queue (seq INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, body BLOB NOT NULL,
                            running INTEGER NOT NULL DEFAULT 0, rank INTEGER NOT NULL,
                            unfetched INTEGER NOT NULL, fetch_failure TEXT NOT NULL, ending BLOB);
        CREATE INDEX queue_unfetched ON queue (rank) WHERE unfetched;
        CREATE INDEX queue_order ON queue (rank);
        CREATE INDEX queue_running ON queue (seq) WHERE running;
        CREATE TABLE ended (number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, outcome TEXT NOT NULL);
        CREATE TABLE memory (key TEXT PRIMARY KEY, agent TEXT NOT NULL, value TEXT NOT NULL);
        CREATE TABLE reports (seq INTEGER PRIMARY KEY, body BLOB NOT NULL);
        CREATE TABLE errands (seq INTEGER PRIMARY KEY, body BLOB NOT NULL);

        -- The follower's git/history.py
        CREATE TABLE checkpoints (number INTEGER PRIMARY KEY AUTOINCREMENT, label TEXT NOT NULL,
                                  before TEXT NOT NULL, after TEXT, exact INTEGER NOT NULL,
                                  is_undo INTEGER NOT NULL, taken_at REAL NOT NULL,
                                  unseen BLOB NOT NULL, folders BLOB NOT NULL, private BLOB NOT NULL)
        """,
    ),
)


def file_in(directory: Path) -> Path:
    return directory / "journal.db"


def files_of(home: Home) -> list[Path]:
    return [path for path in map(file_in, sorted(home.workspace("").glob("*"))) if path.exists()]


def owner(db: Reader) -> Birth | None:
    stored = db.execute("SELECT owner FROM journal").fetchone()[0]
    return msgspec.json.decode(stored, type=Birth) if stored else None


def marker(db: Reader) -> str:
    return str(db.execute("SELECT marker FROM journal").fetchone()[0])


def claim(tx: Tx, birth: Birth) -> None:
    tx.db.execute("UPDATE journal SET owner = ?", (msgspec.json.encode(birth),))


def renew_marker(tx: Tx) -> str:
    """Call it only when nothing carries the old marker any more."""
    new = secrets.token_hex(16)
    tx.db.execute("UPDATE journal SET marker = ?", (new,))
    return new


def recall(db: Reader, agent: str, key: str) -> str:
    """What was remembered under this key, if it was for this agent."""
    row = db.execute("SELECT value FROM memory WHERE key = ? AND agent = ?", (key, agent)).fetchone()
    return row[0] if row else ""


def remember(tx: Tx, agent: str, key: str, value: str) -> None:
    tx.db.execute("INSERT OR REPLACE INTO memory VALUES (?, ?, ?)", (key, agent, value))


def position(db: Reader) -> Position:
    row = db.execute("SELECT leader_store_id, delivery_cursor, report_acked, report_head FROM journal")
    return Position(schema.store_id(db), *row.fetchone())


def default_model(db: Reader) -> str:
    return str(db.execute("SELECT default_model FROM journal").fetchone()[0])


def next_errand(db: Reader) -> tuple[int, Errand] | None:
    row = db.execute("SELECT seq, body FROM errands ORDER BY seq LIMIT 1").fetchone()
    return (row[0], msgspec.msgpack.decode(row[1], type=Errand)) if row else None


def end_errand(tx: Tx, seq: int, result: Report) -> None:
    tx.db.execute("DELETE FROM errands WHERE seq = ?", (seq,))
    report(tx, result)


def report(tx: Tx, item: Report) -> None:
    tx.db.execute("UPDATE journal SET report_head = report_head + 1")
    tx.db.execute("INSERT INTO reports SELECT report_head, ? FROM journal", (codec.encode(item),))
    tx.wake(REPORTS)


def reports(db: Reader, after: int, limit: int) -> Iterable[tuple[int, bytes]]:
    return db.execute("SELECT seq, body FROM reports WHERE seq > ? ORDER BY seq LIMIT ?", (after, limit))


def drop_reports(tx: Tx, through: int) -> None:
    tx.db.execute("DELETE FROM reports WHERE seq <= ?", (through,))
    tx.db.execute("UPDATE journal SET report_acked = max(report_acked, ?)", (through,))
