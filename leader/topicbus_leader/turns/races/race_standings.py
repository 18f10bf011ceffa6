"""Where each entrant of a race stands, read from its record and from its workspace."""

from enum import Enum, auto
from typing import NamedTuple, assert_never

from topicbus_leader.model.race import Entrant, EntrantStage, Race
from topicbus_leader.store import (
    approval_records,
    bindings,
    bot_state,
    fences,
    followers,
    records,
    supervisors,
)
from topicbus_protocol.items import TurnOutcome
from topicbus_shared.db.transaction import Reader

GRACE_S = 15.0  # An absence this short may be a failover or a restart, and is not worth an edit.


class EntrantState(Enum):
    STARTING = auto()
    WORKING = auto()
    NEEDS_YOU = auto()
    FINISHING = auto()  # Its turn has ended, and its check or its numbers are still to come.
    PAUSED = auto()
    FAILED = auto()
    DONE = auto()
    LEAVING = auto()
    GONE = auto()


class Standing(NamedTuple):
    entrant: Entrant
    state: EntrantState
    words: str
    cause: str = ""
    is_busy: bool = False  # A turn runs or waits, so its files may change.

    @property
    def holds_up_race(self) -> bool:
        waited_for = (EntrantState.STARTING, EntrantState.WORKING, EntrantState.NEEDS_YOU)
        return self.state in (*waited_for, EntrantState.FINISHING)


def standings(db: Reader, race: Race, now: float) -> list[Standing]:
    return [_standing(db, race, entrant, now) for entrant in race.entrants]


def has_been_offline(db: Reader, workspace_id: str, now: float) -> bool:
    follower = followers.get(db, workspace_id)
    return follower.is_away and abs(now - (follower.offline_since or 0)) > GRACE_S


def lacks_topic(db: Reader, entrant: Entrant, now: float) -> bool:
    """Checks that Telegram has not let an entrant's first topic be made, so its requests are not seen."""
    binding = bindings.get_live(db, entrant.workspace_id)
    is_overdue = binding is not None and binding.topic_since is None and now - binding.bound_at > GRACE_S
    return is_overdue and bot_state.has_topics(db)


def _standing(db: Reader, race: Race, entrant: Entrant, now: float) -> Standing:
    match entrant.stage:
        case EntrantStage.STARTING:
            keeper = supervisors.keeper_of(db, entrant.workspace_id)
            if keeper and not keeper.online and not keeper.is_expected(now):
                return Standing(entrant, EntrantState.PAUSED, "waits for `topicbus up`")
            return Standing(entrant, EntrantState.STARTING, "starting")
        case EntrantStage.UNSTARTED:
            return Standing(entrant, EntrantState.FAILED, "did not start", entrant.problem)
        case EntrantStage.PROMPTED:
            return _once_prompted(db, race, entrant, now)
        case EntrantStage.REMOVING:
            return Standing(entrant, EntrantState.LEAVING, "being removed")
        case EntrantStage.UNREMOVED:
            return Standing(entrant, EntrantState.FAILED, "not removed", entrant.problem)
        case EntrantStage.REMOVED:
            return _once_removed(db, entrant)
        case _:
            assert_never(entrant.stage)


def _once_prompted(db: Reader, race: Race, entrant: Entrant, now: float) -> Standing:
    if bindings.get_live(db, entrant.workspace_id) is None:
        return Standing(entrant, EntrantState.GONE, "deleted")
    workspace = records.workspace(db, entrant.workspace_id)
    is_busy, is_offline = (
        bool(workspace.running or workspace.waiting),
        has_been_offline(db, workspace.id, now),
    )
    if is_busy and is_offline:
        return Standing(entrant, EntrantState.PAUSED, "offline", is_busy=True)
    if approval_records.open_in(db, workspace.id):
        return Standing(entrant, EntrantState.NEEDS_YOU, "needs you, in its topic", is_busy=True)
    if workspace.pause and not workspace.running:
        return Standing(entrant, EntrantState.PAUSED, workspace.pause.describe(now))
    if is_busy and not workspace.is_busy:
        return Standing(entrant, EntrantState.PAUSED, "archived")
    if is_busy:
        return Standing(entrant, EntrantState.WORKING, "working", is_busy=True)
    if entrant.check_follows and not is_offline and not workspace.archived:
        return Standing(entrant, EntrantState.FINISHING, "checking")
    is_unmeasured = entrant.needs_measuring or entrant.is_measuring
    if entrant.changes is None and is_unmeasured and not has_been_offline(db, race.workspace_id, now):
        return Standing(entrant, EntrantState.FINISHING, "working")  # For a moment, so it is worth no edit.
    return _once_ended(entrant)


def _once_ended(entrant: Entrant) -> Standing:
    match entrant.outcome:
        case TurnOutcome.ANSWERED:
            return Standing(entrant, EntrantState.DONE, "done", entrant.unmeasured_cause)
        case TurnOutcome.FAILED | TurnOutcome.INTERRUPTED:
            return Standing(entrant, EntrantState.FAILED, entrant.outcome, entrant.problem)
        case TurnOutcome.STOPPED:
            return Standing(entrant, EntrantState.GONE, "stopped")
        case TurnOutcome.SKIPPED | TurnOutcome.PARKED | None:
            return Standing(entrant, EntrantState.GONE, "gave no result")
        case _:
            assert_never(entrant.outcome)


def _once_removed(db: Reader, entrant: Entrant) -> Standing:
    """Its worktree is gone. The fence ledger decides about its topic."""
    if (binding := bindings.get(db, entrant.workspace_id)) is None:
        return Standing(entrant, EntrantState.GONE, "removed")
    fence = fences.over_workspace(db, entrant.workspace_id)
    if fence.is_under_way if fence else binding.on_exit is not None:
        return Standing(entrant, EntrantState.LEAVING, "being removed")
    return Standing(entrant, EntrantState.GONE, "removed", "Its topic is not deleted yet: see /cleanup.")
