"""What follows a race's start: measuring its entrants, Diff, Keep, and the offer to end it.

The first workspace's follower does each step, and answers each with one report. Only it knows whether a
Keep is still in force, since /undo can take one back.
"""

from typing import assert_never

from msgspec.structs import replace

from topicbus_leader.model import race as rules
from topicbus_leader.model.race import Entrant, EntrantStage, Race
from topicbus_leader.render.notice import follower_notice
from topicbus_leader.store import bindings, bot_state, dialogs, outbox, races, records, spending
from topicbus_leader.store.outbox import Button
from topicbus_leader.turns import change_buttons
from topicbus_leader.turns.races import race_card, race_standings, race_start
from topicbus_leader.turns.races.race_standings import Standing
from topicbus_protocol.items import (
    Card,
    CheckEnded,
    CheckState,
    DeskLeft,
    Ended,
    Notice,
    RaceStepEnded,
    Report,
    TurnOutcome,
)
from topicbus_protocol.races import RaceErrand, RaceStep
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.base.text import clip
from topicbus_shared.db.transaction import Reader, Tx

# The choices of a `RaceEndDialog`.
REMOVE_ALL, REMOVE_OTHERS, REMOVE_NONE, NOT_NOW = "all", "others", "none", "later"

_MAX_CAUSE_CHARS = 400


def observe(tx: Tx, workspace_id: str, report: Report) -> None:
    """Records what a report means for a race that its workspace is in. Call it before applying the report."""
    if isinstance(report, Ended):
        _record_turn(tx, workspace_id, report)
    elif isinstance(report, CheckEnded):
        _record_check(tx, workspace_id, report)
    elif isinstance(report, Notice | Card | DeskLeft):
        _note_possible_change(tx, workspace_id)


def is_due_for_measuring(entrant: Entrant) -> bool:
    return entrant.needs_measuring and not entrant.is_measuring and entrant.stage is EntrantStage.PROMPTED


def measure(tx: Tx, race: Race, entrant: Entrant) -> Entrant:
    race_start.send(tx, race.workspace_id, RaceErrand(RaceStep.MEASURE, race.id, entrant.label))
    return replace(entrant, needs_measuring=False, is_measuring=True)


def press(tx: Tx, race_id: str, action: str, label: str) -> str | None:
    """Handles a tap on a race's card. Returns the toast, or None if the card has no such button."""
    if (race := races.get(tx.db, race_id)) is None or not bindings.get_live(tx.db, race.workspace_id):
        raise Rejected("This race is over.")
    if not race.has_begun:
        race_start.call_off(tx, race)
        return "Called off."
    if action == race_card.END:
        ask_to_end(tx, race, offers_to_leave=True)
        return "Choose below."
    standing = next(
        (s for s in race_standings.standings(tx.db, race, tx.now) if s.entrant.label == label), None
    )
    if standing is None or action not in (race_card.DIFF, race_card.KEEP):
        return None
    if race.is_ending:
        raise Rejected("This race is being ended.")
    if reason := race_start.offline_reason(tx.db, race.workspace_id):
        raise Rejected(reason)
    if action == race_card.KEEP:
        return _keep(tx, race, standing)
    race_start.send(tx, race.workspace_id, RaceErrand(RaceStep.DIFF, race.id, label))
    return "The diff comes below."


def apply_step(tx: Tx, workspace_id: str, ended: RaceStepEnded) -> None:
    race = races.get(tx.db, ended.race_id)
    entrant = race.entrant(ended.agent) if race and race.workspace_id == workspace_id else None
    if ended.text and ended.step != RaceStep.MEASURE:
        buttons = change_buttons.buttons(tx.db, workspace_id, ended.checkpoint)
        outbox.post(tx, workspace_id, follower_notice(ended.text), buttons=buttons)
    if race is None or entrant is None:
        return
    entrant = replace(entrant, changes=ended.changes or entrant.changes)
    match step := RaceStep(ended.step):
        case RaceStep.MEASURE:
            text = clip(ended.text, _MAX_CAUSE_CHARS)
            cause, outside = (text, entrant.changed_outside) if ended.failed else ("", text)
            entrant = replace(entrant, is_measuring=False, unmeasured_cause=cause, changed_outside=outside)
        case RaceStep.KEEP:
            race = replace(race, keeping="")
            entrant = replace(
                entrant, kept_version="" if ended.failed or not ended.changes else ended.changes.version
            )
        case RaceStep.REMOVE if ended.failed:
            entrant = replace(
                entrant, stage=EntrantStage.UNREMOVED, problem=clip(ended.text, _MAX_CAUSE_CHARS)
            )
        case RaceStep.REMOVE:
            entrant = replace(entrant, stage=EntrantStage.REMOVED)
        case RaceStep.BEGIN | RaceStep.DIFF | RaceStep.CLEAR | RaceStep.ABANDON:
            pass
        case _:
            assert_never(step)
    races.save(tx, race := race.with_entrant(entrant))
    if step is RaceStep.KEEP and not ended.failed:
        ask_to_end(tx, race, offers_to_leave=False)


def abandon(tx: Tx, workspace_id: str) -> None:
    """Stops waiting for the reports of a follower whose streams have started anew, and may have lost them."""
    for race in races.begun_in(tx.db, workspace_id):
        if not race.has_begun:
            race_start.give_up(tx, race, "A store was wiped or restored midway.")
            continue
        for entrant in race.entrants:
            if entrant.stage is EntrantStage.REMOVING:
                race_start.send(tx, workspace_id, RaceErrand(RaceStep.REMOVE, race.id, entrant.label))
            is_due = entrant.outcome is not None
            race = race.with_entrant(replace(entrant, is_measuring=False, needs_measuring=is_due))
        races.save(tx, replace(race, keeping=""))


