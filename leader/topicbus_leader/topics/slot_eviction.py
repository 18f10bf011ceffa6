"""Making room for a new workspace when every slot is taken."""

from collections.abc import Mapping

from topicbus_leader.store import bindings, fences
from topicbus_leader.store.fences import Fence
from topicbus_leader.topics import evidence, fence_ledger
from topicbus_leader.topics.evidence import Evidence
from topicbus_shared.config.home import Home
from topicbus_shared.db.transaction import Tx


def pick_victim(found: Mapping[int, Evidence]) -> int | None:
    """The longest-inactive slot that nothing needs; else one that only a dead owner's queue does."""
    inactive = sorted(
        (each.inactive_since, slot) for slot, each in found.items() if each.inactive_since is not None
    )
    clear = [slot for _, slot in inactive if found[slot].all_clear]
    abandoned = [slot for _, slot in inactive if found[slot].clear_once_parked]
    return next(iter(clear or abandoned), None)


def begin(tx: Tx, home: Home, newcomer_id: str, max_slots: int) -> Fence | None:
    """Fences one victim. If an earlier leader did so for this newcomer, that is the one."""
    operation = f"rotation:{newcomer_id}"
    for fence in fences.of_operation(tx.db, operation):
        if fence.is_active:
            return fence
    fenced = {fence.workspace_id for fence in fences.active(tx.db)}
    within = [each for each in bindings.every(tx.db) if each.slot < max_slots]
    if len(within) < max_slots:
        return None
    unfenced = {each.slot: each for each in within if each.workspace_id not in fenced}
    found = {slot: evidence.for_binding(tx.db, home, binding) for slot, binding in unfenced.items()}
    slot = pick_victim(found)
    if slot is None:
        return None
    return fence_ledger.fence_binding(
        tx, unfenced[slot], operation, asked=False, parks=not found[slot].all_clear
    )


def give_up(tx: Tx, home: Home, max_slots: int, tried: Fence | None) -> str:
    """Returns why no slot could be had, for each one."""
    db = tx.db
    if tried is not None:  # Nobody waits for its slot any more.
        fences.withdraw(tx, fences.get(db, tried.id), "Telegram did not answer in time")
        tried = fences.get(db, tried.id)
    lines = [f"All {max_slots} slots are taken:"]
    for binding in bindings.every(db):
        why = evidence.for_binding(db, home, binding).why or "it is idle, so try again"
        if fence := fences.over_workspace(db, binding.workspace_id):
            why = (
                "the outcome of deleting its topic is unknown" if fence.is_unknown else "it is being retired"
            )
        elif tried and tried.workspace_id == binding.workspace_id and tried.detail:
            why = f"it could not be retired: {tried.detail}"
        lines.append(f"  {binding.letter} {bindings.label(db, binding.workspace_id)}: {why}")
    return "\n".join([*lines, "Stop a follower, run `topicbus cleanup`, or raise `max_slots`."])
