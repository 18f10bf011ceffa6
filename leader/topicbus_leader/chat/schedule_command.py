"""/schedule as people type it, and its buttons."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from topicbus_leader.chat import digest_replies, schedule_list
from topicbus_leader.chat.schedule_list import ScheduleListing
from topicbus_leader.model import timing_words
from topicbus_leader.model.address import Origin, Place
from topicbus_leader.model.schedule import Schedule, ScheduleKind
from topicbus_leader.render.text import Text
from topicbus_leader.store import bindings, lookup, outbox, schedules
from topicbus_leader.turns.schedules import proposals, runs, schedule_cards, schedule_changes
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import plural
from topicbus_shared.base.times import show_date
from topicbus_shared.base.zones import load_zone
from topicbus_shared.db.transaction import Reader, Tx

_NAME = re.compile(r'(?:["“„]([^"“”]+)["“”]|(\S+?)):?(?:\s+|$)')
_ZONE_VERBS = ("zone", "timezone", "tz")
_REMOVE_VERBS = ("remove", "delete", "cancel", "rm", "stop", "off")
_FOR_A_DIGEST = "To schedule a digest, send /digest WHEN, as in /digest every day 8:00."


def manage(tx: Tx, request_id: str, origin: Origin, workspace_id: str | None, argument: str) -> bool:
    """Carries out a /schedule that adds nothing. Returns False if the argument is for `add`."""
    verb, rest = [*argument.split(maxsplit=1), "", ""][:2]
    verb = verb.lower()
    if verb in ("", "list", "all") and rest.lower() in ("", "all"):
        schedule_list.post(tx, request_id, origin, "" if "all" in argument.lower() else workspace_id or "")
    elif verb == "help":
        outbox.reply(tx, origin, schedule_list.USAGE)
    elif verb in _ZONE_VERBS:
        outbox.reply(tx, origin, _choose_zone(tx, rest) if rest else _describe_zone(tx))
    elif verb in _REMOVE_VERBS:
        if not rest:
            raise Rejected("/schedule remove ID removes one. /schedule lists them, with buttons.")
        outbox.reply(tx, origin, schedule_changes.remove(tx, re.sub(r"(?i)^id\s+", "", rest)))
    elif workspace_id is None and (named := split_name(tx.db, Text(argument))) and not named[1].text:
        schedule_list.post(tx, request_id, origin, named[0])
    elif verb == "digest" and not lookup.bindings_named(tx.db, verb):
        raise Rejected(_FOR_A_DIGEST)
    else:
        return False
    return True


def split_name(db: Reader, words: Text) -> tuple[str, Text] | None:
    """Finds the workspace that these words begin by naming. Returns its id, and the other words."""
    if found := _NAME.match(words.text):
        for name in (words.text, found[1] or found[2]):
            if lookup.bindings_named(db, name):
                start = len(words.text) if name == words.text else found.end()
                return lookup.find_binding(db, name).workspace_id, words.cut(start, len(words.text))
    return None


def add(
    tx: Tx, request_id: str, origin: Origin, workspace_id: str, words: Text, as_prompt: Callable[[Text], str]
) -> None:
    """Adds the schedule that `WHEN TEXT` describes. `as_prompt` words TEXT for the agent."""
    when, start = timing_words.split(words.text, tx.now, schedule_changes.default_zone(tx))
    text = words.cut(start, len(words.text.rstrip()))
    if not text.text:
        raise Rejected(f"Write the prompt after the time, in the same message.\n\n{schedule_list.USAGE}")
    if text.text.lower() == "digest":
        raise Rejected(_FOR_A_DIGEST)
    schedule = schedule_changes.draft(tx.db, request_id, workspace_id, as_prompt(text), when)
    if not origin.place.is_terminal:
        schedule = replace(schedule, lane=outbox.lane_of(origin.place))
    _add_and_reply(tx, origin, schedule, words.text[:start])


def add_digest(tx: Tx, request_id: str, origin: Origin, typed: str) -> None:
    """Schedules a digest for the place where it was asked for. A terminal's goes to the chat."""
    place = origin.place
    if place.is_terminal:
        if not (chat_id := next(filter(None, (each.chat_id for each in bindings.live(tx.db))), None)):
            raise Rejected("A scheduled digest goes to the chat, and the bot has none yet.")
        place = Place(chat_id, None)
    timing, due_at = timing_words.parse(typed.rstrip(" :"), tx.now, schedule_changes.default_zone(tx))
    schedule_id, lane = schedule_changes.new_id(tx.db, request_id), outbox.lane_of(place)
    for other in schedules.every(tx.db) if timing.repeats else ():
        is_edited = other.command == (origin.place.chat_id, origin.message_id)
        if (other.kind, other.timing, other.lane) == (ScheduleKind.DIGEST, timing, lane) and not is_edited:
            raise Rejected(f"A digest {timing.words} is scheduled already. /digest off removes it.")
    schedule = Schedule(schedule_id, timing, due_at, kind=ScheduleKind.DIGEST, lane=lane)
    _add_and_reply(tx, origin, schedule, typed)


