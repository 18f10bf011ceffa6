"""Which slot and topic each workspace has."""

from collections.abc import Iterable

from msgspec import Struct

from topicbus_leader.model.address import Place
from topicbus_leader.model.slots import slot_label
from topicbus_leader.store import records, schema
from topicbus_shared.base.errors import Rejected
from topicbus_shared.db.transaction import Reader, Tx

SIGNAL = "bindings"  # Something that the reconciler looks at has changed.


class Binding(Struct, frozen=True):
    workspace_id: str
    slot: int
    revision: int  # New whenever its topic or its follower is, so an old review or question cannot act on it.
    since: float
    title: str  # As Telegram shows it.
    chat_id: int | None  # None while no owner is set.
    thread_id: int | None  # None until its topic is made.
    topic_since: float | None  # None if it has never had one.
    made_by_user: bool
    closed: bool
    creating: bool  # A createForumTopic may have gone out, and its outcome is not known.
    retried: bool  # One went out after such an outcome, so a twin of its topic may turn up.
    wish: str | None  # "close" or "reopen", until Telegram has done it.
    on_exit: str | None  # "close", "delete", or "disconnect" (delete, and the user has said so).
    exit_due: float | None

    @property
    def letter(self) -> str:
        return slot_label(self.slot)

    @property
    def place(self) -> Place | None:
        return Place(self.chat_id, self.thread_id) if self.chat_id and self.thread_id else None


def get(db: Reader, workspace_id: str) -> Binding | None:
    row = db.execute("SELECT * FROM bindings WHERE workspace_id = ?", (workspace_id,)).fetchone()
    return Binding(**row) if row else None


def require(db: Reader, workspace_id: str) -> Binding:
    if binding := get(db, workspace_id):
        return binding
    workspace = records.workspace(db, workspace_id)
    raise Rejected(
        f"{workspace.name} has no slot any more. Run `{workspace.follow_command}` in {workspace.path}."
    )


def every(db: Reader) -> list[Binding]:
    return [Binding(**row) for row in db.execute("SELECT * FROM bindings ORDER BY slot")]


def live(db: Reader) -> list[Binding]:
    """Without those of deleted workspaces, which only wait for their topics to go."""
    return [each for each in every(db) if not records.workspace(db, each.workspace_id).deleted]


def label(db: Reader, lane: str) -> str:
    """What to call a workspace, or any other lane of the outbox."""
    chat_id, is_fixed, _ = lane.partition(":")
    return f"chat {chat_id}" if is_fixed else records.workspace(db, lane).name


def owner_of(db: Reader, place: Place) -> str | None:
    query = "SELECT workspace_id FROM bindings WHERE chat_id = ? AND thread_id = ?"
    row = db.execute(query, (place.chat_id, place.thread_id)).fetchone()
    return row[0] if row else None


def resolve(db: Reader, said: str) -> Binding:
    """The workspace that a user means by a slot or a name. An exact match beats one in another case."""
    named = [(binding, label(db, binding.workspace_id)) for binding in live(db)]
    loosely = said.casefold()
    for found in (
        [binding for binding, _ in named if binding.letter == said],
        [binding for binding, name in named if name == said],
        [binding for binding, _ in named if binding.title == said],
        [binding for binding, name in named if loosely in (name.casefold(), binding.title.casefold())],
        [binding for binding, _ in named if binding.letter == said.upper()],
    ):
        if len(found) > 1:
            raise Rejected(f"Several workspaces are named {said}. Use a slot: {_listed(db, found)}.")
        if found:
            return found[0]
    raise Rejected(f"No workspace is named {said}. There are: {_listed(db, live(db)) or 'none yet'}.")


def bind(tx: Tx, workspace_id: str, slot: int, chat_id: int | None) -> None:
    tx.db.execute(
        "INSERT INTO bindings (workspace_id, slot, revision, since, title, chat_id) "
        "VALUES (?, ?, ?, ?, '', ?)",
        (workspace_id, slot, schema.next_revision(tx), tx.now, chat_id),
    )
    tx.wake(SIGNAL)


def unbind(tx: Tx, workspace_id: str) -> None:
    tx.db.execute("DELETE FROM bindings WHERE workspace_id = ?", (workspace_id,))
    tx.wake(SIGNAL)


def update(tx: Tx, workspace_id: str, **fields: object) -> None:
    assignments = ", ".join(f"{name} = ?" for name in fields)
    tx.db.execute(
        f"UPDATE bindings SET {assignments} WHERE workspace_id = ?", (*fields.values(), workspace_id)
    )
    tx.wake(SIGNAL)


def revise(tx: Tx, workspace_id: str, **fields: object) -> None:
    """An update after which the binding is no longer the one that was reviewed."""
    update(tx, workspace_id, revision=schema.next_revision(tx), **fields)


def set_topic(tx: Tx, workspace_id: str, thread_id: int | None, *, made_by_user: bool = False) -> None:
    since = {"topic_since": tx.now} if thread_id else {}
    fresh = {"creating": False, "closed": False, "wish": None, "made_by_user": made_by_user}
    revise(tx, workspace_id, thread_id=thread_id, **fresh, **since)


def lose_topic(tx: Tx, place: Place) -> None:
    """The topic is gone. Its workspace, if it still has one, gets another when it needs one."""
    if workspace_id := owner_of(tx.db, place):
        set_topic(tx, workspace_id, None)


def _listed(db: Reader, bindings: Iterable[Binding]) -> str:
    return ", ".join([f"{binding.letter} {label(db, binding.workspace_id)}" for binding in bindings][:30])
