"""How a schedule is shown: its times, its card and that card's buttons."""

from topicbus_leader.model.schedule import Schedule, ScheduleKind
from topicbus_leader.model.user_message import without_sender
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store import outbox
from topicbus_leader.store.outbox import Button, CloseButtons
from topicbus_shared.base.text import clip
from topicbus_shared.base.times import show_date, show_wait
from topicbus_shared.base.zones import load_zone
from topicbus_shared.db.transaction import Tx

BUTTON_PREFIX = "schedule"
RUN = "run"
REMOVE = "remove"
CONFIRM = "confirm"
DECLINE = "decline"

_MAX_QUOTED_CHARS = 1500  # Even as emoji, it fits one message.
_FOLDED_CHARS = 300


def show_time(schedule: Schedule, at: float, now: float) -> str:
    return show_date(at, now, load_zone(schedule.timing.zone))


def show_next(schedule: Schedule, now: float) -> str:
    """Words the next time with its zone, and with the time left, which is right in any zone."""
    if schedule.due_at is None:
        return "held until you run or remove it"
    at = show_time(schedule, schedule.due_at, now)
    return f"{at} ({schedule.timing.zone}), {show_wait(schedule.due_at - now)}"


def heading(schedule: Schedule, now: float) -> str:
    repeats = f" It repeats {schedule.timing.words}." if schedule.timing.repeats else ""
    return f"Scheduled for {show_next(schedule, now)}.{repeats}"


def quote(schedule: Schedule) -> Text:
    if schedule.kind is ScheduleKind.DIGEST:
        return styled("blockquote", "A digest")
    text = clip(without_sender(schedule.text), _MAX_QUOTED_CHARS)
    return styled("expandable_blockquote" if len(text) > _FOLDED_CHARS else "blockquote", text)


def ref(schedule_id: str) -> str:
    return f"schedule/{schedule_id}"


def button(label: str, action: str, schedule_id: str, *, beside: bool = False) -> Button:
    return Button(label, f"{BUTTON_PREFIX}:{action}:{schedule_id}", beside=beside)


def buttons(schedule: Schedule) -> tuple[Button, ...]:
    return (button("Run now", RUN, schedule.id), button("Remove", REMOVE, schedule.id, beside=True))


def close(tx: Tx, schedule: Schedule, verdict: str) -> None:
    outbox.append(tx, schedule.lane, CloseButtons(ref(schedule.id), verdict))