def press(tx: Tx, request_id: str, place: Place | None, arguments: list[str]) -> str | None:
    """Handles a tap on a card or a list. Returns the toast, or None for a button that it does not know."""
    match arguments:
        case [schedule_cards.CONFIRM | schedule_cards.DECLINE as action, schedule_id]:
            return proposals.answer(tx, schedule_id, is_confirmed=action == schedule_cards.CONFIRM)
        case [schedule_cards.RUN, schedule_id]:
            return runs.run_now(tx, request_id, schedule_id, digest_replies.post_scheduled)
        case [schedule_cards.REMOVE, schedule_id]:
            return schedule_changes.remove(tx, schedule_id)
        case [action, schedule_id, key, workspace_id, page] if place and page.isdecimal():
            toast: str | None = "Turned the page."
            if action != schedule_list.TURN_PAGE:
                is_gone = schedules.get(tx.db, schedule_id) is None
                gone = "That one has run, or was removed."
                toast = gone if is_gone else press(tx, request_id, place, [action, schedule_id])
            schedule_list.redraw(tx, ScheduleListing(key, workspace_id, int(page)), place)
            return toast
        case _:
            return None


def _add_and_reply(tx: Tx, origin: Origin, schedule: Schedule, typed_when: str) -> None:
    """Adds a schedule. If its message has made one before, that is an edit, and it replaces the old one."""
    command = None if origin.place.is_terminal else (origin.place.chat_id, origin.message_id)
    schedule = replace(schedule, command=command, typed_when=typed_when.strip())
    if old := command and schedules.made_by(tx.db, *command):
        if old.typed_when == schedule.typed_when:  # "in 2h" or "tomorrow" would mean a later time by now.
            if (old.workspace_id, old.text) == (schedule.workspace_id, schedule.text):
                return
            schedule = replace(schedule, timing=old.timing, due_at=old.due_at)
        schedule = replace(schedule, last_turn_id=old.last_turn_id)
        schedule_changes.remove(tx, old.id, "✏️ Replaced by your edit.")
    schedule_changes.add(tx, schedule)
    text, buttons = schedule_changes.card(tx, schedule), schedule_cards.buttons(schedule)
    ref = None if origin.place.is_terminal else schedule_cards.ref(schedule.id)
    outbox.post_to_place(tx, origin.place, text, reply_to=origin, buttons=buttons, ref=ref)
    if origin.place.is_terminal:  # The chat shows all that is done from a terminal.
        schedule_changes.post_card(tx, schedule, is_event=True)


def _describe_zone(tx: Tx) -> str:
    zone = schedule_changes.default_zone(tx)
    return (
        f"Times are read in {zone}, where it is {show_date(tx.now, tx.now, load_zone(zone))}. "
        "To change that, name a zone or its city: /schedule zone Europe/Berlin"
    )


def _choose_zone(tx: Tx, typed: str) -> str:
    schedules.choose_zone(tx, zone := schedule_changes.named_zone(typed))
    text = f"New schedules use {zone}, where it is {show_date(tx.now, tx.now, load_zone(zone))}."
    timings = [schedule.timing for schedule in schedules.every(tx.db)]
    if kept := sum(each.zone != zone and not (each.every_s or each.wait_s) for each in timings):
        text += f" The old zone stays for {plural(kept, 'schedule')}: see /schedule all."
    return text
