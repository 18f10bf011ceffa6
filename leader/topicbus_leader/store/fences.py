"""The fence ledger's rows. `topics/fence_ledger.py` has the rules by which a fence changes phase."""

from enum import StrEnum

from msgspec import Struct, field

from topicbus_leader.model.address import Place
from topicbus_leader.store import signals
from topicbus_leader.store.bindings import Binding
from topicbus_leader.store.rows import from_row
from topicbus_shared.db.transaction import Reader, Tx

_ACTIVE = "phase IN ('fenced', 'deletion-issued', 'commit-ready')"


class FencePhase(StrEnum):
    FENCED = "fenced"
    ISSUED = "deletion-issued"
    COMMIT_READY = "commit-ready"
    # The three final phases. Their rows stay for a month, as the record of what happened.
    COMMITTED = "committed"
    REJECTED = "deletion-rejected"
    RELEASED = "released"


class FenceCause(StrEnum):
    """The fixed values of `Fence.operation`. A cleanup review and a slot eviction use an id instead."""

    FOLLOWER_EXIT = "exit"
    UNUSED_WORKSPACE = "undo"
    REPLACED_TOPIC = "old topic"
    DUPLICATE_TOPIC = "twin"


class Fence(Struct, frozen=True):
    id: int
    operation: str  # What asked for the deletion.
    workspace_id: str | None  # None for an orphan topic.
    slot: str | None
    title: str
    chat_id: int | None
    thread_id: int | None
    deletes_topic: bool = field(name="deletes")  # If False, only the binding goes.
    parks_prompts: bool = field(name="parks")  # A dead follower's waiting prompts do not protect the topic.
    phase: FencePhase
    at: float
    detail: str  # Why it ended as it did. While it is issued: what the last probe found, if one was made.
    seen_alive_at: float | None = field(name="alive_at")  # When a probe first found the topic still there.

    @property
    def place(self) -> Place | None:
        return Place(self.chat_id, self.thread_id) if self.chat_id and self.thread_id else None

    @property
    def is_active(self) -> bool:
        return self.phase in (FencePhase.FENCED, FencePhase.ISSUED, FencePhase.COMMIT_READY)

    @property
    def is_unknown(self) -> bool:
        """The deletion was issued, and a probe has failed to show that it took effect."""
        return self.phase is FencePhase.ISSUED and bool(self.detail)

    @property
    def is_under_way(self) -> bool:
        """It should end within moments, so it is worth waiting for."""
        return self.is_active and not self.is_unknown


def get(db: Reader, fence_id: int) -> Fence:
    return _select(db, "id = ?", fence_id)[0]


def active(db: Reader) -> list[Fence]:
    # The + keeps SQLite on the index of active fences. Without it, it reads every ended one to sort by id.
    return [from_row(row, Fence) for row in db.execute(f"SELECT * FROM fences WHERE {_ACTIVE} ORDER BY +id")]


def of_operation(db: Reader, operation: str) -> list[Fence]:
    return _select(db, "operation = ?", operation)


def over_workspace(db: Reader, workspace_id: str) -> Fence | None:
    return next(iter(_select(db, f"{_ACTIVE} AND workspace_id = ?", workspace_id)), None)


def over_place(db: Reader, place: Place) -> Fence | None:
    found = _select(db, f"{_ACTIVE} AND chat_id = ? AND thread_id = ?", place.chat_id, place.thread_id)
    return next(iter(found), None)


def blocks_sending(db: Reader, workspace_id: str) -> bool:
    """Checks whether the topic's deletion is issued. Nothing is sent there until its result is known."""
    fence = over_workspace(db, workspace_id)
    return fence is not None and fence.phase is not FencePhase.FENCED


def add_for_binding(
    tx: Tx, binding: Binding, operation: str, *, deletes_topic: bool, parks_prompts: bool
) -> Fence:
    topic = (binding.title, binding.chat_id, binding.thread_id)
    return _add(tx, operation, binding.workspace_id, binding.slot_label, *topic, deletes_topic, parks_prompts)


def add_for_orphan(tx: Tx, place: Place, title: str, cause: FenceCause) -> Fence:
    return _add(tx, cause, None, None, title, place.chat_id, place.thread_id, True, False)


def set_phase(
    tx: Tx, fence: Fence, phase: FencePhase, detail: str = "", seen_alive_at: float | None = None
) -> None:
    query = "UPDATE fences SET phase = ?, detail = ?, alive_at = ?, at = ? WHERE id = ?"
    tx.db.execute(query, (phase, detail, seen_alive_at, tx.now, fence.id))
    tx.wake(signals.BINDINGS)


def release(tx: Tx, fence: Fence | None, reason: str) -> None:
    """Calls a deletion off, because something needs the topic. One that has been issued carries on."""
    if fence is not None and fence.phase is FencePhase.FENCED:
        set_phase(tx, fence, FencePhase.RELEASED, reason)


def prune(tx: Tx, before: float) -> None:
    tx.db.execute(f"DELETE FROM fences WHERE NOT {_ACTIVE} AND at < ?", (before,))


def _add(tx: Tx, *values: object) -> Fence:
    columns = "operation, workspace_id, slot, title, chat_id, thread_id, deletes, parks, phase, at"
    query = f"INSERT INTO fences ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
    tx.wake(signals.NEW_FENCE)
    tx.wake(signals.BINDINGS)
    return get(tx.db, tx.db.execute(query, (*values, FencePhase.FENCED, tx.now)).lastrowid or 0)


def _select(db: Reader, where: str, *values: object) -> list[Fence]:
    rows = db.execute(f"SELECT * FROM fences WHERE {where} ORDER BY id", values)
    return [from_row(row, Fence) for row in rows]
