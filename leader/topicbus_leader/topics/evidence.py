"""Whether anything still needs a topic.

There are three checks: its follower, its work and its unsent messages. A topic may be deleted only if all
three are clear. A check that cannot tell protects it too.
"""

from enum import Enum, auto

from msgspec import Struct

from topicbus_leader.model.address import Place
from topicbus_leader.store import (
    bindings,
    bot_state,
    followers,
    handoffs,
    message_parts,
    outbox,
    own_workspaces,
    records,
    schedules,
    supervisors,
    unrouted,
)
from topicbus_leader.store.bindings import Binding
from topicbus_leader.store.followers import FollowerRecord
from topicbus_shared.base.errors import StoreError
from topicbus_shared.base.text import plural
from topicbus_shared.config.home import Home
from topicbus_shared.db.transaction import Reader
from topicbus_shared.journal.ownership import recorded_owner
from topicbus_shared.process.birth import Liveness, liveness


class Protection(Enum):
    CLEAR = auto()
    PROTECTED = auto()
    UNKNOWN = auto()


class Check(Struct, frozen=True):
    protection: Protection
    reason: str = ""


CLEAR = Check(Protection.CLEAR)


class Evidence(Struct, frozen=True):
    follower: Check = CLEAR
    work: Check = CLEAR
    sends: Check = CLEAR
    inactive_since: float | None = None  # When its follower left or died. None if one may still be there.
    is_abandoned: bool = False  # Its only work is waiting prompts, and its follower is proved dead.

    @property
    def all_clear(self) -> bool:
        return self.follower == self.work == self.sends == CLEAR

    @property
    def clear_once_parked(self) -> bool:
        return self.follower == self.sends == CLEAR and (self.work == CLEAR or self.is_abandoned)

    @property
    def reasons(self) -> str:
        return "; ".join(check.reason for check in (self.follower, self.work, self.sends) if check != CLEAR)


def for_binding(db: Reader, home: Home, binding: Binding) -> Evidence:
    record = followers.get(db, binding.workspace_id)
    state = record.liveness
    follower = _check_follower(record, state)
    if follower == CLEAR:
        follower = _check_starting_follower(db, home, record)
    if follower == CLEAR and supervisors.keeper_of(db, binding.workspace_id):
        follower = Check(Protection.PROTECTED, "`topicbus up` keeps it")
    work = _check_work_in_progress(db, home, record)
    workspace = records.workspace(db, binding.workspace_id)
    if work == CLEAR and workspace.pause and workspace.pause.desk_visit and not workspace.deleted:
        work = Check(Protection.PROTECTED, "its session is at the desk")
    if work == CLEAR and not workspace.deleted and (count := schedules.count_in(db, workspace.id)):
        work = Check(Protection.PROTECTED, f"it has {plural(count, 'schedule')}")
    waiting = workspace.waiting
    is_abandoned = work == CLEAR and waiting > 0 and state is Liveness.DEAD
    if work == CLEAR and waiting:
        work = Check(Protection.PROTECTED, f"{plural(waiting, 'prompt')} waiting")
    inactive_since = record.offline_since if follower == CLEAR else None
    return Evidence(follower, work, _check_sends(db, binding), inactive_since, is_abandoned)


def for_orphan(db: Reader, place: Place) -> Evidence:
    if bindings.workspace_at(db, place):
        return Evidence(follower=Check(Protection.PROTECTED, "it is a workspace's home again"))
    if unrouted.count(db, place):
        return Evidence(work=Check(Protection.PROTECTED, "messages are held there"))
    return Evidence()


def _check_follower(record: FollowerRecord, state: Liveness | None) -> Check:
    if record.process is None:
        return CLEAR
    follower = f"its follower (pid {record.process.birth.pid})"
    if record.online:
        return Check(Protection.PROTECTED, f"{follower} is online")
    if record.has_left or state is Liveness.DEAD:
        return CLEAR
    if state is Liveness.ALIVE:
        return Check(Protection.PROTECTED, f"{follower} is alive")
    return Check(Protection.UNKNOWN, f"{follower} cannot be proved dead")


def _check_starting_follower(db: Reader, home: Home, record: FollowerRecord) -> Check:
    """Looks for a new follower that has claimed the journal, and has not reached a leader yet."""
    directory = own_workspaces.directory(home, records.workspace(db, record.workspace_id))
    try:
        birth = recorded_owner(directory) if directory else None
    except StoreError:
        return Check(Protection.UNKNOWN, "its journal cannot be read")
    if (
        birth is None
        or (record.process and birth == record.process.birth)
        or liveness(birth) is Liveness.DEAD
    ):
        return CLEAR
    return Check(Protection.PROTECTED, f"a follower (pid {birth.pid}) is starting")


def _check_work_in_progress(db: Reader, home: Home, record: FollowerRecord) -> Check:
    """Looks for any work other than waiting prompts."""
    workspace_id = record.workspace_id
    if not record.online and not record.recovered and own_workspaces.journal(db, home, workspace_id):
        return Check(Protection.UNKNOWN, "its journal has not been read")
    if records.workspace(db, workspace_id).running:
        return Check(Protection.PROTECTED, "a turn is running")
    if any(partial.workspace_id == workspace_id for _, partial in message_parts.every(db)):
        return Check(Protection.PROTECTED, "a prompt is arriving")
    if any(workspace_id in (handoff.source_id, handoff.target_id) for handoff in handoffs.pending(db)):
        return Check(Protection.PROTECTED, "a move is under way")
    return CLEAR


def _check_sends(db: Reader, binding: Binding) -> Check:
    if binding.creating and bot_state.has_topics(db):
        return Check(Protection.UNKNOWN, "its topic may have been made")
    if unsent := outbox.count(db, binding.workspace_id):
        return Check(Protection.PROTECTED, f"{plural(unsent, 'message')} unsent")
    return CLEAR
