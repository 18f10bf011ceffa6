"""The /run that has begun and not ended. It is never begun again: the journal's next owner tells of it."""

from topicbus_protocol.items import Notice
from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.journal import checkpoints, memory, reports

_SCOPE, _KEY = "workspace", "running command"


def begin(tx: Tx, label: str) -> None:
    memory.remember(tx, _SCOPE, _KEY, label)


def running(db: Reader) -> str:
    """Reads its label, such as "/run make". It is empty if none runs."""
    return memory.recall(db, _SCOPE, _KEY)


def finish(tx: Tx) -> None:
    memory.remember(tx, _SCOPE, _KEY, "")


def report_cut_short(tx: Tx) -> None:
    """Tells the user and the agent of a /run whose follower has stopped, if there is one."""
    if not (label := running(tx.db)):
        return
    finish(tx)
    checkpoints.add_note(tx, f"[The user's “{label}” was cut short. It may have changed files.]")
    text = f"⚠️ “{label}” was cut short when its follower stopped, and is not run again."
    has_checkpoint = checkpoints.newest_number(tx.db) in checkpoints.without_end(tx.db)
    reports.add(tx, Notice(text + " /diff shows what it changed." * has_checkpoint))
