"""Which workspace needs the user: the one word for each, and the groups that the dashboard shows."""

from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import TypeVar

from msgspec import Struct

from topicbus_leader.model.state import TurnState, WorkspaceRecord
from topicbus_leader.store import records
from topicbus_leader.store.bindings import Binding
from topicbus_shared.base.times import show_when
from topicbus_shared.db.transaction import Reader

T = TypeVar("T")


class Activity(StrEnum):
    """In the order shown."""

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
    remark: str  # What else is worth a glance.


def activity(space: WorkspaceRecord, now: float, *, online: bool) -> Activity:
    if space.is_snoozed(now):
        return Activity.SNOOZED
    if space.settled_at is not None:
        return Activity.SETTLED
    if not online:
        return Activity.OFFLINE
    if space.requests:
        return Activity.NEEDS_YOU
    return Activity.WORKING if space.running or (space.waiting and not space.archived) else Activity.IDLE


def standing(db: Reader, binding: Binding, now: float, *, online: bool) -> WorkspaceSummary:
    space = records.workspace(db, binding.workspace_id)
    word = activity(space, now, online=online)
    last = None if space.running or space.waiting else records.last_ended(db, space.id)
    remarks = [f"until {show_when(space.snoozed_until or 0, now)}"] if word is Activity.SNOOZED else []
    remarks += [f"{space.waiting:,} waiting"] if space.waiting else []
    if last and last.state in (TurnState.FAILED, TurnState.INTERRUPTED) and word is not Activity.SETTLED:
        remarks.append(f"last turn {last.state}")
    return WorkspaceSummary(binding, space, word, ", ".join(remarks))


def group_by_activity(
    listed: Iterable[T], facts: Callable[[T], tuple[str, bool, bool]]
) -> dict[Activity, list[T]]:
    """The groups that have any, pinned ones first. An archived one is left out unless it needs the user.

    `facts` gives a workspace's activity, whether it is pinned, and whether it is archived.
    """
    groups: dict[Activity, list[T]] = {word: [] for word in Activity}
    for each in sorted(listed, key=lambda each: not facts(each)[1]):
        word, _, archived = facts(each)
        if not archived or word == Activity.NEEDS_YOU:
            groups[Activity(word)].append(each)
    return {word: members for word, members in groups.items() if members}
