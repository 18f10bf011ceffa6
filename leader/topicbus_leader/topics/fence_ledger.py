"""The fence ledger: the one path by which a topic is deleted, whatever the reason.

Deleting a topic cannot be undone, and the call can be cut short at any point. So it takes these steps:

    fenced ──issue──> deletion-issued ──confirm_gone──> commit-ready ──commit──> committed
      │                     │
      └──> released         └──reject──> deletion-rejected

The rules:

1. A fence only announces a deletion. Anything that needs the topic, such as a prompt or a returning
   follower, releases it.
2. `issue` looks at the evidence again, and returns the only permit for the call. A leader that finds a
   fence already issued may probe the topic, but never calls for its deletion again.
3. While a fence is issued, nothing is sent to its topic. New work waits in the store.
4. `commit` looks at the evidence a last time. If work came after the permit, the workspace keeps its slot
   and gets a new topic.
5. Each step is one transaction, and does nothing unless the fence is in the phase before it.

A fence that only frees a slot, and deletes no topic, goes from fenced straight to commit-ready.
`telegram/topic_deleter.py` drives each fence through these steps and makes the calls.
"""

from topicbus_leader.model.address import Place
from topicbus_leader.store import assignments, bindings, bot_state, fences, lookup, orphan_topics, outbox
from topicbus_leader.store.bindings import Binding
from topicbus_leader.store.fences import Fence, FenceCause, FencePhase
from topicbus_leader.store.orphan_topics import OrphanTopic
from topicbus_leader.topics import evidence, rebind
from topicbus_leader.topics.evidence import Evidence
from topicbus_leader.turns import queue
from topicbus_shared.base.text import plural
from topicbus_shared.config.home import Home
from topicbus_shared.db.transaction import Tx

TOPIC_CACHE_S = 60  # Telegram caches topics for this long, so two probes closer together count as one.


def fence_binding(
    tx: Tx, binding: Binding, operation: str, *, user_confirmed: bool, parks_prompts: bool = False
) -> Fence | None:
    """Fences a workspace's topic. Returns None if it is fenced already.

    A topic that the user made is only unbound, unless they have confirmed that this very topic should go.
    """
    if fences.over_workspace(tx.db, binding.workspace_id):
        return None
    has_topic = binding.place is not None and bot_state.has_topics(tx.db)
    deletes_topic = has_topic and (user_confirmed or not binding.made_by_user)
    return fences.add_for_binding(
        tx, binding, operation, deletes_topic=deletes_topic, parks_prompts=parks_prompts
    )


def fence_orphan(tx: Tx, orphan: OrphanTopic) -> None:
    if not fences.over_place(tx.db, orphan.place):
        cause = FenceCause.DUPLICATE_TOPIC if orphan.is_duplicate else FenceCause.REPLACED_TOPIC
        fences.add_for_orphan(tx, orphan.place, orphan.title, cause)


def issue(tx: Tx, home: Home, fence_id: int) -> Place | None:
    """Checks the evidence again. Returns the topic if it may be deleted: that is the only permit."""
    fence = fences.get(tx.db, fence_id)
    if fence.phase is not FencePhase.FENCED:
        return None
    found = _evidence(tx, home, fence)
    if not (found.clear_once_parked if fence.parks_prompts else found.all_clear):
        fences.release(tx, fence, found.reasons)
        return None
    if fence.workspace_id is not None:
        binding = bindings.require(tx.db, fence.workspace_id)
        if binding.place != fence.place:
            fences.release(tx, fence, "its topic has changed")
            return None
        if found.is_abandoned:
            _park_waiting(tx, binding)
    fences.set_phase(tx, fence, FencePhase.ISSUED if fence.deletes_topic else FencePhase.COMMIT_READY)
    return fence.place if fence.deletes_topic else None


def confirm_gone(tx: Tx, fence_id: int) -> None:
    if (fence := fences.get(tx.db, fence_id)).phase is FencePhase.ISSUED:
        fences.set_phase(tx, fence, FencePhase.COMMIT_READY)


def record_still_there(tx: Tx, fence_id: int) -> None:
    """Records that a probe found the topic. The deletion may be on its way, so one probe is not enough."""
    fence = fences.get(tx.db, fence_id)
    if fence.seen_alive_at is not None and tx.now - fence.seen_alive_at > TOPIC_CACHE_S:
        reject(tx, fence_id, "the deletion never took effect")
    elif fence.phase is FencePhase.ISSUED:
        detail = "the topic still seems to be there"
        fences.set_phase(tx, fence, FencePhase.ISSUED, detail, fence.seen_alive_at or tx.now)


def record_failed_probe(tx: Tx, fence_id: int, reason: str) -> None:
    if (fence := fences.get(tx.db, fence_id)).phase is FencePhase.ISSUED:
        fences.set_phase(tx, fence, FencePhase.ISSUED, reason, fence.seen_alive_at)


def reject(tx: Tx, fence_id: int, reason: str) -> None:
    """Records that the topic was not deleted. Its binding stays, and any later try needs a new fence."""
    fence = fences.get(tx.db, fence_id)
    if fence.phase is not FencePhase.ISSUED:
        return
    fences.set_phase(tx, fence, FencePhase.REJECTED, reason)
    # A cleanup and a follower that waits for a slot read the fence themselves. Other users are told here.
    if fence.workspace_id is not None:
        bindings.revise(tx, fence.workspace_id)
        if fence.operation == FenceCause.FOLLOWER_EXIT or fence.parks_prompts:
            text = f"This topic could not be deleted, so it stays: {reason}."
            if fence.parks_prompts:
                text += " Its prompts are parked: `topicbus parked retry` queues them again."
            outbox.post(tx, fence.workspace_id, text)
    elif (
        fence.operation == FenceCause.REPLACED_TOPIC
        and fence.place
        and (orphan := orphan_topics.get(tx.db, fence.place))
    ):
        rebind.offer_to_delete(tx, orphan, f"That did not work: {reason}. ")


def commit(tx: Tx, home: Home, fence_id: int) -> None:
    """Frees the slot, or forgets the orphan topic, unless new work has come since the permit."""
    fence = fences.get(tx.db, fence_id)
    if fence.phase is not FencePhase.COMMIT_READY:
        return
    if fence.workspace_id is None:
        assert fence.place is not None
        orphan_topics.remove(tx, fence.place)
    elif (found := _evidence(tx, home, fence)).all_clear:
        bindings.remove(tx, fence.workspace_id)
        assignments.remove(tx, fence.workspace_id)
    elif not fence.deletes_topic:
        fences.set_phase(tx, fence, FencePhase.RELEASED, found.reasons)
        return
    elif fence.place is not None:
        bindings.lose_topic(tx, fence.place)
    fences.set_phase(tx, fence, FencePhase.COMMITTED)


def _evidence(tx: Tx, home: Home, fence: Fence) -> Evidence:
    if fence.workspace_id is not None:
        return evidence.for_binding(tx.db, home, bindings.require(tx.db, fence.workspace_id))
    assert fence.place is not None
    return evidence.for_orphan(tx.db, fence.place)


def _park_waiting(tx: Tx, binding: Binding) -> None:
    reason = "it had not run when its dead follower's slot was needed"
    count = queue.park_waiting(tx, binding.workspace_id, reason)
    if binding.chat_id is not None:
        name = lookup.shown_name(tx.db, binding)
        text = f"Slot {binding.slot_label} is needed, so {name} is being retired. Parked its "
        text += f"{plural(count, 'waiting prompt')}: see `topicbus parked`."
        outbox.post_to_place(tx, Place(binding.chat_id, None), text)
