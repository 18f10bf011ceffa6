"""Which slot and topic each workspace has."""

from msgspec import Struct

from topicbus_leader.orchestration import records
from topicbus_leader.telegram.places import Place
from topicbus_leader.workspaces.slots import lowest_free, slot_label
from topicbus_shared.database import Reader, Tx
from topicbus_shared.errors import Rejected


class Binding(Struct, frozen=True):
    workspace_id: str
    slot: int
    title: str  # Unique, so that a topic's name says whose it is.
    chat_id: int | None  # None while no owner is set.
    thread_id: int | None  # None until its topic is made.
    creating: bool  # A createForumTopic may have gone out, and its outcome is not known.

    @property
    def letter(self) -> str:
        return slot_label(self.slot)


def get(db: Reader, workspace_id: str) -> Binding | None:
    row = db.execute("SELECT * FROM bindings WHERE workspace_id = ?", (workspace_id,)).fetchone()
    return Binding(**row) if row else None


def require(db: Reader, workspace_id: str) -> Binding:
    binding = get(db, workspace_id)
    assert binding is not None, "every workspace is bound when it is admitted"
    return binding


def every(db: Reader) -> list[Binding]:
    return [Binding(**row) for row in db.execute("SELECT * FROM bindings ORDER BY slot")]


def label(db: Reader, lane: str) -> str:
    binding = get(db, lane)
    return binding.title if binding else f"chat {lane.partition(':')[0]}"


def owner_of(db: Reader, place: Place) -> str | None:
    query = "SELECT workspace_id FROM bindings WHERE chat_id = ? AND thread_id = ?"
    row = db.execute(query, (place.chat_id, place.thread_id)).fetchone()
    return row[0] if row else None


def resolve(db: Reader, said: str) -> Binding:
    """The workspace that a user means by a slot or a name. An exact match beats one in another case."""
    named = [(binding, records.workspace(db, binding.workspace_id).name) for binding in every(db)]
    for found in (
        [binding for binding, _ in named if binding.letter == said],
        [binding for binding, name in named if name == said],
        [
            binding
            for binding, name in named
            if said.casefold() in (name.casefold(), binding.title.casefold())
        ],
        [binding for binding, _ in named if binding.letter == said.upper()],
    ):
        if len(found) > 1:
            raise Rejected(f"Several workspaces are named {said}. Use a slot: {_listed(found)}.")
        if found:
            return found[0]
    raise Rejected(f"No workspace is named {said}. There are: {_listed(every(db)) or 'none yet'}.")


def bind(tx: Tx, workspace_id: str, name: str, chat_id: int | None, max_slots: int) -> Binding:
    others = every(tx.db)
    slot = lowest_free({other.slot for other in others}, max_slots)
    if slot is None:
        raise Rejected(f"All {max_slots} slots are taken. Raise `max_slots` and restart the leader.")
    title = " ".join(name.split()) or slot_label(slot)  # As Telegram will write it.
    while title in {other.title for other in others}:
        title += f" ({slot_label(slot)})"
    tx.db.execute("INSERT INTO bindings VALUES (?, ?, ?, ?, NULL, 0)", (workspace_id, slot, title, chat_id))
    return require(tx.db, workspace_id)


def set_creating(tx: Tx, workspace_id: str, creating: bool) -> None:
    tx.db.execute("UPDATE bindings SET creating = ? WHERE workspace_id = ?", (creating, workspace_id))


def set_topic(tx: Tx, workspace_id: str, thread_id: int | None) -> None:
    query = "UPDATE bindings SET thread_id = ?, creating = 0 WHERE workspace_id = ?"
    tx.db.execute(query, (thread_id, workspace_id))


def lose_topic(tx: Tx, workspace_id: str) -> None:
    set_topic(tx, workspace_id, None)


def claim_topic(tx: Tx, place: Place, title: str) -> None:
    """The bot was seen to create this topic. It settles a creation whose reply was lost."""
    if owner_of(tx.db, place) is None:
        query = "UPDATE bindings SET thread_id = ?, creating = 0 WHERE creating AND chat_id = ? AND title = ?"
        tx.db.execute(query, (place.thread_id, place.chat_id, title))


def move_to_chat(tx: Tx, workspace_id: str, chat_id: int) -> None:
    lose_topic(tx, workspace_id)
    tx.db.execute("UPDATE bindings SET chat_id = ? WHERE workspace_id = ?", (chat_id, workspace_id))


def _listed(bindings: list[Binding]) -> str:
    return ", ".join(f"{binding.letter} {binding.title}" for binding in bindings[:30])
