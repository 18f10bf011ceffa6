"""The fence ledger's rows. A fence says "this topic is about to be deleted"; `ledger` moves it along."""

from enum import StrEnum

from msgspec import Struct

from topicbus_leader.model.address import Place
from topicbus_leader.store import bindings
from topicbus_shared.db.transaction import Reader, Tx

SIGNAL = "fences"


class FencePhase(StrEnum):
    FENCED = "fenced"
    ISSUED = "deletion-issued"
    COMMIT_READY = "commit-ready"
    # The ends. Their rows stay for a while, as the record of what happened.
    COMMITTED = "committed"
    REJECTED = "deletion-rejected"
    RELEASED = "released"


_ACTIVE = "phase IN ('fenced', 'deletion-issued', 'commit-ready')"


class Fence(Struct, frozen=True):
    id: int
    operation: str  # What asked for it: a review's id, say.
    workspace_id: str | None  # None for a topic that no workspace owns.
    slot: str | None
    title: str
    chat_id: int | None
    thread_id: int | None
    deletes: bool  # Else only the binding goes: it has no topic, or one that is not ours to delete.
    parks: bool  # A dead owner's waiting prompts are parked, and do not protect.
    phase: str
    at: float
    detail: str  # Why it ended as it did, or why its outcome is unknown.
    alive_at: float | None  # When a probe first found the topic alive.

    @property
    def place(self) -> Place | None:
        return Place(self.chat_id, self.thread_id) if self.chat_id and self.thread_id else None

    @property
    def is_active(self) -> bool:
        return self.phase in (FencePhase.FENCED, FencePhase.ISSUED, FencePhase.COMMIT_READY)

    @property
    def is_unknown(self) -> bool:
        return self.phase == FencePhase.ISSUED and bool(self.detail)

    @property
    def is_at_rest(self) -> bool:
        """Nobody need wait for it any longer."""
        return self.is_unknown or not self.is_active


def get(db: Reader, fence_id: int) -> Fence:
    return _select(db, "id = ?", fence_id)[0]


def active(db: Reader) -> list[Fence]:
    # Left to itself, SQLite would read every ended one too, to have them in order.
    return [Fence(**row) for row in db.execute(f"SELECT * FROM fences WHERE {_ACTIVE} ORDER BY +id")]


def of_operation(db: Reader, operation: str) -> list[Fence]:
    return _select(db, "operation = ?", operation)


def over_workspace(db: Reader, workspace_id: str) -> Fence | None:
    return next(iter(_select(db, f"{_ACTIVE} AND workspace_id = ?", workspace_id)), None)


def over_place(db: Reader, place: Place) -> Fence | None:
    found = _select(db, f"{_ACTIVE} AND chat_id = ? AND thread_id = ?", place.chat_id, place.thread_id)
    return next(iter(found), None)


def holds_up(db: Reader, workspace_id: str) -> bool:
    """Whether its permit is out, so that nothing may be sent to the topic until the outcome is known."""
    fence = over_workspace(db, workspace_id)
    return fence is not None and fence.phase != FencePhase.FENCED


def add(tx: Tx, **fields: object) -> Fence:
    columns, marks = ", ".join(fields), ", ".join("?" * len(fields))
    query = f"INSERT INTO fences (phase, at, {columns}) VALUES ('fenced', ?, {marks})"
    tx.wake(SIGNAL)
    tx.wake(bindings.SIGNAL)
    return get(tx.db, tx.db.execute(query, (tx.now, *fields.values())).lastrowid or 0)


def move(tx: Tx, fence: Fence, phase: FencePhase, detail: str = "", alive_at: float | None = None) -> None:
    query = "UPDATE fences SET phase = ?, detail = ?, alive_at = ?, at = ? WHERE id = ?"
    tx.db.execute(query, (phase, detail, alive_at, tx.now, fence.id))
    tx.wake(bindings.SIGNAL)


def withdraw(tx: Tx, fence: Fence | None, why: str) -> None:
    """Something needs the topic after all. Once the permit is out it is too late, and that must wait."""
    if fence is not None and fence.phase == FencePhase.FENCED:
        move(tx, fence, FencePhase.RELEASED, why)


def prune(tx: Tx, before: float) -> None:
    tx.db.execute(f"DELETE FROM fences WHERE NOT {_ACTIVE} AND at < ?", (before,))


def _select(db: Reader, where: str, *values: object) -> list[Fence]:
    return [Fence(**row) for row in db.execute(f"SELECT * FROM fences WHERE {where} ORDER BY id", values)]
