"""Schedules that an agent proposes for its own workspace. One does nothing until the user confirms it."""

import itertools
import unicodedata

from msgspec.structs import replace

from topicbus_leader.model import timing_words
from topicbus_leader.model.schedule import Schedule
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store import bindings, engine, lookup, outbox, schedules
from topicbus_leader.store.outbox import CloseButtons
from topicbus_leader.turns.schedules import schedule_cards, schedule_changes
from topicbus_protocol.messages import ProposeSchedule
from topicbus_shared.base.errors import Rejected
from topicbus_shared.db.transaction import Tx

MAX_CHARS = 3000
MAX_OPEN = 3  # In each workspace, as is the rate.
MAX_PER_HOUR = 10
OPEN_FOR_S = 86_400

_HARMLESS = "\n\r\t\u200c\u200d"  # Scripts and emoji need the joiners.


def propose(tx: Tx, request: ProposeSchedule) -> str:
    """Asks the user. Returns the reply for the agent."""
    if first := engine.stored_receipt(tx.db, request.id):
        return first.result
    binding = bindings.get(tx.db, request.workspace) or lookup.find_binding(tx.db, request.workspace)
    workspace_id = binding.workspace_id
    _require_readable(request.text)
    when = timing_words.parse(request.when, tx.now, schedule_changes.default_zone(tx))
    schedule = schedule_changes.draft(tx.db, request.id, workspace_id, request.text, when)
    schedule_changes.require_room(tx.db, workspace_id)
    schedules.prune_proposals(tx, tx.now - OPEN_FOR_S)
    if schedules.count_proposals(tx.db, workspace_id, tx.now - OPEN_FOR_S)[1] >= MAX_OPEN:
        raise Rejected(f"{MAX_OPEN} proposals already wait for the user. Propose no more until they answer.")
    if schedules.count_proposals(tx.db, workspace_id, tx.now - 3600)[0] >= MAX_PER_HOUR:
        raise Rejected(f"This workspace has proposed {MAX_PER_HOUR} schedules in an hour. Try again later.")
    schedules.add_proposal(tx, schedule)
    buttons = (
        replace(schedule_cards.button("Confirm", schedule_cards.CONFIRM, schedule.id), style="primary"),
        schedule_cards.button("Decline", schedule_cards.DECLINE, schedule.id, beside=True),
    )
    outbox.post(
        tx, workspace_id, _card(schedule, tx.now), buttons=buttons, ref=schedule_cards.ref(schedule.id)
    )
    result = (
        f"Proposed to the user: {schedule.timing.words}, {schedule_cards.show_next(schedule, tx.now)}. "
        "It is not scheduled unless they confirm it, and you are not told whether they do."
    )
    return engine.execute(tx, command_id=request.id, result=result).result


def answer(tx: Tx, schedule_id: str, *, is_confirmed: bool) -> str:
    """Handles a tap on a proposal's button. Returns the toast."""
    if (schedule := schedules.open_proposal(tx.db, schedule_id, tx.now - OPEN_FOR_S)) is None:
        raise Rejected("This proposal has been answered, or has expired.")
    schedules.close_proposal(tx, schedule.id)
    if not is_confirmed:
        schedule_cards.close(tx, schedule, verdict := "Declined: nothing was scheduled.")
        return verdict
    assert schedule.due_at is not None
    if schedule.due_at <= tx.now and schedule.timing.repeats:
        schedule = replace(schedule, due_at=schedule.timing.next_after(tx.now, schedule.due_at))
    schedule_changes.add(tx, schedule)
    if schedule.due_at is not None and schedule.due_at <= tx.now:
        verdict = "✅ Confirmed. Its time has passed, so it runs now."
    else:
        verdict = f"✅ Scheduled for {schedule_cards.show_next(schedule, tx.now)}. ID {schedule.id}"
    edit = CloseButtons(schedule_cards.ref(schedule.id), verdict, schedule_cards.buttons(schedule))
    outbox.append(tx, schedule.lane, edit)
    return verdict


def _require_readable(text: str) -> None:
    """Refuses a text that the user could not read whole, since their tap makes it their own prompt."""
    if len(text) > MAX_CHARS:
        raise Rejected(f"A proposed prompt is at most {MAX_CHARS:,} characters. Shorten it.")
    for character in text:
        is_selector = "\U000e0100" <= character <= "\U000e01ef"
        if (
            is_selector or unicodedata.category(character) in ("Cc", "Cf", "Co")
        ) and character not in _HARMLESS:
            raise Rejected(f"The user could not see the character U+{ord(character):04X}. Leave it out.")


def _card(schedule: Schedule, now: float) -> Text:
    assert schedule.due_at is not None
    times = f"Once, {schedule_cards.show_next(schedule, now)}."
    if schedule.timing.repeats:
        later = itertools.islice(schedule.timing.following(schedule.due_at), 2)
        then = "".join(f", then {schedule_cards.show_time(schedule, at, now)}" for at in later)
        times = f"It repeats {schedule.timing.words}: {schedule_cards.show_next(schedule, now)}{then}."
    heading = Text("⏰ The agent asks to schedule this prompt for itself:\n")
    return heading + styled("blockquote", schedule.text) + f"\n{times}"
