"""Joins the messages that are one prompt: an album, a paste that the client split, a forward and its comment.

Nothing marks the last part, so the parts wait in the store for a moment. An ordinary message never waits.
"""

import asyncio
import functools
import time

from msgspec.structs import replace

from topicbus_leader.chat import formatting, prompt_text, target
from topicbus_leader.model.address import Place
from topicbus_leader.model.user_message import UserMessage
from topicbus_leader.render.text import Text, utf16_length
from topicbus_leader.store import fences, message_parts, signals
from topicbus_leader.store.message_parts import PartialPrompt
from topicbus_leader.telegram.poller import Poller
from topicbus_leader.telegram.updates import TelegramMessage
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader, Tx

WAIT_S = 1.0
MAYBE_SPLIT = 3600  # A text this long may be one part of a paste.

_OVERDUE_S = 5.0
_SPLIT_MID_LINE = 4095  # A text this long was cut in the middle of a line.
_MAX_APART_S = 2
_MAX_PARTS = 100
_MAX_PASTE_MARKS = 500  # Past this, a paste's Markdown is not made anew with each part, which would be slow.


def add_part(
    tx: Tx,
    message: TelegramMessage,
    part: UserMessage,
    workspace_id: str | None,
    *,
    forward_follows: bool = False,
    is_ignored: bool = False,
    words: Text | None = None,
) -> None:
    """Joins `part` to the sender's earlier ones. The prompt is dispatched unless more may follow.

    With `is_ignored`, the whole is for someone else: it still waits for its parts, and is then dropped.
    `words` are those of the message that `part` holds, if it lacks the first few.
    """
    length = utf16_length(message.text or "")  # Clients count in UTF-16 when they split.
    author, joined, paste = _forwarded_from(message), part, words or prompt_text.own_words(message)
    earlier = message_parts.pop(tx, part.origin.place, message.sender_id)
    if earlier is not None and _continues(earlier, message):
        workspace_id = earlier.workspace_id
        if _continues_paste(earlier, message):
            text, paste = _extend_paste(earlier, message)
        else:
            text = prompt_text.paragraphs(earlier.message.text, part.text)
        joined = replace(
            earlier.message,
            text=text,
            files=earlier.message.files + part.files,
            later_message_ids=(*earlier.message.later_message_ids, message.message_id),
        )
    elif earlier is not None:
        _dispatch(tx, earlier)

    if message.media_group_id or author or forward_follows or is_ignored or length >= MAYBE_SPLIT:
        album = None if author else message.media_group_id
        paste = paste if length >= MAYBE_SPLIT and len(paste.marks) <= _MAX_PASTE_MARKS else Text()
        partial = PartialPrompt(
            joined, workspace_id, album, length, message.date, tx.now, paste, author, is_ignored
        )
        message_parts.add(tx, message.sender_id, partial)
        if not is_ignored:
            fences.release(tx, fences.over_workspace(tx.db, workspace_id or ""), "a prompt arrived")
    else:
        target.dispatch(tx, workspace_id, joined)


def is_complete(message: TelegramMessage) -> bool:
    """Checks that this is a text which can have no further part."""
    return message.forward_origin is None and message.text is not None and not may_be_split(message)


def may_be_split(message: TelegramMessage) -> bool:
    return utf16_length(message.text or "") >= MAYBE_SPLIT


def earlier_parts(db: Reader, message: TelegramMessage) -> PartialPrompt | None:
    """Finds the partial prompt that this message continues."""
    earlier = message_parts.get(db, message.origin.place, message.sender_id)
    return earlier if earlier is not None and _continues(earlier, message) else None


def continues_paste(db: Reader, message: TelegramMessage) -> bool:
    earlier = earlier_parts(db, message)
    return earlier is not None and _continues_paste(earlier, message)


def finish(tx: Tx, place: Place, sender_id: int) -> None:
    """Dispatches the sender's partial prompt as it stands, if there is one."""
    if partial := message_parts.pop(tx, place, sender_id):
        _dispatch(tx, partial)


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


def _dispatch(tx: Tx, partial: PartialPrompt) -> None:
    if not partial.is_ignored:
        target.dispatch(tx, partial.workspace_id, partial.message)


def _extend_paste(earlier: PartialPrompt, message: TelegramMessage) -> tuple[str, Text]:
    """Adds a paste's next part, without the quote and the author that each part repeats.

    Returns the prompt's new text, and the paste so far.
    """
    separator, is_forward = (
        "" if earlier.last_length >= _SPLIT_MID_LINE else "\n",
        bool(earlier.forwarded_from),
    )
    written = prompt_text.body(earlier.paste, is_forward=is_forward)
    before, after = earlier.message.text, ""
    paste = Text()
    if written and written in before:
        (before, _, after), paste = before.rpartition(written), earlier.paste
    paste = formatting.rejoin(paste, separator, prompt_text.as_written(message))
    return before + prompt_text.body(paste, is_forward=is_forward) + after, paste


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
    if earlier.is_ignored and message.forward_origin is None and not _continues_paste(earlier, message):
        return False
    return abs(message.date - earlier.last_date) <= _MAX_APART_S


def _continues_paste(earlier: PartialPrompt, message: TelegramMessage) -> bool:
    """Checks that the last part may have been cut, and that this one has the same author."""
    return (
        earlier.last_length >= MAYBE_SPLIT
        and message.text is not None
        and earlier.forwarded_from == _forwarded_from(message)
    )


def _forwarded_from(message: TelegramMessage) -> str | None:
    return None if message.forward_origin is None else prompt_text.author(message.forward_origin)
