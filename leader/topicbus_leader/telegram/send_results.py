"""The two transactions around a send: what goes out, and what the call's result means for the row."""

import logging
from typing import NamedTuple, assert_never

from msgspec.structs import replace

from topicbus_leader.model.address import Place
from topicbus_leader.render.notice import notice
from topicbus_leader.render.text import styled
from topicbus_leader.store import (
    bindings,
    bot_state,
    message_index,
    outbox,
    parked,
    races,
    records,
    topic_facts,
)
from topicbus_leader.store.outbox import OutboxRow, RowState, SendMessage
from topicbus_leader.telegram import send_steps
from topicbus_leader.telegram.results import (
    CallFailure,
    CallNotSent,
    CallOk,
    CallRefused,
    CallResult,
    CallUnknown,
    ErrorKind,
    explain,
    is_chat_refused,
    is_final,
    is_refused,
)
from topicbus_leader.topics import lost_topics
from topicbus_leader.turns import approvals, question_quote
from topicbus_shared.base.text import clip
from topicbus_shared.db.transaction import Tx

log = logging.getLogger(__name__)

REPEAT_MARK = "(possible repeat)"

_PLACEHOLDER = notice("⚠️ Telegram refused the message that belongs here. `topicbus parked` has it.")


class SendAttempt(NamedTuple):
    row: OutboxRow  # As it was before the try.
    queued: SendMessage  # The row's message.
    sent: SendMessage  # The same as it went out, with any heading or repeat mark.
    place: Place
    result: CallResult
    step_id: int | None = None  # Of this try, in its turn's trace.


def begin(tx: Tx, row: OutboxRow, message: SendMessage, place: Place) -> SendMessage | None:
    """Marks the row as sending, and returns what to send. Returns None if its topic has changed meanwhile."""
    message = question_quote.with_question(tx.db, row, message, place)
    text = message.text
    if message.place is None:
        binding = bindings.get(tx.db, row.lane)
        if binding is None or place.thread_id != (binding.thread_id if bot_state.has_topics(tx.db) else None):
            return None
        if place.thread_id is None:  # Without topics, a heading says which workspace is writing.
            name = clip(records.name_of(tx.db, row.lane), 40)
            text = styled("bold", f"{binding.slot_label} · {name}") + "\n" + text
    may_be_repeat = row.state is RowState.SENDING
    if may_be_repeat:
        text = text + "\n\n" + styled("italic", REPEAT_MARK)
    outbox.save(tx, replace(row, state=RowState.SENDING))
    if message.rich is None or place.thread_id is None:
        return replace(message, text=text, rich=None, buttons=() if message.later_parts else message.buttons)
    return replace(message, rich=f"{message.rich}\n\n{REPEAT_MARK}" if may_be_repeat else message.rich)


def finish(tx: Tx, attempt: SendAttempt) -> CallFailure | None:
    """Deletes, rewrites or keeps the row. Returns the failure if it should be tried again after a wait."""
    failure, result = _settle_row(tx, attempt), attempt.result
    is_astray = isinstance(result, CallOk) and missed_topic(attempt.place, result.result)
    send_steps.finish(tx, attempt.step_id, attempt.row, result, is_astray=is_astray)
    return failure


def finish_edit(tx: Tx, row: OutboxRow, chat_id: int, result: CallResult) -> CallFailure | None:
    """Does the same for a row that closes buttons."""
    # Any other final refusal means that the message is gone, or shows the verdict already.
    is_kept = not is_final(result) or (is_chat_refused(result) and _is_own_chat(tx, chat_id))
    if not is_kept:
        outbox.remove(tx, row)
    if row.outgoing.ref and is_refused(result, ErrorKind.MESSAGE_GONE, ErrorKind.TOPIC_GONE):
        races.forget_card(tx, row.outgoing.ref)
    send_steps.finish(tx, send_steps.begin(tx, row), row, result)
    return result if is_kept and not isinstance(result, CallOk) else None


def _settle_row(tx: Tx, attempt: SendAttempt) -> CallFailure | None:
    match result := attempt.result:
        case CallOk():
            return _record_arrival(tx, attempt, result.result if isinstance(result.result, dict) else {})
        case CallUnknown():
            return result  # The row stays marked as sending.
        case CallNotSent() | CallRefused(ErrorKind.FLOOD | ErrorKind.BAD_TOKEN):
            outbox.save(tx, attempt.row)  # It did not arrive, so this try leaves no repeat mark.
            return result
        case CallRefused():
            return _handle_refusal(tx, attempt, result)
        case _:
            assert_never(result)


