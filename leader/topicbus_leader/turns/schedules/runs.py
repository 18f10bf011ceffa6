"""Queues each occurrence of a schedule, once.

The rules:

1. An occurrence enters the queue in the commit that advances its schedule, so a crash loses both or neither.
2. Its turn's id is made from its due time. If a clock or an old copy of the store brings that time back,
   the store or the journal knows the id.
3. Of the occurrences that a downtime missed, the first runs, as late. The others are counted.
4. While a schedule's last run waits, an occurrence is skipped and counted.
5. What is overdue in a restored backup may have run since, so only the user can run it.
6. A run is not the user writing. It ends no pause, and no snooze.
"""

import asyncio
import time
from collections.abc import Callable

from msgspec.structs import replace

from topicbus_leader.model.commands import QueueTurn
from topicbus_leader.model.schedule import MAX_COUNTED, Schedule, ScheduleKind, extra_run_id, occurrence_id
from topicbus_leader.model.state import TurnState
from topicbus_leader.model.user_message import prompt_excerpt
from topicbus_leader.render.text import Text
from topicbus_leader.store import bindings, digests, lookup, outbox, records, schedules, signals
from topicbus_leader.store.outbox import SendMessage
from topicbus_leader.turns import question_quote, queue, retry
from topicbus_leader.turns.schedules import schedule_cards, schedule_changes
from topicbus_shared.base.errors import ConfigError, Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.base.text import plural
from topicbus_shared.base.waiting import wait_for_event
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader, Tx

PostDigest = Callable[[Tx, str, bool], None]  # It is given the lane, and whether the digest is late.

LATE_S = 60
_CLOCK_CHECK_S = 2.0  # A timer notices neither a suspend nor the setting of the clock.
_PER_WRITE = 20  # So that many schedules with one time hold up no other write.


async def run_when_due(db: Database, post_digest: PostDigest) -> None:
    changed, began_at = db.signal(signals.SCHEDULES), time.time()
    if any(schedule.is_restored for schedule in schedules.every(db.read)):
        await db.write("schedule.run", hold_restored)
    while True:
        changed.clear()
        began_at = min(began_at, time.time())
        if (due_at := schedules.next_due_at(db.read)) is None:
            await changed.wait()
        elif (left_s := due_at - time.time()) > 0:
            await wait_for_event(changed, min(left_s, _CLOCK_CHECK_S))
        else:
            await db.write("schedule.run", lambda tx: run_due(tx, post_digest, began_at))  # noqa: B023
            await asyncio.sleep(0.01)


def run_due(tx: Tx, post_digest: PostDigest, began_at: float = 0.0) -> None:
    """Deals with the occurrences whose time has come. `began_at` is when this leader began."""
    for schedule in schedules.due(tx.db, tx.now, _PER_WRITE):
        if schedule.workspace_id and records.workspace(tx.db, schedule.workspace_id).deleted:
            schedules.remove(tx, schedule.id)  # An older leader deleted the workspace.
            continue
        try:
            with tx.attempt():
                _run_occurrence(tx, schedule, post_digest, began_at)
        except (Rejected, ConfigError) as error:
            _pass_over(tx, schedule, f"This did not run. {error}")


def run_now(tx: Tx, request_id: str, schedule_id: str, post_digest: PostDigest) -> str:
    """Runs a schedule at the user's tap. One that repeats keeps its times, and any other is then done."""
    schedule = schedule_changes.find(tx.db, schedule_id)
    if schedule.kind is ScheduleKind.DIGEST:
        post_digest(tx, schedule.lane, False)
    elif (last := lookup.current_turn(tx.db, schedule.last_turn_id)) and last.is_open:
        raise Rejected("Its last run has not ended yet.")
    else:
        schedule = _queue(tx, schedule, extra_run_id(schedule.id, digest(request_id)), "Scheduled, run now")
    schedule = replace(schedule, runs=schedule.runs + 1)
    _keep_or_finish(tx, schedule if schedule.timing.repeats else replace(schedule, due_at=None))
    return "Queued." if schedule.timing.repeats else "Queued now, and not again later."


def mark_as_backup(tx: Tx) -> None:
    schedules.close_all_proposals(tx)
    for schedule in schedules.every(tx.db):
        if schedule.kind is ScheduleKind.PROMPT:
            schedules.save(tx, replace(schedule, is_restored=True))


def hold_restored(tx: Tx) -> None:
    for stored in schedules.every(tx.db):
        schedules.save(tx, schedule := replace(stored, is_restored=False))
        if stored.is_restored and schedule.due_at is not None and schedule.due_at <= tx.now:
            _pass_over(tx, schedule, "This came due after the backup was taken, so it may have run already.")


def follow_clock_back(tx: Tx, trusted: float) -> None:
    """Keeps a clock that was ahead from making a schedule wait for ever."""
    for schedule in schedules.every(tx.db):
        try:
            due_at = _first_unused(tx.db, schedule, schedule.due_after_set_back(tx.now, trusted))
        except ConfigError:
            continue  # Its zone is unknown here. The user is told when it is due.
        schedules.save(tx, replace(schedule, due_at=due_at))


