"""Joins the messages that are one prompt: an album, a paste that the client split, a forward and its comment.

Nothing marks the last part, so the parts wait in the store for a moment. An ordinary message never waits.
"""

import asyncio
import functools
import time

from msgspec.structs import replace

from topicbus_leader.chat import target
from topicbus_leader.model.address import Place
from topicbus_leader.model.user_message import UserMessage
from topicbus_leader.render.text import utf16_length
from topicbus_leader.store import fences, message_parts, signals
from topicbus_leader.store.message_parts import PartialPrompt
from topicbus_leader.telegram.poller import Poller
from topicbus_leader.telegram.updates import TelegramMessage
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader, Tx

WAIT_S = 1.0

_OVERDUE_S = 5.0
_MAYBE_SPLIT = 3600  # A text this long may be one part of a paste.
_SPLIT_MID_LINE = 4095  # A text this long was cut in the middle of a line.
_MAX_APART_S = 2
_MAX_PARTS = 100


def add_part(
    tx: Tx, message: TelegramMessage, part: UserMessage, workspace_id: str | None, *, forward_follows: bool
) -> None:
    """Joins `part` to the sender's earlier ones. The prompt is dispatched unless more may follow."""
    length = utf16_length(message.text or "")  # Clients count in UTF-16 when they split.
    is_forward = message.forward_origin is not None
    joined = part
    earlier = message_parts.pop(tx, part.origin.place, message.sender_id)
    if earlier is not None and _continues(earlier, message):
        joined, workspace_id = _join(earlier, message, part), earlier.workspace_id
    elif earlier is not None:
        target.dispatch(tx, earlier.workspace_id, earlier.message)

    if message.media_group_id or is_forward or forward_follows or length >= _MAYBE_SPLIT:
        album = None if is_forward else message.media_group_id
        partial = PartialPrompt(joined, workspace_id, album, length, message.date, tx.now)
        message_parts.add(tx, message.sender_id, partial)
        fences.release(tx, fences.over_workspace(tx.db, workspace_id or ""), "a prompt arrived")
    else:
        target.dispatch(tx, workspace_id, joined)


def is_complete(message: TelegramMessage) -> bool:
    """Checks that this is a text which can have no further part."""
    return (
        message.forward_origin is None
        and message.text is not None
        and utf16_length(message.text) < _MAYBE_SPLIT
    )


def continues_earlier(db: Reader, message: TelegramMessage) -> bool:
    earlier = message_parts.get(db, message.origin.place, message.sender_id)
    return earlier is not None and _continues(earlier, message)


def continues_paste(db: Reader, message: TelegramMessage) -> bool:
    earlier = message_parts.get(db, message.origin.place, message.sender_id)
    return earlier is not None and earlier.last_length >= _MAYBE_SPLIT and _continues(earlier, message)


def finish(tx: Tx, place: Place, sender_id: int) -> None:
    """Dispatches the sender's partial prompt as it stands, if there is one."""
    if partial := message_parts.pop(tx, place, sender_id):
        target.dispatch(tx, partial.workspace_id, partial.message)


async def finish_when_due(db: Database, poller: Poller) -> None:
    """Dispatches each partial prompt once a poll has shown that no part followed it within `WAIT_S`."""
    added = db.signal(signals.MESSAGE_PARTS)
    while True:
        added.clear()
        if not message_parts.any_waiting(db.read):
            await added.wait()
        await asyncio.sleep(0.1)
        # Not the clock: after a restart or an outage, the next part may still be at Telegram.
        before = poller.stored_until - WAIT_S
        if _stored_before(db.read, before):
            await db.write("pieces.finish", functools.partial(_finish_stored_before, before=before))
        elif _stored_before(db.read, time.time() - _OVERDUE_S):
            await poller.drain()  # A long poll was open already, as when a parked update is retried.


def _join(earlier: PartialPrompt, message: TelegramMessage, part: UserMessage) -> UserMessage:
    is_paste = earlier.last_length >= _MAYBE_SPLIT
    separator = "" if earlier.last_length >= _SPLIT_MID_LINE else "\n" if is_paste else "\n\n"
    # Each part of a paste repeats its quote and its author, which do not belong in the middle of the text.
    addition = message.text if is_paste and message.text else part.text
    return replace(
        earlier.message,
        text=separator.join(filter(None, [earlier.message.text, addition])),
        files=earlier.message.files + part.files,
        later_message_ids=(*earlier.message.later_message_ids, message.message_id),
    )


def _stored_before(db: Reader, before: float) -> list[tuple[int, PartialPrompt]]:
    """Lists those stored before this time. One from the future counts too: the clock was set back."""
    now = time.time()
    return [
        (sender_id, partial)
        for sender_id, partial in message_parts.every(db)
        if not before <= partial.stored_at <= now
    ]


def _finish_stored_before(tx: Tx, before: float) -> None:
    for sender_id, partial in _stored_before(tx.db, before):
        finish(tx, partial.message.origin.place, sender_id)


def _continues(earlier: PartialPrompt, message: TelegramMessage) -> bool:
    if len(earlier.message.later_message_ids) >= _MAX_PARTS:
        return False
    if earlier.album is not None:
        return message.media_group_id == earlier.album
    return abs(message.date - earlier.last_date) <= _MAX_APART_S
