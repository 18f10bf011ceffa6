"""The journal's tables, and where its file is."""

import contextlib
import sqlite3
from pathlib import Path

from topicbus_shared.config.home import Home
from topicbus_shared.db import sqlite

# A released script is never edited, so it keeps its own names: `errands` are git actions, and `renewal`
# is a session replacement.
JOURNAL_SCHEMA = sqlite.Schema(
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
        sqlite.Addition("""
        CREATE TABLE checkpoint_details (number INTEGER PRIMARY KEY, undoes BLOB NOT NULL,
                                         head_before TEXT NOT NULL, nested BLOB NOT NULL,
                                         head_after TEXT, deleted BLOB, changed BLOB);
        CREATE TABLE git_intents (seq INTEGER PRIMARY KEY, body BLOB NOT NULL,
                                  is_announced INTEGER NOT NULL DEFAULT 0)
        """),
    ),
)


def journal_file(directory: Path) -> Path:
    return directory / "journal.db"


def journal_files(home: Home) -> list[Path]:
    return [path for path in map(journal_file, sorted(home.workspace("").glob("*"))) if path.exists()]


def open_read_only(file: Path) -> contextlib.closing[sqlite3.Connection]:
    """Opens a journal that another process may own. Raises `StoreError` if it is missing or unusable."""
    return contextlib.closing(sqlite.open_existing(file, JOURNAL_SCHEMA, readonly=True))
