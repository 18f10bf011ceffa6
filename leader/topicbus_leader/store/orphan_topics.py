"""Known topics that no workspace owns: those that a restore replaced, and twins made by mistake."""

from msgspec import Struct
from msgspec.structs import astuple

from topicbus_leader.model.address import Place
from topicbus_leader.store import bindings, dialogs
from topicbus_leader.store.bindings import Binding
from topicbus_shared.db.transaction import Reader, Tx


class OrphanTopic(Struct, frozen=True):
    chat_id: int
    thread_id: int
    workspace_id: str
    title: str
    since: float  # When the topic was made.
    made_by_user: bool
    is_twin: bool  # Nothing was ever sent there.
    awaited_delivery: int | None  # Until the follower has taken this, the restore is not acknowledged.
    to_close: bool

    @property
    def place(self) -> Place:
        return Place(self.chat_id, self.thread_id)


def get(db: Reader, place: Place) -> OrphanTopic | None:
    query = "SELECT * FROM strays WHERE chat_id = ? AND thread_id = ?"
    row = db.execute(query, (place.chat_id, place.thread_id)).fetchone()
    return OrphanTopic(**row) if row else None


def every(db: Reader) -> list[OrphanTopic]:
    return [OrphanTopic(**row) for row in db.execute("SELECT * FROM strays")]


def add_twin(tx: Tx, place: Place, binding: Binding) -> None:
    _add(
        tx,
        OrphanTopic(
            place.chat_id,
            place.thread_id or 0,
            binding.workspace_id,
            binding.title,
            tx.now,
            False,
            True,
            None,
            False,
        ),
    )


def add_replaced(tx: Tx, old: Binding, awaited_delivery: int) -> None:
    assert old.chat_id and old.thread_id
    to_close = old.chat_id < 0 and not old.closed  # A private chat cannot close topics.
    since = old.topic_since or tx.now
    known = (old.chat_id, old.thread_id, old.workspace_id, old.title, since, old.made_by_user)
    _add(tx, OrphanTopic(*known, is_twin=False, awaited_delivery=awaited_delivery, to_close=to_close))


def take_acknowledged(tx: Tx, workspace_id: str, cursor: int | None) -> list[OrphanTopic]:
    """Those whose restore the workspace's follower has now acknowledged. With no cursor, all of them."""
    where = "WHERE workspace_id = ? AND awaited_delivery <= coalesce(?, awaited_delivery)"
    found = [
        OrphanTopic(**row) for row in tx.db.execute(f"SELECT * FROM strays {where}", (workspace_id, cursor))
    ]
    for stray in found:
        update(tx, stray.place, awaited_delivery=None)
    return found


def offer_to_delete(tx: Tx, stray: OrphanTopic, preface: str = "") -> None:
    if bindings.get(tx.db, stray.workspace_id):
        text = (
            f"{preface}Delete the old topic “{stray.title}”, with its messages? The transcript stays on disk."
        )
        dialogs.ask_in_lane(
            tx, stray.workspace_id, dialogs.OldTopicDialog(stray.place), text, dialogs.DELETE_OR_KEEP
        )


def update(tx: Tx, place: Place, **fields: object) -> None:
    assignments = ", ".join(f"{name} = ?" for name in fields)
    values = (*fields.values(), place.chat_id, place.thread_id)
    tx.db.execute(f"UPDATE strays SET {assignments} WHERE chat_id = ? AND thread_id = ?", values)
    tx.wake(bindings.SIGNAL)


def forget(tx: Tx, place: Place) -> None:
    tx.db.execute("DELETE FROM strays WHERE chat_id = ? AND thread_id = ?", (place.chat_id, place.thread_id))
    tx.wake(bindings.SIGNAL)


def _add(tx: Tx, stray: OrphanTopic) -> None:
    tx.db.execute("INSERT OR IGNORE INTO strays VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", astuple(stray))
    tx.wake(bindings.SIGNAL)
