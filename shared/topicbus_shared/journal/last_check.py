"""The verdict of the workspace's last check, and the files that it ran on."""

import msgspec
from msgspec import Struct

from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.journal import memory

_SCOPE, _KEY = "workspace", "last check"


class CheckRecord(Struct, frozen=True):
    passed: bool
    summary: str  # Such as "passed in 12 s".
    tree: str  # As `Snapshots.take` gives it. Empty if there was no snapshot.


def save(tx: Tx, record: CheckRecord) -> None:
    memory.remember(tx, _SCOPE, _KEY, msgspec.json.encode(record).decode())


def load(db: Reader) -> CheckRecord | None:
    stored = memory.recall(db, _SCOPE, _KEY)
    return msgspec.json.decode(stored, type=CheckRecord) if stored else None


def describe(db: Reader, tree: str) -> str:
    """Says in one line what is known of the files that are now in `tree`. Empty if no check has run."""
    if (record := load(db)) is None:
        return ""
    if record.tree != tree:
        return f"⚪ The last check {record.summary}, but files have changed since."
    return f"{'✅' if record.passed else '❌'} The check {record.summary}."
