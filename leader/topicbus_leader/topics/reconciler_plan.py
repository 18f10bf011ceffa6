"""The reconciler's decisions: from records, intents, reservations and observations to actions. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum

from msgspec import Struct

from topicbus_leader.model.address import Place
from topicbus_leader.store.bindings import Binding
from topicbus_leader.store.fences import Fence
from topicbus_leader.store.orphan_topics import OrphanTopic
from topicbus_leader.topics.evidence import CLEAR, Evidence, Protection

SPARE_S = 30.0  # Telegram's own view of a topic this young cannot be trusted yet.
CREATION_EXPIRES_S = 600.0
_OFFLINE_FACTOR = 10


class ReconcilerPhase(StrEnum):
    STABLE = "stable"
    PROVISIONING = "provisioning"
    SYNC_REQUIRED = "sync required"
    CLEANUP_REQUIRED = "cleanup required"


class ActionKind(StrEnum):
    PROVISION = "provision"
    UNDO_CREATION = "undo creation"
    RENAME = "rename"
    CLOSE = "close"
    REOPEN = "reopen"
    PROBE = "probe"
    LEAVE = "leave"  # Carry out what its follower asked for on exit.
    DELETE_TWIN = "delete twin"


class Action(Struct, frozen=True):
    verb: ActionKind
    epoch: int
    workspace_id: str | None = None
    revision: int = 0
    place: Place | None = None
    title: str = ""


class BindingFacts(Struct, frozen=True):
    binding: Binding
    wanted_title: str
    online: bool = False
    waiting: int = 0
    unsent: bool = False
    is_unused: bool = False  # Its first topic is still to be made, and it has never had a turn.
    evidence: Evidence | None = None  # Gathered only where an action could depend on it.


class Facts(Struct, frozen=True):
    epoch: int
    now: float
    has_topics: bool = True
    records: Sequence[BindingFacts] = ()
    strays: Sequence[OrphanTopic] = ()
    fences: Sequence[Fence] = ()  # The reservations: nothing else touches a fenced topic.
    seen_s_ago: Mapping[Place, float] = {}
    probe_after_s: float = 60.0


def plan(world: Facts) -> tuple[ReconcilerPhase, list[Action]]:
    reserved = {key for fence in world.fences for key in (fence.workspace_id, fence.place) if key}
    actions = [
        action
        for record in world.records
        if record.binding.workspace_id not in reserved
        for action in _for_binding(world, record)
    ]
    if world.has_topics:
        owned = {record.binding.place for record in world.records}
        unowned = [stray for stray in world.strays if stray.place not in reserved | owned]
        actions += [action for stray in unowned for action in _for_stray(world, stray)]
        actions += _probe(
            world, [each for each in world.records if each.binding.workspace_id not in reserved]
        )
    return _phase(world, {action.verb for action in actions}), actions


def is_current(action: Action, epoch: int, binding: Binding | None) -> bool:
    """An action planned in another epoch, or for a binding that has changed since, is dropped."""
    if action.epoch != epoch:
        return False
    return action.workspace_id is None or (binding is not None and binding.revision == action.revision)


def _for_binding(world: Facts, record: BindingFacts) -> Iterator[Action]:
    binding, found = record.binding, record.evidence

    def action(verb: ActionKind) -> Action:
        return Action(
            verb, world.epoch, binding.workspace_id, binding.revision, binding.place, record.wanted_title
        )

    is_inactive = found is not None and found.inactive_since is not None
    if binding.exit_due is not None and world.now >= binding.exit_due and found is not None and is_inactive:
        # Its journal is recovered first, and its last messages go.
        if found.sends == CLEAR and found.work.verdict is not Protection.UNKNOWN:
            yield action(ActionKind.LEAVE)
        return
    if not world.has_topics or binding.creating:
        return
    if binding.place is None:
        if record.is_unused and is_inactive and world.now - binding.since > CREATION_EXPIRES_S:
            yield action(ActionKind.UNDO_CREATION)
        elif (record.online or record.waiting) and not record.unsent and binding.chat_id is not None:
            yield action(ActionKind.PROVISION)
    elif binding.wish is not None:
        yield action(ActionKind(binding.wish))
    if binding.title != record.wanted_title:
        yield action(ActionKind.RENAME)


def _for_stray(world: Facts, stray: OrphanTopic) -> Iterator[Action]:
    if _is_young(world, stray.since) or stray.awaited_delivery is not None:
        return
    if stray.is_twin:
        yield Action(ActionKind.DELETE_TWIN, world.epoch, place=stray.place)
    elif stray.to_close:
        yield Action(ActionKind.CLOSE, world.epoch, place=stray.place)


def _probe(world: Facts, records: Sequence[BindingFacts]) -> list[Action]:
    """No update reports a deleted topic, so they are asked after: one at a time, on a spare budget."""
    recently_s = min(world.seen_s_ago.values(), default=float("inf"))
    if (
        not world.probe_after_s
        or recently_s < world.probe_after_s / 4
        or any(each.unsent for each in records)
    ):
        return []
    due = [
        (overdue, binding)
        for record in records
        if (binding := record.binding).place and not _is_young(world, binding.topic_since or 0)
        if (overdue := _overdue(world, binding.place, record.online)) >= 1
    ]
    if not due:
        return []
    _, binding = max(due, key=lambda each: each[0])
    return [
        Action(
            ActionKind.PROBE,
            world.epoch,
            binding.workspace_id,
            binding.revision,
            binding.place,
            binding.title,
        )
    ]


def _overdue(world: Facts, place: Place, online: bool) -> float:
    return world.seen_s_ago.get(place, 1e9) / world.probe_after_s / (1 if online else _OFFLINE_FACTOR)


def _is_young(world: Facts, since: float) -> bool:
    return abs(world.now - since) < SPARE_S


def _phase(world: Facts, verbs: set[ActionKind]) -> ReconcilerPhase:
    if world.has_topics and any(
        each.binding.place is None and (each.online or each.waiting or each.unsent) for each in world.records
    ):
        return ReconcilerPhase.PROVISIONING
    if verbs & {ActionKind.RENAME, ActionKind.CLOSE, ActionKind.REOPEN}:
        return ReconcilerPhase.SYNC_REQUIRED
    leaving = any(each.binding.exit_due is not None for each in world.records)
    if world.fences or leaving or any(stray.is_twin for stray in world.strays):
        return ReconcilerPhase.CLEANUP_REQUIRED
    return ReconcilerPhase.STABLE
