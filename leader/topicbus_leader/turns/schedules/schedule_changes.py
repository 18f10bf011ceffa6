"""Adding and removing schedules, for the chat and the command line alike."""

import itertools

from topicbus_leader.model import timing_words
from topicbus_leader.model.schedule import MAX_PER_WORKSPACE, MAX_SCHEDULES, MAX_TEXT_CHARS, Schedule
from topicbus_leader.model.timing_words import ParsedTiming
from topicbus_leader.render.text import Text
from topicbus_leader.store import bindings, engine, lookup, outbox, records, schedules
from topicbus_leader.turns.schedules import schedule_cards
from topicbus_protocol.messages import AddSchedule, RemoveSchedule
from topicbus_shared.base.errors import ConfigError, Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.base.text import clip, plural
from topicbus_shared.base.zones import local_zone_name, zone_name
from topicbus_shared.db.transaction import Reader, Tx


def default_zone(tx: Tx) -> str:
    return schedules.chosen_zone(tx.db) or local_zone_name(tx.now)


def named_zone(typed: str) -> str:
    try:
        return zone_name(typed)
    except ConfigError as error:
        raise Rejected(str(error)) from None


def new_id(db: Reader, request_id: str) -> str:
    """Makes an id that is short enough to type."""
    ids = (digest("schedule", request_id, attempt)[:6] for attempt in itertools.count())
    return next(candidate for candidate in ids if not schedules.is_id_taken(db, candidate))


def draft(db: Reader, request_id: str, workspace_id: str, text: str, when: ParsedTiming) -> Schedule:
    """Makes a prompt's schedule, whose card goes to its workspace's topic. Stores nothing."""
    if not text.strip():
        raise Rejected("The prompt is empty, so nothing was scheduled.")
    if len(text) > MAX_TEXT_CHARS:
        raise Rejected(
            f"A scheduled prompt is at most {MAX_TEXT_CHARS:,} characters. Put the rest in a file."
        )
    return Schedule(new_id(db, request_id), when.timing, when.due_at, workspace_id, text, lane=workspace_id)


def require_room(db: Reader, workspace_id: str) -> None:
    """Refuses if the workspace cannot have one more schedule. A digest's `workspace_id` is empty."""
    if workspace_id:
        if (workspace := records.workspace(db, workspace_id)).deleted:
            raise Rejected(f"{workspace.shown_name} was deleted, so nothing was scheduled.")
        bindings.require(db, workspace_id)
    if schedules.count_in(db, workspace_id) >= MAX_PER_WORKSPACE:
        raise Rejected(f"There are {MAX_PER_WORKSPACE} schedules here already. Remove one first.")
    if schedules.count(db) >= MAX_SCHEDULES:
        raise Rejected(f"There are {MAX_SCHEDULES:,} schedules already. Remove one first.")


def add(tx: Tx, schedule: Schedule) -> None:
    require_room(tx.db, schedule.workspace_id)
    schedules.save(tx, schedule)


def card(tx: Tx, schedule: Schedule) -> Text:
    """Shows a new schedule's time and its text apart, so that a wrong split cannot go unseen."""
    notes = [f"ID {schedule.id}"]
    place = outbox.place_of(schedule.lane)
    if schedule.workspace_id and place and bindings.workspace_at(tx.db, place) != schedule.workspace_id:
        notes.insert(0, f"For {lookup.shown_name_of(tx.db, schedule.workspace_id)}")
    if schedule.workspace_id and records.workspace(tx.db, schedule.workspace_id).archived:
        notes.append("It starts only once this workspace is unarchived")
    if not schedule.workspace_id and (others := schedules.count_in(tx.db, "") - 1):
        notes.append(f"{plural(others, 'other digest')} in /schedule all")
    is_by_clock = not (schedule.timing.wait_s or schedule.timing.every_s)
    if is_by_clock and not schedules.chosen_zone(tx.db) and schedule.timing.zone == default_zone(tx):
        notes.append("Not your time zone? See /schedule zone")
    heading = Text(f"⏰ {schedule_cards.heading(schedule, tx.now)}\n")
    return heading + schedule_cards.quote(schedule) + f"\n{' · '.join(notes)}"


def post_card(tx: Tx, schedule: Schedule, *, is_event: bool = False) -> None:
    buttons, ref = schedule_cards.buttons(schedule), schedule_cards.ref(schedule.id)
    outbox.post(tx, schedule.lane, card(tx, schedule), buttons=buttons, ref=ref, is_event=is_event)


def find(db: Reader, schedule_id: str) -> Schedule:
    if schedule := schedules.get(db, schedule_id.strip(" .").lower()):
        return schedule
    raise Rejected(
        f"No schedule has the ID {clip(schedule_id, 40)}. It may have run, or been removed. "
        "/schedule and `topicbus schedule list` show the rest."
    )


def remove(tx: Tx, schedule_id: str, verdict: str = "🗑 Removed.") -> str:
    """Removes a schedule, and returns the reply. A run that is queued already stays."""
    schedule = find(tx.db, schedule_id)
    schedules.remove(tx, schedule.id)
    schedule_cards.close(tx, schedule, verdict)
    last = lookup.current_turn(tx.db, schedule.last_turn_id)
    left = " Its last run has not ended: see /queue." if last and last.is_open else ""
    return f"Removed the schedule {schedule.id}.{left}"


def remove_with_worktree(tx: Tx, workspace_id: str) -> None:
    """Removes the schedules of a workspace whose directory has gone, since they could never run."""
    count = schedules.count_in(tx.db, workspace_id)
    schedules.remove_all_in(tx, workspace_id)
    if count:
        outbox.post(tx, workspace_id, f"⏰ Removed its {plural(count, 'schedule')} too.")


def add_for_client(tx: Tx, request: AddSchedule) -> str:
    if first := engine.stored_receipt(tx.db, request.id):
        return first.result
    workspace = lookup.find_workspace(tx.db, request.workspace)
    zone = named_zone(request.zone) if request.zone else default_zone(tx)
    parse = timing_words.parse_cron if request.is_cron else timing_words.parse
    schedule = draft(tx.db, request.id, workspace.id, request.text, parse(request.when, tx.now, zone))
    add(tx, schedule)
    post_card(tx, schedule)
    result = f"{schedule_cards.heading(schedule, tx.now)} ID {schedule.id}"
    return engine.execute(tx, command_id=request.id, result=result).result


def remove_for_client(tx: Tx, request: RemoveSchedule) -> str:
    if first := engine.stored_receipt(tx.db, request.id):
        return first.result
    return engine.execute(tx, command_id=request.id, result=remove(tx, request.schedule_id)).result
