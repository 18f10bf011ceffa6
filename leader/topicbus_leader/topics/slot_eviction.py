"""Retiring one idle workspace when a new one needs a slot and all are taken."""

from collections.abc import Mapping

from topicbus_leader.store import bindings, fences, records
from topicbus_leader.store.fences import Fence
from topicbus_leader.topics import evidence, fence_ledger
from topicbus_leader.topics.evidence import Evidence
from topicbus_shared.config.home import Home
from topicbus_shared.db.transaction import Tx


def choose_slot(by_slot: Mapping[int, Evidence]) -> int | None:
    """Picks the longest-inactive slot that nothing needs, or else one with only a dead follower's queue."""
    inactive = sorted(
        (found.inactive_since, slot) for slot, found in by_slot.items() if found.inactive_since is not None
    )
    clear = [slot for _, slot in inactive if by_slot[slot].all_clear]
    abandoned = [slot for _, slot in inactive if by_slot[slot].clear_once_parked]
    return next(iter(clear or abandoned), None)


def begin(tx: Tx, home: Home, newcomer_id: str, max_slots: int) -> Fence | None:
    """Fences one workspace's topic. If an earlier leader did so for this newcomer, that fence is returned."""
    operation = f"rotation:{newcomer_id}"
    for fence in fences.of_operation(tx.db, operation):
        if fence.is_active:
            return fence
    within_limit = [binding for binding in bindings.every(tx.db) if binding.slot < max_slots]
    if len(within_limit) < max_slots:
        return None
    fenced = {fence.workspace_id for fence in fences.active(tx.db)}
    unfenced = {binding.slot: binding for binding in within_limit if binding.workspace_id not in fenced}
    by_slot = {slot: evidence.for_binding(tx.db, home, binding) for slot, binding in unfenced.items()}
    if (slot := choose_slot(by_slot)) is None:
        return None
    parks_prompts = not by_slot[slot].all_clear
    return fence_ledger.fence_binding(
        tx, unfenced[slot], operation, user_confirmed=False, parks_prompts=parks_prompts
    )


def give_up(tx: Tx, home: Home, max_slots: int, tried: Fence | None) -> str:
    """Calls off the eviction that was tried. Returns the newcomer's error, which says why each slot stays."""
    db = tx.db
    if tried is not None:
        fences.release(tx, fences.get(db, tried.id), "Telegram did not answer in time")
        tried = fences.get(db, tried.id)
    lines = [f"All {max_slots} slots are taken:"]
    for binding in bindings.every(db):
        reason = evidence.for_binding(db, home, binding).reasons or "it is idle, so try again"
        if fence := fences.over_workspace(db, binding.workspace_id):
            reason = (
                "the outcome of deleting its topic is unknown" if fence.is_unknown else "it is being retired"
            )
        elif tried and tried.workspace_id == binding.workspace_id and tried.detail:
            reason = f"it could not be retired: {tried.detail}"
        lines.append(f"  {binding.slot_label} {records.name_of(db, binding.workspace_id)}: {reason}")
    return "\n".join([*lines, "/disconnect a workspace, run `topicbus cleanup`, or raise `max_slots`."])
