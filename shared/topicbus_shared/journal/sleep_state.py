"""What a journal knows about sleep. It outlives the follower, as a sleep does."""

from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.journal import memory, signals

_SCOPE = "follower"  # In the journal's memory.
_ASLEEP = "asleep"
_ARCHIVED = "archived"


def is_asleep(db: Reader) -> bool:
    """Checks whether the agent was put to sleep, and has not been needed since."""
    return bool(memory.recall(db, _SCOPE, _ASLEEP))


def set_asleep(tx: Tx, is_asleep: bool) -> None:
    memory.remember(tx, _SCOPE, _ASLEEP, "yes" if is_asleep else "")


def is_archived(db: Reader) -> bool:
    # An older version may have applied the latest `Configure`, and stored only that the queue goes on.
    return _is_paused(db) and bool(memory.recall(db, _SCOPE, _ARCHIVED))


def set_archived(tx: Tx, is_archived: bool) -> None:
    memory.remember(tx, _SCOPE, _ARCHIVED, "yes" if is_archived else "")
    tx.wake(signals.CONFIGURATION)


def has_work_waiting(db: Reader) -> bool:
    """Checks for work that needs no further delivery to go on. A prompt under a pause needs one."""
    query = (
        "SELECT 1 FROM journal WHERE renewal IS NOT NULL "
        "OR EXISTS (SELECT 1 FROM queue WHERE running OR unfetched OR NOT paused)"
    )
    return db.execute(query).fetchone() is not None


def _is_paused(db: Reader) -> bool:
    return bool(db.execute("SELECT paused FROM journal").fetchone()[0])
