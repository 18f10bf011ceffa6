"""The two transactions around a send: what goes out, and what its outcome means for the row."""

import logging
from typing import NamedTuple

from msgspec.structs import replace

from topicbus_leader.model.address import Place
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store import bindings, bot_state, message_index, outbox, parked
from topicbus_leader.store.outbox import OutboxRow, RowState, SendMessage
from topicbus_leader.telegram.results import (
    CallFailure,
    CallNotSent,
    CallOk,
    CallRefused,
    CallResult,
    CallUnknown,
    ErrorKind,
    explain,
)
from topicbus_shared.base.text import clip
from topicbus_shared.db.transaction import Tx

log = logging.getLogger(__name__)

REPEAT_MARK = "(possible repeat)"

_GAP = Text("⚠️ Telegram refused the message that belongs here. `topicbus parked` has it.")


class Attempt(NamedTuple):
    row: OutboxRow  # As it was before the try.
    send: SendMessage
    shown: SendMessage  # As it went out.
    place: Place
    outcome: CallResult


def begin(tx: Tx, row: OutboxRow, send: SendMessage, place: Place) -> SendMessage | None:
    """Marks the row as sending and returns what to send, unless its place has changed while it waited."""
    text = send.text
    if send.place is None:
        binding = bindings.get(tx.db, row.lane)
        if binding is None or place.thread_id != (binding.thread_id if bot_state.has_topics(tx.db) else None):
            return None
        if place.thread_id is None:  # With no topic to say whose it is, the message must.
            name = clip(bindings.label(tx.db, row.lane), 40)
            text = styled("bold", f"{binding.letter} · {name}") + "\n" + text
    if row.state is RowState.SENDING:
        text = text + "\n\n" + styled("italic", REPEAT_MARK)
    outbox.update(tx, replace(row, state=RowState.SENDING))
    if send.rich is None or place.thread_id is None:
        return replace(send, text=text, rich=None)
    return replace(send, rich=f"{send.rich}\n\n{REPEAT_MARK}" if row.state is RowState.SENDING else send.rich)


def conclude(tx: Tx, attempt: Attempt) -> CallFailure | None:
    """Returns the failure if the row should be tried again after a wait."""
    match outcome := attempt.outcome:
        case CallOk():
            return _arrived(tx, attempt, outcome.result if isinstance(outcome.result, dict) else {})
        case CallUnknown():
            return outcome
        case CallNotSent() | CallRefused(ErrorKind.FLOOD | ErrorKind.BAD_TOKEN):
            outbox.update(tx, attempt.row)
            return outcome
        case _:
            return _refused(tx, attempt, outcome)


def went_astray(place: Place, sent: object) -> bool:
    return isinstance(sent, dict) and place.thread_id not in (None, sent.get("message_thread_id"))


def _arrived(tx: Tx, attempt: Attempt, sent: dict[str, object]) -> CallFailure | None:
    row, send, shown, place, _ = attempt
    if not isinstance(message_id := sent.get("message_id"), int):
        return CallUnknown("the reply named no message")
    if send.place is None and went_astray(place, sent) and bot_state.has_topics(tx.db):
        # Telegram has been seen to put a message outside a topic that was deleted.
        bindings.lose_topic(tx, place)
        return CallRefused(ErrorKind.TOPIC_GONE, "the message landed outside its topic")
    owner = None if send.place else row.lane
    if owner is None and send.reply_to is not None:  # An answer to a command is whoever's the command was.
        owner = message_index.owner_of(tx.db, send.reply_to.place.chat_id, send.reply_to.message_id)
    message_index.record(tx, place.chat_id, message_id, owner, shown)
    if send.more and shown.rich is None:
        outbox.update(
            tx, OutboxRow(row.id, row.lane, RowState.PENDING, SendMessage(send.more[0], more=send.more[1:]))
        )
    else:
        outbox.drop_bytes(tx, send)
        outbox.remove(tx, row)
    return None


def _refused(tx: Tx, attempt: Attempt, refusal: CallRefused) -> CallFailure | None:
    row, send, _, place, _ = attempt
    again: SendMessage | None = send
    failure = None
    if refusal.why is ErrorKind.TOPIC_GONE and send.place is None:
        bindings.lose_topic(tx, place)
        failure = refusal
    elif refusal.why is ErrorKind.TOPIC_GONE and place.thread_id is not None:
        # It belongs to no workspace, so any place will do.
        again = replace(send, place=Place(place.chat_id, None))
    elif refusal.why is ErrorKind.OTHER and send.rich is not None:
        again = replace(send, rich=None)
    elif refusal.why is ErrorKind.OTHER and send.upload is not None and send.upload.as_photo:
        again = replace(send, upload=replace(send.upload, as_photo=False))
    elif refusal.why is ErrorKind.OTHER and send.text.marks:
        again = replace(send, text=send.text.unformatted())
    elif send.place is not None or (refusal.why is ErrorKind.OTHER and send.text == _GAP):
        log.warning("Dropped a notice for chat %d. %s", place.chat_id, explain(refusal))
        again = None
    elif refusal.why is ErrorKind.OTHER:
        parked.park(
            tx,
            parked.ParkedKind.MESSAGE,
            row.lane,
            explain(refusal),
            send.text.text,
            outbox.encode(replace(send, more=())),
        )
        again = SendMessage(_GAP, send.reply_to, more=send.more)
    else:
        failure = refusal
    if again is None:
        outbox.remove(tx, row)
    else:
        outbox.update(tx, replace(row, call=again))
    return failure
