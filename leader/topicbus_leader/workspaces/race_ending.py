"""The end of a race: its entrants are removed, as far as the user has agreed.

The rules:

1. One commit deletes each entrant's workspace, as /delete does, and asks for its worktree's removal. So its
   topic goes through the fence ledger, and after any kill both go on from the store.
2. An entrant shows as removed only once its worktree's removal is reported and its topic is gone.
3. A race stays open while a removal has failed, since its follower can remove nothing once it is cleared.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from topicbus_leader.model.commands import EndTurn
from topicbus_leader.model.race import Entrant, EntrantStage, Race, in_words
from topicbus_leader.model.state import TurnState
from topicbus_leader.store import bindings, dialogs, followers, leader_state, outbox, races, records
from topicbus_leader.store.followers import Departure
from topicbus_leader.turns import git_actions, queue
from topicbus_leader.turns.races import race_card, race_start, race_steps
from topicbus_leader.turns.races.race_standings import EntrantState, Standing
from topicbus_leader.workspaces import admin, disconnect
from topicbus_protocol import capabilities
from topicbus_protocol.messages import AdminRequest
from topicbus_protocol.races import RaceErrand, RaceStep
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.process.birth import Liveness


def confirm(tx: Tx, settings: Settings, dialog: dialogs.RaceEndDialog, choice: str) -> str | None:
    """Carries out the user's choice. Returns the verdict, or None if the dialog has no such choice."""
    if choice == race_steps.NOT_NOW:
        return "Nothing was removed."
    if choice not in (race_steps.REMOVE_ALL, race_steps.REMOVE_OTHERS, race_steps.REMOVE_NONE):
        return None
    if (race := races.get(tx.db, dialog.race_id)) is None or not bindings.get_live(tx.db, race.workspace_id):
        return "This race is over."
    race_steps.require_no_keep_under_way(race)
    if dialog.terms != race_steps.terms(tx.db, race):
        race_steps.ask_to_end(tx, race, offers_to_leave=True)
        return "Nothing was removed: the race has changed since. See below."
    if choice == race_steps.REMOVE_NONE:
        races.save(tx, replace(race, is_ending=True, leaves_the_rest=True))
        return "Ended."
    if reason := race_start.offline_reason(tx.db, race.workspace_id):
        raise Rejected(reason)
    for entrant in race.entrants:
        is_spared = choice == race_steps.REMOVE_OTHERS and entrant.is_kept
        if not is_spared and entrant.stage not in (EntrantStage.REMOVING, EntrantStage.REMOVED):
            _remove(tx, settings, race, entrant)
            race = race.with_entrant(replace(entrant, stage=EntrantStage.REMOVING))
    races.save(tx, replace(race, is_ending=True))
    return "🗑 Confirmed."


def has_left_unheard(db: Reader, entrant: Entrant) -> bool:
    """Checks for a follower on another machine that said no goodbye, and so would keep its topic for ever.

    Its worktree is removed only after its exit, so that removal is the proof that the leader lacks.
    """
    if entrant.stage is not EntrantStage.REMOVED or bindings.get(db, entrant.workspace_id) is None:
        return False
    follower = followers.get(db, entrant.workspace_id)
    return not follower.online and not follower.has_left and follower.liveness is Liveness.UNVERIFIABLE


def record_exit(tx: Tx, entrant: Entrant) -> None:
    followers.mark_left(tx, entrant.workspace_id, Departure.DECLARED_GONE)
    bindings.revise(tx, entrant.workspace_id)  # This wakes the reconciler.


def is_over(race: Race, standings: Sequence[Standing]) -> bool:
    if not race.is_ending or any(each.state is EntrantState.LEAVING for each in standings):
        return False
    return race.leaves_the_rest or all(e.stage is not EntrantStage.UNREMOVED for e in race.entrants)


def finish(tx: Tx, race: Race, standings: Sequence[Standing]) -> None:
    removed = [each for each in standings if each.entrant.stage is EntrantStage.REMOVED]
    left = [each.entrant.label for each in standings if each not in removed and each.entrant.workspace_id]
    lines = ["🏁 The race is over."]
    if removed:
        lines[0] += f" Removed {in_words([each.entrant.label for each in removed])}."
    lines += [f"{each.entrant.label}: {each.cause}" for each in removed if each.cause]
    if left:
        lines.append(f"Left as {'a worktree' if len(left) == 1 else 'worktrees'}: {in_words(left)}.")
    race_card.close(tx, race)
    outbox.post(tx, race.workspace_id, "\n".join(lines))
    race_start.send(tx, race.workspace_id, RaceErrand(RaceStep.CLEAR, race.id))
    dialogs.close_race_endings(tx, race.id, "This race is over.")
    races.remove(tx, race.id)


def drop(tx: Tx, race: Race) -> None:
    """Ends a race whose first workspace is gone. Nobody has agreed to lose the entrants, so they stay."""
    name = records.workspace(tx.db, race.workspace_id).shown_name
    for entrant in race.entrants:
        if bindings.get_live(tx.db, entrant.workspace_id):
            text = f"🏁 The race is over, since {name} is gone. This stays as an ordinary worktree."
            outbox.post(tx, entrant.workspace_id, text)
            if followers.get(tx.db, entrant.workspace_id).can(capabilities.RACES):
                race_start.send(tx, entrant.workspace_id, RaceErrand(RaceStep.ABANDON, race.id))
    races.remove(tx, race.id)


def _remove(tx: Tx, settings: Settings, race: Race, entrant: Entrant) -> None:
    workspace = records.workspace_or_none(tx.db, entrant.workspace_id)
    if workspace:
        git_actions.require_unshared_worktree(tx.db, workspace)
    if workspace and not workspace.deleted:
        if workspace.pause and workspace.pause.desk_visit:
            raise Rejected(f"Nothing was removed: the session of {entrant.label} is at the desk.")
        _end_turns(tx, workspace.id)
        request_id = digest("race removal", workspace.id, leader_state.next_revision(tx))
        admin.execute_or_raise(tx, settings, AdminRequest(request_id, "workspace", "delete", workspace.id))
    else:
        disconnect.unassign(tx, entrant.workspace_id)
    race_start.send(tx, race.workspace_id, RaceErrand(RaceStep.REMOVE, race.id, entrant.label))


def _end_turns(tx: Tx, workspace_id: str) -> None:
    """Else the waiting prompts would be parked, and the running turn would offer a Retry that cannot work."""
    for turn in records.open_turns(tx.db, workspace_id):
        ending = TurnState.STOPPED if turn.state is TurnState.RUNNING else TurnState.SKIPPED
        queue.end_turn(tx, EndTurn(workspace_id, turn.id, ending, detail="Its race was ended."))
