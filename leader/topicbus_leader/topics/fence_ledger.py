"""Every deletion of a topic, whatever its reason, takes these steps. Each is one transaction.

fenced → released, or deletion-issued → deletion-rejected, or commit-ready → committed.
Each step does nothing unless the fence is in the phase before it, so none can happen twice.
"""

from topicbus_leader.model.address import Place
from topicbus_leader.store import bindings, bot_state, fences, orphan_topics, outbox
from topicbus_leader.store.bindings import Binding
from topicbus_leader.store.fences import Fence, FencePhase
from topicbus_leader.topics import evidence
from topicbus_leader.topics.evidence import Evidence
from topicbus_leader.turns import queue
from topicbus_shared.base.text import plural
from topicbus_shared.config.home import Home
from topicbus_shared.db.transaction import Tx

ALIVE_APART_S = 60  # Telegram caches topics for this long, so two sightings closer together are one.


def fence_binding(
    tx: Tx, binding: Binding, operation: str, *, asked: bool, parks: bool = False
) -> Fence | None:
    """Unless the user has `asked` for this very topic to go, one that they made is only unbound."""
    if fences.over_workspace(tx.db, binding.workspace_id):
        return None
    deletes = (
        binding.place is not None and bot_state.has_topics(tx.db) and (asked or not binding.made_by_user)
    )
    return fences.add(
        tx,
        operation=operation,
        workspace_id=binding.workspace_id,
        slot=binding.letter,
        title=binding.title,
        chat_id=binding.chat_id,
        thread_id=binding.thread_id,
        deletes=deletes,
        parks=parks,
    )


def fence_stray(tx: Tx, stray: orphan_topics.OrphanTopic) -> Fence | None:
    if fences.over_place(tx.db, stray.place):
        return None
    place = {"chat_id": stray.chat_id, "thread_id": stray.thread_id}
    return fences.add(
        tx,
        operation="twin" if stray.is_twin else "old topic",
        title=stray.title,
        deletes=True,
        parks=False,
        **place,
    )


def issue(tx: Tx, home: Home, fence_id: int) -> Place | None:
    """Looks at the evidence again. What it returns is the only permit to delete that topic."""
    fence = fences.get(tx.db, fence_id)
    if fence.phase != FencePhase.FENCED:
        return None
    found = _evidence(tx, home, fence)
    if not (found.clear_once_parked if fence.parks else found.all_clear):
        fences.move(tx, fence, FencePhase.RELEASED, found.why)
        return None
    if fence.workspace_id is not None:
        if bindings.require(tx.db, fence.workspace_id).place != fence.place:
            fences.move(tx, fence, FencePhase.RELEASED, "its topic has changed")
            return None
        if found.is_abandoned:
            _park_waiting(tx, bindings.require(tx.db, fence.workspace_id))
    fences.move(tx, fence, FencePhase.ISSUED if fence.deletes else FencePhase.COMMIT_READY)
    return fence.place if fence.deletes else None


def saw_gone(tx: Tx, fence_id: int) -> None:
    if (fence := fences.get(tx.db, fence_id)).phase == FencePhase.ISSUED:
        fences.move(tx, fence, FencePhase.COMMIT_READY)


def saw_alive(tx: Tx, fence_id: int) -> None:
    """A probe found the topic. The deletion may still be on its way, so once is not enough."""
    fence = fences.get(tx.db, fence_id)
    if fence.alive_at is not None and tx.now - fence.alive_at > ALIVE_APART_S:
        reject(tx, fence_id, "the deletion never took effect")
    elif fence.phase == FencePhase.ISSUED:
        fences.move(
            tx, fence, FencePhase.ISSUED, "the topic still seems to be there", fence.alive_at or tx.now
        )


def saw_nothing(tx: Tx, fence_id: int, why: str) -> None:
    if (fence := fences.get(tx.db, fence_id)).phase == FencePhase.ISSUED:
        fences.move(tx, fence, FencePhase.ISSUED, why, fence.alive_at)


def reject(tx: Tx, fence_id: int, why: str) -> None:
    """The binding stays. Any later attempt is a new operation."""
    fence = fences.get(tx.db, fence_id)
    if fence.phase != FencePhase.ISSUED:
        return
    fences.move(tx, fence, FencePhase.REJECTED, why)
    if fence.workspace_id is not None:
        bindings.revise(tx, fence.workspace_id)
    # A review and a new follower have their own ways to hear of it.
    if fence.workspace_id is not None and (fence.operation == "exit" or fence.parks):
        parked = " Its prompts are parked: `topicbus parked retry` queues them again." * fence.parks
        outbox.post(tx, fence.workspace_id, f"This topic could not be deleted, so it stays: {why}.{parked}")
    elif fence.operation == "old topic" and fence.place and (stray := orphan_topics.get(tx.db, fence.place)):
        orphan_topics.offer_to_delete(tx, stray, f"That did not work: {why}. ")


def commit(tx: Tx, home: Home, fence_id: int) -> None:
    fence = fences.get(tx.db, fence_id)
    if fence.phase != FencePhase.COMMIT_READY:
        return
    if fence.workspace_id is None:
        assert fence.place is not None
        orphan_topics.forget(tx, fence.place)
    elif (found := _evidence(tx, home, fence)).all_clear:
        bindings.unbind(tx, fence.workspace_id)
    elif not fence.deletes:
        fences.move(tx, fence, FencePhase.RELEASED, found.why)
        return
    elif fence.place is not None:
        # A prompt or a follower came after the permit. The workspace keeps its slot, and gets a new topic.
        bindings.lose_topic(tx, fence.place)
    fences.move(tx, fence, FencePhase.COMMITTED)


def _evidence(tx: Tx, home: Home, fence: Fence) -> Evidence:
    if fence.workspace_id is not None:
        return evidence.for_binding(tx.db, home, bindings.require(tx.db, fence.workspace_id))
    assert fence.place is not None
    return evidence.for_stray(tx.db, fence.place)


def _park_waiting(tx: Tx, binding: Binding) -> None:
    workspace_id = binding.workspace_id
    count = queue.park_waiting(tx, workspace_id, "it had not run when its dead follower's slot was needed")
    if binding.chat_id is not None:
        name = bindings.label(tx.db, workspace_id)
        text = f"Slot {binding.letter} is needed, so {name} is being retired. Parked its "
        text += f"{plural(count, 'waiting prompt')}: see `topicbus parked`."
        outbox.tell(tx, Place(binding.chat_id, None), text)
