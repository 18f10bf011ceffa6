"""The reconciler's decisions: from the facts about bindings, orphan topics and fences to actions. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum

from msgspec import Struct

from topicbus_leader.model.address import Place
from topicbus_leader.store.bindings import Binding, PendingCall
from topicbus_leader.store.fences import Fence
from topicbus_leader.store.orphan_topics import OrphanTopic
from topicbus_leader.topics.evidence import CLEAR, Evidence, Protection

YOUNG_TOPIC_S = 30.0  # Telegram's own view of a topic this young cannot be trusted yet.
UNUSED_EXPIRES_S = 600.0
_OFFLINE_PROBE_FACTOR = 10  # An offline workspace's topic is probed this many times less often.


class ReconcilerPhase(StrEnum):
    STABLE = "stable"
    PROVISIONING = "provisioning"
    SYNC_REQUIRED = "sync required"
    CLEANUP_REQUIRED = "cleanup required"


class ActionKind(StrEnum):
    PROVISION = "provision"  # Get the workspace a topic.
    UNDO_CREATION = "undo creation"  # Retire a workspace that left before it ever had a topic or a turn.
    RENAME = "rename"
    CLOSE = "close"
    REOPEN = "reopen"
    PROBE = "probe"  # Ask whether the topic still exists.
    RUN_EXIT_ACTION = "run exit action"
    DELETE_DUPLICATE = "delete duplicate"


class Action(Struct, frozen=True):
    kind: ActionKind
    epoch: int
    workspace_id: str | None = None  # None for an orphan topic.
    revision: int = 0
    place: Place | None = None
    title: str = ""


class BindingFacts(Struct, frozen=True):
    binding: Binding
    wanted_title: str
    online: bool = False
    waiting: int = 0
    has_unsent: bool = False
    is_unused: bool = False  # Its first topic is still to be made, and it has never had a turn.
    evidence: Evidence | None = None  # Gathered only where an action could depend on it.


class Facts(Struct, frozen=True):
    epoch: int
    now: float
    has_topics: bool = True
    bindings: Sequence[BindingFacts] = ()
    orphans: Sequence[OrphanTopic] = ()
    due_titles: Mapping[Place, str] = {}  # For orphan topics that have yet to be renamed.
    fences: Sequence[Fence] = ()  # Nothing is planned for a fenced topic.
    probed_s_ago: Mapping[Place, float] = {}
    probe_after_s: float = 60.0


def plan(facts: Facts) -> tuple[ReconcilerPhase, list[Action]]:
    fenced = {key for fence in facts.fences for key in (fence.workspace_id, fence.place) if key}
    unfenced = [bound for bound in facts.bindings if bound.binding.workspace_id not in fenced]
    actions = [action for bound in unfenced for action in _for_binding(facts, bound)]
    if facts.has_topics:
        taken = fenced | {bound.binding.place for bound in facts.bindings}
        orphans = [orphan for orphan in facts.orphans if orphan.place not in taken]
        actions += [action for orphan in orphans for action in _for_orphan(facts, orphan)]
        actions += _next_probe(facts, unfenced)
    return _phase(facts, {action.kind for action in actions}), actions


def is_current(action: Action, epoch: int, binding: Binding | None) -> bool:
    """Checks that the action was planned in this epoch, and that its binding has not changed since."""
    if action.epoch != epoch:
        return False
    return action.workspace_id is None or (binding is not None and binding.revision == action.revision)


def _for_binding(facts: Facts, bound: BindingFacts) -> Iterator[Action]:
    binding, found = bound.binding, bound.evidence

    def action(kind: ActionKind) -> Action:
        return Action(
            kind, facts.epoch, binding.workspace_id, binding.revision, binding.place, bound.wanted_title
        )

    is_inactive = found is not None and found.inactive_since is not None
    if binding.exit_due is not None and facts.now >= binding.exit_due and found is not None and is_inactive:
        # The exit action waits until the journal is recovered and the last messages have been sent.
        if found.sends == CLEAR and found.work.protection is not Protection.UNKNOWN:
            yield action(ActionKind.RUN_EXIT_ACTION)
        return
    if not facts.has_topics or binding.creating:
        return
    if binding.place is None:
        if bound.is_unused and is_inactive and facts.now - binding.bound_at > UNUSED_EXPIRES_S:
            yield action(ActionKind.UNDO_CREATION)
        elif (bound.online or bound.waiting) and not bound.has_unsent and binding.chat_id is not None:
            yield action(ActionKind.PROVISION)
    elif binding.pending_call is not None:
        yield action(ActionKind.CLOSE if binding.pending_call is PendingCall.CLOSE else ActionKind.REOPEN)
    if binding.title != bound.wanted_title:
        yield action(ActionKind.RENAME)


def _for_orphan(facts: Facts, orphan: OrphanTopic) -> Iterator[Action]:
    if title := facts.due_titles.get(orphan.place):
        yield Action(ActionKind.RENAME, facts.epoch, place=orphan.place, title=title)
    if _is_young(facts, orphan.created_at) or orphan.awaited_delivery is not None:
        return
    if orphan.is_duplicate:
        yield Action(ActionKind.DELETE_DUPLICATE, facts.epoch, place=orphan.place)
    elif orphan.to_close:
        yield Action(ActionKind.CLOSE, facts.epoch, place=orphan.place)


def _next_probe(facts: Facts, candidates: Sequence[BindingFacts]) -> list[Action]:
    """Picks the topic that is most overdue for a probe, unless messages wait or one was just probed.

    No update reports that a topic was deleted, so probing is the only way to learn of it.
    """
    since_last_s = min(facts.probed_s_ago.values(), default=float("inf"))
    if (
        not facts.probe_after_s
        or since_last_s < facts.probe_after_s / 4
        or any(bound.has_unsent for bound in candidates)
    ):
        return []
    due = [
        (overdue, binding)
        for bound in candidates
        if (binding := bound.binding).place and not _is_young(facts, binding.topic_since or 0)
        if (overdue := _probe_intervals_passed(facts, binding.place, bound.online)) >= 1
    ]
    if not due:
        return []
    _, binding = max(due, key=lambda pair: pair[0])
    return [
        Action(
            ActionKind.PROBE,
            facts.epoch,
            binding.workspace_id,
            binding.revision,
            binding.place,
            binding.title,
        )
    ]


def _probe_intervals_passed(facts: Facts, place: Place, online: bool) -> float:
    return facts.probed_s_ago.get(place, 1e9) / facts.probe_after_s / (1 if online else _OFFLINE_PROBE_FACTOR)


def _is_young(facts: Facts, created_at: float) -> bool:
    return abs(facts.now - created_at) < YOUNG_TOPIC_S


def _phase(facts: Facts, planned: set[ActionKind]) -> ReconcilerPhase:
    without_topic = [bound for bound in facts.bindings if bound.binding.place is None]
    if facts.has_topics and any(bound.online or bound.waiting or bound.has_unsent for bound in without_topic):
        return ReconcilerPhase.PROVISIONING
    if planned & {ActionKind.RENAME, ActionKind.CLOSE, ActionKind.REOPEN}:
        return ReconcilerPhase.SYNC_REQUIRED
    has_exit_action = any(bound.binding.exit_due is not None for bound in facts.bindings)
    if facts.fences or has_exit_action or any(orphan.is_duplicate for orphan in facts.orphans):
        return ReconcilerPhase.CLEANUP_REQUIRED
    return ReconcilerPhase.STABLE
