"""The store's one `leader` row: the epoch, the revision counter and the reconciler's phase."""

from topicbus_leader.model.notes import Note, NoteKind
from topicbus_shared.base.errors import StoreError
from topicbus_shared.db.transaction import Reader, Tx


def epoch(db: Reader) -> int:
    return int(db.execute("SELECT epoch FROM leader").fetchone()[0])


def begin_epoch(tx: Tx) -> int:
    tx.db.execute("UPDATE leader SET epoch = epoch + 1")
    return epoch(tx.db)


def require_epoch(db: Reader, own: int) -> None:
    """Stops a leader from writing once another has begun, which a deleted lock file would allow."""
    if epoch(db) != own:
        raise StoreError("Another leader has taken over this store, so this one stops.")


def next_revision(tx: Tx) -> int:
    """Counts up. The counter is the whole store's, so a binding that is made again never repeats one."""
    tx.db.execute("UPDATE leader SET revision = revision + 1")
    return int(tx.db.execute("SELECT revision FROM leader").fetchone()[0])


def reconciler_phase(db: Reader) -> str:
    return str(db.execute("SELECT phase FROM leader").fetchone()[0])


def set_reconciler_phase(tx: Tx, phase: str) -> None:
    tx.note(Note(NoteKind.PHASE, phase, f"was {reconciler_phase(tx.db)}"))
    tx.db.execute("UPDATE leader SET phase = ?", (phase,))
