"""/digest as people type it."""

from topicbus_leader.chat import digest_replies, schedule_command
from topicbus_leader.model.address import Origin
from topicbus_leader.model.schedule import ScheduleKind
from topicbus_leader.model.timing_words import NotATime
from topicbus_leader.store import digests, outbox, schedules
from topicbus_leader.store.digests import DigestRequest
from topicbus_leader.turns.schedules import schedule_changes
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import plural
from topicbus_shared.db.transaction import Tx

_NOW = ("", "now", "please")
_OFF = ("off", "stop", "cancel", "remove", "never")
_USAGE = (
    "/digest alone tells what has happened in all workspaces since the last one. "
    "/digest WHEN schedules it, and /digest off ends that."
)


def run(tx: Tx, request_id: str, origin: Origin, argument: str) -> None:
    word = argument.lower().strip(" .!")
    if word in _NOW:
        digest_replies.request(tx, DigestRequest(origin.place, origin))
    elif word in _OFF:
        _unschedule(tx, origin)
    else:
        try:
            schedule_command.add_digest(tx, request_id, origin, argument)
        except NotATime as error:
            raise Rejected(f"{_USAGE}\n\n{error}") from None
        digests.begin(tx)  # So that a weekly one's first covers its whole week.


def _unschedule(tx: Tx, origin: Origin) -> None:
    scheduled = [each for each in schedules.every(tx.db) if each.kind is ScheduleKind.DIGEST]
    if not scheduled:
        raise Rejected("No digest is scheduled. /digest every day 8:00 schedules one.")
    for schedule in scheduled:
        schedule_changes.remove(tx, schedule.id)
    outbox.reply(tx, origin, f"Removed {plural(len(scheduled), 'scheduled digest')}.")
