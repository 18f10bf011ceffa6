"""Which workspace needs the user: one word for each, and the groups that the dashboard shows."""

import math
from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import TypeVar

from msgspec import Struct

from topicbus_leader.model import commands, workspace_rules
from topicbus_leader.model.state import ApprovalRecord, ModelState, TurnState, WorkspaceRecord
from topicbus_leader.store import (
    approval_records,
    bindings,
    bot_state,
    followers,
    last_checks,
    lookup,
    records,
    unrouted,
)
from topicbus_leader.store.bindings import Binding
from topicbus_shared.base.times import show_when
from topicbus_shared.db.transaction import Reader

T = TypeVar("T")

_READ_ALL_S = 60.0


class Activity(StrEnum):
    """A workspace's state in one word. The dashboard lists its groups in this order."""

    NEEDS_YOU = "needs you"
    WORKING = "working"
    IDLE = "idle"
    OFFLINE = "offline"
    SNOOZED = "snoozed"
    SETTLED = "settled"


class WorkspaceSummary(Struct, frozen=True):
    binding: Binding
    workspace: WorkspaceRecord
    activity: Activity
    remark: str  # Such as "2 waiting" or "last turn failed".
    name: str  # As the chat calls it.
    refused: frozenset[str]  # Which of "settle" and "snooze" the rules would refuse now.
    is_check_failing: bool = False


class HeldSummary(Struct, frozen=True):
    """The messages that wait in one place for the user to choose their workspace."""

    count: int
    first_text: str


def summarize(db: Reader, binding: Binding, now: float, *, online: bool) -> WorkspaceSummary:
    workspace = records.workspace(db, binding.workspace_id)
    approvals = approval_records.open_in(db, workspace.id)
    activity = _activity(workspace, now, online=online, is_asking=bool(approvals))
    remarks = []
    if activity is Activity.SNOOZED:
        remarks.append(f"until {show_when(workspace.snoozed_until or 0, now)}")
    if workspace.pause:
        remarks.append(workspace.pause.describe(now))
    if workspace.waiting:
        remarks.append(f"{workspace.waiting:,} waiting")
    is_quiet = not (workspace.running or workspace.waiting or workspace.pause)
    last = records.last_ended_turn(db, workspace.id) if is_quiet else None
    if last and last.state in (TurnState.FAILED, TurnState.INTERRUPTED) and activity is not Activity.SETTLED:
        remarks.append(f"last turn {last.state}")
    if is_failing := activity is not Activity.SETTLED and last_checks.is_failing(db, workspace.id):
        remarks.append("check failed")
    name, refused = lookup.shown_name(db, binding), _refused(workspace, approvals, now, online=online)
    return WorkspaceSummary(binding, workspace, activity, ", ".join(remarks), name, refused, is_failing)


def summarize_all(db: Reader, now: float) -> list[WorkspaceSummary]:
    offline = {follower.workspace_id for follower in followers.offline(db) if not follower.is_on_call}
    return [
        summarize(db, binding, now, online=binding.workspace_id not in offline)
        for binding in bindings.live(db)
    ]


class Summaries:
    """Owns the latest summary of every workspace, so that a change to one does not read them all."""

    def __init__(self) -> None:
        self._by_id: dict[str, WorkspaceSummary] = {}  # In the order of their slots.
        self._timed: set[str] = set()  # Those that time alone can change: the snoozed and the paused.
        self._read_all_at = -math.inf
        self._has_topics = True

    def read(self, db: Reader, now: float, changed_ids: Iterable[str]) -> list[WorkspaceSummary]:
        """Returns what `summarize_all` would. `changed_ids` are those signalled since the last call."""
        has_topics = bot_state.has_topics(db)
        # Retention raises no signal when it deletes the failed turn that a remark is about.
        if has_topics != self._has_topics or abs(now - self._read_all_at) >= _READ_ALL_S:
            self._by_id, self._read_all_at, self._has_topics = {}, now, has_topics
            changed_ids = [binding.workspace_id for binding in bindings.every(db)]
        is_in_order = True
        for workspace_id in self._timed.union(changed_ids):
            self._timed.discard(workspace_id)
            if (binding := bindings.get_live(db, workspace_id)) is None:
                self._by_id.pop(workspace_id, None)
                continue
            earlier = self._by_id.get(workspace_id)
            is_in_order &= earlier is not None and earlier.binding.slot == binding.slot
            summary = summarize(db, binding, now, online=followers.get(db, workspace_id).is_reachable)
            self._by_id[workspace_id] = summary
            if summary.workspace.pause or summary.workspace.is_snoozed(now):
                self._timed.add(workspace_id)
        if not is_in_order:
            self._by_id = dict(sorted(self._by_id.items(), key=lambda item: item[1].binding.slot))
        return list(self._by_id.values())

    def next_snooze_end(self) -> float:
        """Finds when the first snooze ends, which raises no signal. It is infinite if there is none."""
        timed = (self._by_id[workspace_id] for workspace_id in self._timed)
        ends = (each.workspace.snoozed_until for each in timed if each.activity is Activity.SNOOZED)
        return min(filter(None, ends), default=math.inf)


def summarize_held(db: Reader) -> list[HeldSummary]:
    return [
        HeldSummary(
            unrouted.count(db, message.origin.place),
            message.text or ", ".join(file.name for file in message.files),
        )
        for message in unrouted.oldest_of_each_place(db)
    ]


def group_by_activity(
    workspaces: Iterable[T], facts: Callable[[T], tuple[str, bool, bool]]
) -> dict[Activity, list[T]]:
    """Sorts workspaces into groups, pinned ones first. An archived one is left out unless it needs the user.

    `facts` gives a workspace's activity, whether it is pinned, and whether it is archived.
    """
    pinned: dict[str, list[T]] = {activity: [] for activity in Activity}
    others: dict[str, list[T]] = {activity: [] for activity in Activity}
    for workspace in workspaces:
        activity, is_pinned, archived = facts(workspace)
        if not archived or activity == Activity.NEEDS_YOU:
            (pinned if is_pinned else others)[activity].append(workspace)
    return {activity: members for activity in Activity if (members := pinned[activity] + others[activity])}


def _refused(
    workspace: WorkspaceRecord, approvals: Iterable[ApprovalRecord], now: float, *, online: bool
) -> frozenset[str]:
    state = ModelState(workspaces={workspace.id: workspace}, approvals={each.id: each for each in approvals})
    tries: dict[str, commands.WorkspaceCommand] = {
        "settle": commands.Settle(workspace.id, online=online),
        "snooze": commands.Snooze(workspace.id, now + 1),
    }
    return frozenset(
        verb
        for verb, command in tries.items()
        if isinstance(workspace_rules.decide(state, command, now), commands.Refusal)
    )


def _activity(workspace: WorkspaceRecord, now: float, *, online: bool, is_asking: bool) -> Activity:
    if workspace.settled_at is not None:
        return Activity.SETTLED
    if workspace.is_snoozed(now):
        return Activity.SNOOZED
    if not online:
        return Activity.OFFLINE
    if is_asking:
        return Activity.NEEDS_YOU
    if workspace.pause and not workspace.running:
        return Activity.NEEDS_YOU if workspace.pause.needs_user else Activity.IDLE
    return Activity.WORKING if workspace.is_busy else Activity.IDLE
