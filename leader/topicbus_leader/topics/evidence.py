"""Whether anything needs a topic. Only three clear parts allow a deletion: unknown protects."""

from enum import Enum, auto

from msgspec import Struct

from topicbus_leader.model.address import Place
from topicbus_leader.store import bindings, bot_state, followers, message_parts, outbox, records, unrouted
from topicbus_leader.store.bindings import Binding
from topicbus_leader.turns import handoff
from topicbus_shared.base.errors import StoreError
from topicbus_shared.base.text import plural
from topicbus_shared.config.home import Home
from topicbus_shared.db.transaction import Reader
from topicbus_shared.journal.ownership import recorded_owner
from topicbus_shared.journal.schema import journal_file
from topicbus_shared.process.birth import Liveness, liveness


class Protection(Enum):
    CLEAR = auto()
    PROTECTED = auto()
    UNKNOWN = auto()


class Check(Struct, frozen=True):
    verdict: Protection
    why: str = ""


CLEAR = Check(Protection.CLEAR)


class Evidence(Struct, frozen=True):
    owner: Check = CLEAR
    work: Check = CLEAR
    sends: Check = CLEAR
    inactive_since: float | None = None  # From its follower's clean exit or proven death.
    is_abandoned: bool = False  # Its only work is waiting prompts, and their owner is proved dead.

    @property
    def all_clear(self) -> bool:
        return self.owner == self.work == self.sends == CLEAR

    @property
    def clear_once_parked(self) -> bool:
        return self.owner == self.sends == CLEAR and (self.work == CLEAR or self.is_abandoned)

    @property
    def why(self) -> str:
        return "; ".join(part.why for part in (self.owner, self.work, self.sends) if part != CLEAR)


def for_binding(db: Reader, home: Home, binding: Binding) -> Evidence:
    link = followers.get(db, binding.workspace_id)
    state = liveness(link.follower.birth) if link.follower else None
    owner = _owner(link, state, link.follower.birth.pid) if link.follower and state else CLEAR
    if owner == CLEAR:
        owner = _successor(home, link)
    work = _other_work(db, home, link)
    waiting = records.workspace(db, binding.workspace_id).waiting
    is_abandoned = work == CLEAR and waiting > 0 and state is Liveness.DEAD
    if work == CLEAR and waiting:
        work = Check(Protection.PROTECTED, f"{plural(waiting, 'prompt')} waiting")
    inactive_since = link.offline_since if owner == CLEAR else None
    return Evidence(owner, work, _sends(db, binding), inactive_since, is_abandoned)


def for_stray(db: Reader, place: Place) -> Evidence:
    if bindings.owner_of(db, place):
        return Evidence(owner=Check(Protection.PROTECTED, "it is a workspace's home again"))
    if unrouted.count(db, place):
        return Evidence(work=Check(Protection.PROTECTED, "messages are held there"))
    return Evidence()


def _owner(link: followers.FollowerRecord, state: Liveness, pid: int) -> Check:
    if link.online:
        return Check(Protection.PROTECTED, f"its follower (pid {pid}) is online")
    if link.left_cleanly or state is Liveness.DEAD:
        return CLEAR
    if state is Liveness.ALIVE:
        return Check(Protection.PROTECTED, f"its follower (pid {pid}) is alive")
    return Check(Protection.UNKNOWN, f"its follower (pid {pid}) cannot be proved dead")


def _successor(home: Home, link: followers.FollowerRecord) -> Check:
    """A follower that has taken the journal, and has not reached a leader yet."""
    try:
        birth = recorded_owner(home.workspace(link.workspace_id))
    except StoreError:
        return Check(Protection.UNKNOWN, "its journal cannot be read")
    if birth is None or (link.follower and birth == link.follower.birth) or liveness(birth) is Liveness.DEAD:
        return CLEAR
    return Check(Protection.PROTECTED, f"a follower (pid {birth.pid}) is starting")


def _other_work(db: Reader, home: Home, link: followers.FollowerRecord) -> Check:
    workspace_id = link.workspace_id
    if not link.online and not link.recovered and journal_file(home.workspace(workspace_id)).exists():
        return Check(Protection.UNKNOWN, "its journal has not been read")
    if records.workspace(db, workspace_id).running:
        return Check(Protection.PROTECTED, "a turn is running")
    if any(each.workspace_id == workspace_id for _, each in message_parts.every(db)):
        return Check(Protection.PROTECTED, "a prompt is arriving")
    if handoff.involve(db, workspace_id):
        return Check(Protection.PROTECTED, "a move is under way")
    return CLEAR


def _sends(db: Reader, binding: Binding) -> Check:
    if binding.creating and bot_state.has_topics(db):
        return Check(Protection.UNKNOWN, "its topic may have been made")
    if unsent := outbox.count(db, binding.workspace_id):
        return Check(Protection.PROTECTED, f"{plural(unsent, 'message')} unsent")
    return CLEAR