def missed_topic(place: Place, reply: object) -> bool:
    """Checks whether Telegram's reply shows the message outside the topic that it was sent to."""
    return isinstance(reply, dict) and place.thread_id not in (None, reply.get("message_thread_id"))


def _record_arrival(tx: Tx, attempt: SendAttempt, reply: dict[str, object]) -> CallFailure | None:
    row, message, sent, place, *_ = attempt
    if not isinstance(message_id := reply.get("message_id"), int):
        return CallUnknown("the reply named no message")
    if missed_topic(place, reply):
        # Telegram has been seen to accept a message for a deleted topic, and put it outside any topic. If
        # the topic was kept, the message stays there: each further try could add a copy.
        if message.place is None and bindings.workspace_at(tx.db, place) != row.lane:
            return None  # The row goes again, to the new topic.
    elif place.thread_id is not None:
        lost_topics.record_arrival(tx, place)
        if message.place is None and not (message.buttons or message.ref) and message.reply_hint is None:
            topic_facts.record_plain_message(tx, place, message_id)
    workspace_id = None if message.place else row.lane
    if workspace_id is None and (origin := message.reply_to):  # A reply to a command is its workspace's too.
        workspace_id = message_index.workspace_of(tx.db, origin.place.chat_id, origin.message_id)
    message_index.record(tx, place.chat_id, message_id, workspace_id, sent)
    if message.later_parts and sent.rich is None:
        first, *later = message.later_parts
        next_part = SendMessage(first, buttons=message.buttons, later_parts=tuple(later))
        outbox.save(tx, OutboxRow(row.id, row.lane, RowState.PENDING, next_part))
    else:
        outbox.delete_upload(tx, message)
        outbox.remove(tx, row)
    return None


def _handle_refusal(tx: Tx, attempt: SendAttempt, refusal: CallRefused) -> CallFailure | None:
    row, message, _, place, *_ = attempt
    in_fixed_place = message.place is not None
    is_about_content = refusal.kind in (ErrorKind.OTHER, ErrorKind.EMPTY_TEXT)
    is_about_topic = is_refused(refusal, ErrorKind.THREAD_NOT_FOUND, ErrorKind.TOPIC_GONE)
    # A reply for another chat is not held: it would be a problem in the status for as long as that refuses.
    is_held = not in_fixed_place or (is_chat_refused(refusal) and _is_own_chat(tx, place.chat_id))
    if is_about_topic and in_fixed_place and place.thread_id is not None:
        # It belongs to no workspace, so it can go outside the topics.
        outbox.save(tx, replace(row, outgoing=replace(message, place=Place(place.chat_id, None))))
    elif is_about_content and (plainer := _plainer(message)):
        outbox.save(tx, replace(row, outgoing=plainer))
    elif not is_held or (is_about_content and message.is_placeholder):
        log.warning("Dropped a notice for chat %d. %s", place.chat_id, explain(refusal))
        outbox.delete_upload(tx, message)
        outbox.remove(tx, row)
    elif is_about_content:
        body = outbox.encode(replace(message, later_parts=()))
        parked.park(
            tx, parked.ParkedKind.MESSAGE, row.lane, explain(refusal), message.text.text, body, row.turn_id
        )
        lasting = tuple(button for button in message.buttons if button.is_lasting)
        placeholder = SendMessage(
            _PLACEHOLDER, message.reply_to, lasting, later_parts=message.later_parts, is_placeholder=True
        )
        outbox.save(tx, replace(row, outgoing=placeholder))
        if message.ref is not None:
            approvals.withdraw_unshown(tx, row.lane, message.ref)
    else:
        outbox.save(tx, row)
        return refusal
    return None


def _is_own_chat(tx: Tx, chat_id: int) -> bool:
    return all(binding.chat_id == chat_id for binding in bindings.every(tx.db))


def _plainer(message: SendMessage) -> SendMessage | None:
    """Makes a form of the message that Telegram is likelier to accept, if there is one."""
    if message.rich is not None:
        return replace(message, rich=None)
    if message.upload is not None and message.upload.as_photo:
        return replace(message, upload=replace(message.upload, as_photo=False))
    return replace(message, text=message.text.unformatted()) if message.text.marks else None
