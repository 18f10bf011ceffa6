"""The verdict of the workspace's last check, the files that it ran on, and whether another is due.

A check is due if one was asked for, or if a checkpoint that no check has covered holds a change. So a turn,
an undo and a /run all make one due, and the files that a check writes do not.
"""

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.journal import checkpoints, memory

_SCOPE, _KEY, _SCHEDULE_KEY = "workspace", "last check", "check schedule"


class CheckRecord(Struct, frozen=True):
    passed: bool
    summary: str  # Such as "passed in 12 s".
    tree: str  # As `Snapshots.take` gives it. Empty if there was no snapshot.
    tree_after: str = ""  # It differs if the check wrote files, or someone else did meanwhile.
    is_current: bool = True  # No change to the files has been seen since.


class CheckSchedule(Struct, frozen=True):
    """A workspace has one only while it has a check command."""

    covered: int  # The newest checkpoint that needs no further check.
    is_asked: bool = False
    cut_short: int = 0  # How many starts in a row have had no end, as when the follower was killed.


def save(tx: Tx, record: CheckRecord) -> None:
    memory.remember(tx, _SCOPE, _KEY, msgspec.json.encode(record).decode())


def load(db: Reader) -> CheckRecord | None:
    stored = memory.recall(db, _SCOPE, _KEY)
    return msgspec.json.decode(stored, type=CheckRecord) if stored else None


def schedule(db: Reader) -> CheckSchedule | None:
    stored = memory.recall(db, _SCOPE, _SCHEDULE_KEY)
    return msgspec.json.decode(stored, type=CheckSchedule) if stored else None


def has_unchecked_change(db: Reader) -> bool:
    found = schedule(db)
    return found is not None and checkpoints.has_change_after(db, found.covered)


def is_due(db: Reader) -> bool:
    found = schedule(db)
    return found is not None and (found.is_asked or checkpoints.has_change_after(db, found.covered))


def settle(tx: Tx) -> None:
    """Records that no check is due for anything so far."""
    _store(tx, CheckSchedule(checkpoints.newest_number(tx.db)))


def switch_off(tx: Tx) -> None:
    memory.remember(tx, _SCOPE, _SCHEDULE_KEY, "")
    memory.remember(tx, _SCOPE, _KEY, "")


def ask(tx: Tx) -> None:
    if found := schedule(tx.db):
        _store(tx, replace(found, is_asked=True, cut_short=0))


def note_start(tx: Tx) -> None:
    if found := schedule(tx.db):
        _store(tx, replace(found, cut_short=found.cut_short + 1))


def note_cancelled(tx: Tx) -> None:
    if found := schedule(tx.db):
        _store(tx, replace(found, cut_short=0))


def describe(db: Reader, tree: str) -> str:
    """Says in one line what is known of the files that are now in `tree`. Empty if there is no check."""
    record = load(db)
    if record and record.tree and tree in (record.tree, record.tree_after):
        meanwhile = "" if tree == record.tree else " Files changed while it ran."
        return f"{'✅' if record.passed else '❌'} The check {record.summary}.{meanwhile}"
    if is_due(db):
        return "⏳ The check of these files has not ended yet."
    if record is None:
        return "⚪ No check has run yet. /check runs it." if schedule(db) else ""
    have = "have" if record.tree else "may have"
    return f"⚪ The last check {record.summary}, but files {have} changed since."


def _store(tx: Tx, new: CheckSchedule) -> None:
    memory.remember(tx, _SCOPE, _SCHEDULE_KEY, msgspec.json.encode(new).decode())