def ask_to_end(tx: Tx, race: Race, *, offers_to_leave: bool) -> None:
    """Asks which entrants should be removed, and says what each would lose."""
    require_no_keep_under_way(race)
    standings = race_standings.standings(tx.db, race, tx.now)
    left = [each for each in standings if each.entrant.stage is not EntrantStage.REMOVED]
    places = "worktree, branch and topic" if bot_state.has_topics(tx.db) else "worktree and branch"
    lines = [f"Remove the race's agents? Each loses its {places}.", ""]
    lines += [f"• {each.entrant.label}: {_loss(each)}" for each in left]
    choices = [Button("Remove all", REMOVE_ALL, "danger")]
    if race.kept and not race.kept.is_leaving:
        choices.append(Button(f"Remove all but {race.kept.label}", REMOVE_OTHERS, "danger"))
    if offers_to_leave:
        choices.append(Button("End it, and remove none", REMOVE_NONE))
    choices.append(Button("Not now", NOT_NOW))
    dialogs.close_race_endings(tx, race.id, "A newer message replaces this.")
    dialog = dialogs.RaceEndDialog(race.id, terms(tx.db, race))
    dialogs.ask_in_lane(tx, race.workspace_id, dialog, "\n".join(lines), choices)


def terms(db: Reader, race: Race) -> str:
    """Sums up what the user agrees to lose. A new prompt, a Keep or an undo of one needs a new question."""
    later_ids = []
    for entrant in race.entrants:
        open_turns = records.open_turns(db, entrant.workspace_id)
        newest = open_turns[-1] if open_turns else records.last_ended_turn(db, entrant.workspace_id)
        if newest and newest.id != race_start.turn_id(race, entrant):
            later_ids.append(newest.id)
    return digest(race.kept and race.kept.label, *later_ids)


def require_no_keep_under_way(race: Race) -> None:
    if entrant := race.entrant(race.keeping):
        raise Rejected(f"{entrant.label} is being kept. Wait for the result.")


def _record_turn(tx: Tx, workspace_id: str, ended: Ended) -> None:
    if (found := races.entered_by(tx.db, workspace_id)) is None:
        return
    race, entrant = found
    turn = records.own_turn(tx.db, workspace_id, ended.prompt_id)
    has_run = ended.outcome not in (TurnOutcome.SKIPPED, TurnOutcome.PARKED) and not (turn and turn.joins)
    if has_run and entrant.stage is EntrantStage.PROMPTED:
        usage = spending.of_turn(tx.db, workspace_id, ended.prompt_id)
        races.save(tx, race.with_entrant(rules.after_turn(entrant, ended, usage)))


def _record_check(tx: Tx, workspace_id: str, check: CheckEnded) -> None:
    if (found := races.entered_by(tx.db, workspace_id)) is None:
        return
    race, entrant = found
    if check.state == CheckState.CURRENT:
        entrant = replace(entrant, check_follows=False, check_passed=check.passed)
    elif check.state == CheckState.OUTDATED:
        entrant = replace(entrant, check_passed=None)
    elif check.state == CheckState.ABANDONED:
        entrant = replace(entrant, check_follows=False)
    races.save(tx, race.with_entrant(replace(entrant, needs_measuring=True)))  # A check may write files.


def _note_possible_change(tx: Tx, workspace_id: str) -> None:
    """Has measured again what a follower may have changed outside a turn, as by /undo or /run."""
    for race in races.every(tx.db):
        for entrant in race.entrants:
            may_be_undone = race.workspace_id == workspace_id and entrant.kept_version
            if may_be_undone or (entrant.workspace_id == workspace_id and entrant.outcome):
                races.save(tx, race := race.with_entrant(replace(entrant, needs_measuring=True)))


def _keep(tx: Tx, race: Race, standing: Standing) -> str:
    entrant = standing.entrant
    require_no_keep_under_way(race)
    if race.kept:
        raise Rejected(f"{race.kept.label} is kept already. To keep another, /undo that first.")
    if standing.is_busy:
        raise Rejected(f"{entrant.label} is at work. Wait for it, or /stop it in its topic.")
    if entrant.changes is None or not entrant.has_changes:
        raise Rejected(f"{entrant.label} has no changes to keep.")
    errand = RaceErrand(RaceStep.KEEP, race.id, entrant.label, version=entrant.changes.version)
    race_start.send(tx, race.workspace_id, errand)
    races.save(tx, replace(race, keeping=entrant.label))
    return f"Asked to keep {entrant.label}."


def _loss(standing: Standing) -> str:
    entrant, changes = standing.entrant, standing.entrant.changes
    if standing.is_busy or standing.holds_up_race:
        return f"will be stopped, and its work {'since Keep ' if entrant.is_kept else ''}lost"
    if changes is None:
        return "nothing to lose" if entrant.stage is EntrantStage.UNSTARTED else "any work is lost"
    lost = []
    if changes.files and not entrant.is_kept:
        lost.append(race_card.describe_changes(changes))
    elif entrant.is_kept and changes.version != entrant.kept_version:
        lost.append("its later changes")
    if entrant.changed_outside:
        lost.append(f"its changes outside this workspace's directory ({entrant.changed_outside})")
    if entrant.is_kept:
        return "what you kept stays here" + (f", but it loses {' and '.join(lost)}" if lost else "")
    return f"loses {' and '.join(lost)}" if lost else "no changes to lose"
