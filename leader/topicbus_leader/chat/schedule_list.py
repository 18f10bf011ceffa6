"""The list that /schedule shows. Its buttons carry all that is needed to draw it again after a tap."""

from typing import NamedTuple

from msgspec.structs import replace

from topicbus_leader.model.address import Origin, Place
from topicbus_leader.model.schedule import Schedule, ScheduleKind
from topicbus_leader.model.user_message import prompt_excerpt
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store import lookup, outbox, schedules
from topicbus_leader.store.outbox import Button, CloseButtons
from topicbus_leader.turns.schedules import schedule_cards
from topicbus_shared.base.ids import digest
from topicbus_shared.base.text import clip, plural
from topicbus_shared.db.transaction import Tx

TURN_PAGE = "page"
USAGE = (
    "/schedule WHEN TEXT queues a prompt later, once or repeatedly:\n"
    "/schedule in 2h check the deploy\n"
    "/schedule tomorrow 9:00 run the tests\n"
    "/schedule every weekday 9:00 triage new issues"
)

_PAGE = 6  # Even with the longest lines, a page fits one message.


class ScheduleListing(NamedTuple):
    key: str
    workspace_id: str  # Empty for all.
    page: int


def post(tx: Tx, request_id: str, origin: Origin, workspace_id: str) -> None:
    listing = ScheduleListing(digest(request_id)[:8], workspace_id, 0)
    text, buttons = _draw(tx, listing, origin.place)
    outbox.post_to_place(tx, origin.place, text, reply_to=origin, buttons=buttons, ref=_ref(listing))


def redraw(tx: Tx, listing: ScheduleListing, place: Place) -> None:
    text, buttons = _draw(tx, listing, place)
    outbox.append(tx, outbox.lane_of(place), CloseButtons(_ref(listing), "", buttons, text))


def _draw(tx: Tx, listing: ScheduleListing, place: Place) -> tuple[Text, tuple[Button, ...]]:
    every = schedules.every(tx.db)
    shown = [schedule for schedule in every if _belongs(schedule, listing, place)]
    elsewhere = f"\n\n{len(every) - len(shown):,} elsewhere: /schedule all" if shown != every else ""
    if not shown:
        return Text(f"Nothing is scheduled{' here' * bool(listing.workspace_id)}.\n\n{USAGE}{elsewhere}"), ()
    last_page = (len(shown) - 1) // _PAGE
    listing = listing._replace(page=min(listing.page, last_page))
    first = listing.page * _PAGE
    text, buttons = Text(f"⏰ {plural(len(shown), 'schedule')}"), []
    for number, schedule in enumerate(shown[first : first + _PAGE], first + 1):
        text += Text("\n\n") + _entry(tx, number, schedule, with_name=not listing.workspace_id)
        for button in schedule_cards.buttons(schedule):
            label = f"{number}: {button.label}" if len(shown) > 1 else button.label
            buttons.append(_in_listing(replace(button, label=label), listing))
    for label, page in (("‹ Back", listing.page - 1), ("More ›", listing.page + 1)):
        if 0 <= page <= last_page:
            turn = schedule_cards.button(label, TURN_PAGE, "", beside=0 < listing.page < page)
            buttons.append(_in_listing(turn, listing._replace(page=page)))
    return text + elsewhere, tuple(buttons)


def _belongs(schedule: Schedule, listing: ScheduleListing, place: Place) -> bool:
    if schedule.kind is ScheduleKind.DIGEST and schedule.lane == outbox.lane_of(place):
        return True
    return listing.workspace_id in ("", schedule.workspace_id)


def _entry(tx: Tx, number: int, schedule: Schedule, *, with_name: bool) -> Text:
    what = "A digest" if schedule.kind is ScheduleKind.DIGEST else clip(prompt_excerpt(schedule.text), 80)
    if with_name and schedule.workspace_id:
        what = f"{clip(lookup.shown_name_of(tx.db, schedule.workspace_id), 30)}: {what}"
    when = schedule_cards.show_next(schedule, tx.now)
    when = f"{clip(schedule.timing.words, 150)}, next {when}" if schedule.timing.repeats else f"once, {when}"
    counts = (
        plural(schedule.runs, "run") if schedule.runs else "",
        *(
            f"{count:,} {word}"
            for word in ("late", "skipped", "missed")
            if (count := getattr(schedule, word))
        ),
    )
    facts = " · ".join(filter(None, [*counts, f"ID {schedule.id}"]))
    return styled("bold", f"{number}. {what}") + f"\n{when[0].upper()}{when[1:]}\n{facts}"


def _in_listing(button: Button, listing: ScheduleListing) -> Button:
    return replace(button, data=":".join([button.data, *map(str, listing)]))


def _ref(listing: ScheduleListing) -> str:
    return f"schedules/{listing.key}"