def _run_occurrence(tx: Tx, schedule: Schedule, post_digest: PostDigest, began_at: float) -> None:
    due_at = schedule.due_at
    assert due_at is not None
    passed, is_late = schedule.count_passed(tx.now), due_at < max(began_at, tx.now - LATE_S)
    if schedule.kind is ScheduleKind.PROMPT and _last_run_waits(tx.db, schedule):
        schedule = _skip(tx, schedule, 1 + passed)
    else:
        if schedule.kind is ScheduleKind.DIGEST:
            post_digest(tx, schedule.lane, is_late)
        else:
            heading = _heading(schedule, tx.now, passed, is_late=is_late)
            schedule = _queue(tx, schedule, occurrence_id(schedule.id, due_at), heading)
            digests.count_runs(tx, schedule.workspace_id, late=is_late, skipped=passed)
        schedule = replace(
            schedule, runs=schedule.runs + 1, late=schedule.late + is_late, missed=schedule.missed + passed
        )
    _keep_or_finish(tx, _advanced(tx, schedule))


def _last_run_waits(db: Reader, schedule: Schedule) -> bool:
    """Checks whether the last run is in a queue, or will run again when a pause ends."""
    last = lookup.current_turn(db, schedule.last_turn_id)
    return last is not None and (
        last.state is TurnState.WAITING or last == retry.held_rerun(db, last.workspace_id)
    )


def _queue(tx: Tx, schedule: Schedule, turn_id: str, heading: str) -> Schedule:
    receipt = queue.enqueue(tx, QueueTurn(schedule.workspace_id, turn_id, schedule.text))
    if receipt.refusal:
        raise Rejected(receipt.refusal.text)
    if receipt.applied:
        text = Text(f"⏰ {heading}:\n") + schedule_cards.quote(schedule)
        workspace = records.workspace(tx.db, schedule.workspace_id)
        if schedule.skipped_in_a_row:
            text += f"\nSkipped {plural(schedule.skipped_in_a_row, 'run')} before this one."
        if workspace.archived or workspace.pause:
            state = workspace.pause.describe(tx.now) if workspace.pause else "archived"
            text += f"\nIt waits: this workspace is {state}."
        question_quote.announce_silently(tx, workspace.id, turn_id, text)  # Its answer will ring.
    return replace(schedule, last_turn_id=turn_id, skipped_in_a_row=0)


def _heading(schedule: Schedule, now: float, passed: int, *, is_late: bool) -> str:
    if not is_late:
        return f"Scheduled ({schedule.timing.words})"
    due = f"{schedule_cards.show_time(schedule, schedule.due_at or now, now)}, {schedule.timing.zone}"
    more = f"; {'at least ' * (passed == MAX_COUNTED)}{plural(passed, 'later run')} missed" if passed else ""
    return f"Scheduled, late (it was due {due}{more})"


def _skip(tx: Tx, schedule: Schedule, count: int) -> Schedule:
    digests.count_runs(tx, schedule.workspace_id, skipped=count)
    if not schedule.skipped_in_a_row:
        text = (
            f"⏭ Skipped the scheduled “{prompt_excerpt(schedule.text)}”, since its last run still waits. "
            "/schedule counts any further skips."
        )
        outbox.append(tx, schedule.workspace_id, SendMessage(Text(text), is_silent=True))
    return replace(
        schedule, skipped=schedule.skipped + count, skipped_in_a_row=schedule.skipped_in_a_row + count
    )


def _pass_over(tx: Tx, schedule: Schedule, why: str) -> None:
    """Leaves an occurrence to the user. A schedule that repeats goes on, and any other is held."""
    try:
        schedule, count = _advanced(tx, schedule), 1 + schedule.count_passed(tx.now)
    except ConfigError:
        schedule, count = replace(schedule, due_at=None), 1
    schedules.save(tx, replace(schedule, missed=schedule.missed + count))
    if schedule.workspace_id:
        digests.count_runs(tx, schedule.workspace_id, skipped=count)
    if not schedule.workspace_id or bindings.get(tx.db, schedule.workspace_id):
        text = Text(f"⏰ {why}\n") + schedule_cards.quote(schedule)
        buttons, ref = schedule_cards.buttons(schedule), schedule_cards.ref(schedule.id)
        outbox.post(tx, schedule.lane, text, buttons=buttons, ref=ref)


def _advanced(tx: Tx, schedule: Schedule) -> Schedule:
    assert schedule.due_at is not None
    due_at = _first_unused(tx.db, schedule, schedule.timing.next_after(tx.now, schedule.due_at))
    return replace(schedule, due_at=due_at, last_due_at=schedule.due_at)


def _first_unused(db: Reader, schedule: Schedule, due_at: int | None) -> int | None:
    """Steps over the occurrences that ran while the clock was ahead."""
    while due_at is not None and records.turn(db, occurrence_id(schedule.id, due_at)):
        due_at = schedule.timing.next_after(due_at, due_at)
    return due_at


def _keep_or_finish(tx: Tx, schedule: Schedule) -> None:
    if schedule.due_at is None:
        schedules.remove(tx, schedule.id)
        schedule_cards.close(tx, schedule, "Queued." if schedule.workspace_id else "")
    else:
        schedules.save(tx, schedule)
