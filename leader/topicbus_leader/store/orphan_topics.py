"""Known topics that no workspace owns (table `strays`): those that a rebind replaced, and duplicates."""

from msgspec import Struct, field
from msgspec.structs import astuple

from topicbus_leader.model.address import Place, is_group
from topicbus_leader.store import signals
from topicbus_leader.store.bindings import Binding
from topicbus_leader.store.rows import from_row
from topicbus_shared.db.transaction import Reader, Tx

_AT = "chat_id = ? AND thread_id = ?"


class OrphanTopic(Struct, frozen=True):
    chat_id: int
    thread_id: int
    workspace_id: str  # The workspace that had it, or that it was made for.
    title: str
    created_at: float = field(name="since")
    made_by_user: bool = False
    is_duplicate: bool = field(name="is_twin", default=False)  # A retried creation made it, and it is unused.
    awaited_delivery: int | None = None  # It is left alone until the follower acknowledges this delivery.
    to_close: bool = False

    @property
    def place(self) -> Place:
        return Place(self.chat_id, self.thread_id)


def get(db: Reader, place: Place) -> OrphanTopic | None:
    row = db.execute(f"SELECT * FROM strays WHERE {_AT}", (place.chat_id, place.thread_id)).fetchone()
    return from_row(row, OrphanTopic) if row else None


def every(db: Reader) -> list[OrphanTopic]:
    return [from_row(row, OrphanTopic) for row in db.execute("SELECT * FROM strays ORDER BY rowid")]


def add_duplicate(tx: Tx, place: Place, binding: Binding) -> None:
    topic = (place.chat_id, place.thread_id or 0, binding.workspace_id, binding.title)
    _add(tx, OrphanTopic(*topic, tx.now, is_duplicate=True))


def add_replaced(tx: Tx, old: Binding, awaited_delivery: int) -> None:
    assert old.chat_id and old.thread_id
    topic = (
        old.chat_id,
        old.thread_id,
        old.workspace_id,
        old.title,
        old.topic_since or tx.now,
        old.made_by_user,
    )
    to_close = is_group(old.chat_id) and not old.closed
    _add(tx, OrphanTopic(*topic, awaited_delivery=awaited_delivery, to_close=to_close))


def acknowledge(tx: Tx, workspace_id: str, cursor: int | None) -> list[OrphanTopic]:
    """Ends the wait for deliveries up to `cursor`, or for all. Returns the topics that were waiting."""
    query = (
        "SELECT * FROM strays WHERE workspace_id = ? AND awaited_delivery <= coalesce(?, awaited_delivery)"
    )
    orphans = [from_row(row, OrphanTopic) for row in tx.db.execute(query, (workspace_id, cursor))]
    for orphan in orphans:
        _set(tx, orphan.place, "awaited_delivery = NULL")
    return orphans


def stop_treating_as_duplicate(tx: Tx, place: Place) -> None:
    """Keeps the reconciler from deleting the topic unasked."""
    _set(tx, place, "is_twin = 0")


def record_title(tx: Tx, place: Place, title: str) -> None:
    _set(tx, place, "title = ?", title)


def record_closed(tx: Tx, place: Place) -> None:
    _set(tx, place, "to_close = 0")


def remove(tx: Tx, place: Place) -> None:
    tx.db.execute(f"DELETE FROM strays WHERE {_AT}", (place.chat_id, place.thread_id))
    tx.wake(signals.BINDINGS)


def _add(tx: Tx, orphan: OrphanTopic) -> None:
    tx.insert("INSERT INTO strays VALUES {} ON CONFLICT DO NOTHING", [astuple(orphan)])
    tx.wake(signals.BINDINGS)


def _set(tx: Tx, place: Place, assignments: str, *values: object) -> None:
    tx.db.execute(f"UPDATE strays SET {assignments} WHERE {_AT}", (*values, place.chat_id, place.thread_id))
    tx.wake(signals.BINDINGS)
