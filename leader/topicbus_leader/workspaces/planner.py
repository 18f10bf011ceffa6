"""The reconciler's decisions: from records, intents, reservations and observations to actions. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum

from msgspec import Struct

from topicbus_leader.telegram.places import Place
from topicbus_leader.workspaces.bindings import Binding
from topicbus_leader.workspaces.evidence import CLEAR, Evidence, Verdict
from topicbus_leader.workspaces.fences import Fence
from topicbus_leader.workspaces.strays import Stray

SPARE_S = 30.0  # Telegram's own view of a topic this young cannot be trusted yet.
CREATION_EXPIRES_S = 600.0
_OFFLINE_FACTOR = 10


class Phase(StrEnum):
    STABLE = "stable"
    PROVISIONING = "provisioning"
    SYNC_REQUIRED = "sync required"
    CLEANUP_REQUIRED = "cleanup required"


class Verb(StrEnum):
    PROVISION = "provision"
    UNDO_CREATION = "undo creation"
    RENAME = "rename"
    CLOSE = "close"
    REOPEN = "reopen"
    PROBE = "probe"
    LEAVE = "leave"  # Carry out what its follower asked for on exit.
    DELETE_TWIN = "delete twin"


class Action(Struct, frozen=True):
    verb: Verb
    epoch: int
    workspace_id: str | None = None
    revision: int = 0
    place: Place | None = None
    title: str = ""


class Record(Struct, frozen=True):
    binding: Binding
    wanted_title: str
    online: bool = False
    waiting: int = 0
    unsent: bool = False
    is_unused: bool = False  # Its first topic is still to be made, and it has never had a turn.
    evidence: Evidence | None = None  # Gathered only where an action could depend on it.


class World(Struct, frozen=True):
    epoch: int
    now: float
    has_topics: bool = True
    records: Sequence[Record] = ()
    strays: Sequence[Stray] = ()
    fences: Sequence[Fence] = ()  # The reservations: nothing else touches a fenced topic.
    seen_s_ago: Mapping[Place, float] = {}
    probe_after_s: float = 60.0


def plan(world: World) -> tuple[Phase, list[Action]]:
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


def _for_binding(world: World, record: Record) -> Iterator[Action]:
    binding, found = record.binding, record.evidence

    def action(verb: Verb) -> Action:
        return Action(
            verb, world.epoch, binding.workspace_id, binding.revision, binding.place, record.wanted_title
        )

    is_inactive = found is not None and found.inactive_since is not None
    if binding.exit_due is not None and world.now >= binding.exit_due and found is not None and is_inactive:
        # Its journal is recovered first, and its last messages go.
        if found.sends == CLEAR and found.work.verdict is not Verdict.UNKNOWN:
            yield action(Verb.LEAVE)
        return
    if not world.has_topics or binding.creating:
        return
    if binding.place is None:
        if record.is_unused and is_inactive and world.now - binding.since > CREATION_EXPIRES_S:
            yield action(Verb.UNDO_CREATION)
        elif (record.online or record.waiting) and not record.unsent and binding.chat_id is not None:
            yield action(Verb.PROVISION)
    elif binding.wish is not None:
        yield action(Verb(binding.wish))
    if binding.title != record.wanted_title:
        yield action(Verb.RENAME)


def _for_stray(world: World, stray: Stray) -> Iterator[Action]:
    if _is_young(world, stray.since) or stray.awaited_delivery is not None:
        return
    if stray.is_twin:
        yield Action(Verb.DELETE_TWIN, world.epoch, place=stray.place)
    elif stray.to_close:
        yield Action(Verb.CLOSE, world.epoch, place=stray.place)


def _probe(world: World, records: Sequence[Record]) -> list[Action]:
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
        Action(Verb.PROBE, world.epoch, binding.workspace_id, binding.revision, binding.place, binding.title)
    ]


def _overdue(world: World, place: Place, online: bool) -> float:
    return world.seen_s_ago.get(place, 1e9) / world.probe_after_s / (1 if online else _OFFLINE_FACTOR)


def _is_young(world: World, since: float) -> bool:
    return abs(world.now - since) < SPARE_S


def _phase(world: World, verbs: set[Verb]) -> Phase:
    if world.has_topics and any(
        each.binding.place is None and (each.online or each.waiting or each.unsent) for each in world.records
    ):
        return Phase.PROVISIONING
    if verbs & {Verb.RENAME, Verb.CLOSE, Verb.REOPEN}:
        return Phase.SYNC_REQUIRED
    leaving = any(each.binding.exit_due is not None for each in world.records)
    if world.fences or leaving or any(stray.is_twin for stray in world.strays):
        return Phase.CLEANUP_REQUIRED
    return Phase.STABLE
