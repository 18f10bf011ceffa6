"""Joins the messages that are one prompt: an album, a paste that the client split, a forward and its comment.

Nothing marks the last piece, so the pieces wait on disk for a moment. An ordinary message never does.
"""

import asyncio
import functools
import time

from msgspec.structs import replace

from topicbus_leader.chat import target
from topicbus_leader.model.address import Place
from topicbus_leader.model.user_message import UserMessage
from topicbus_leader.render.text import utf16_length
from topicbus_leader.store import fences, message_parts
from topicbus_leader.store.message_parts import PartialPrompt
from topicbus_leader.telegram.poller import Poller
from topicbus_leader.telegram.updates import TelegramMessage
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader, Tx

WAIT_S = 1.0

_OVERDUE_S = 5.0
_LONG = 3600  # A piece this long may have more behind it.
_FULL = 4095  # One this long was cut in the middle of a line.
_APART_S = 2
_MAX_PIECES = 100


def take(
    tx: Tx, message: TelegramMessage, piece: UserMessage, workspace_id: str | None, *, forward_follows: bool
) -> None:
    sender_id = message.sender_id
    length = utf16_length(message.text or "")  # As the clients count, when they split.
    is_forward = message.forward_origin is not None
    earlier = message_parts.take(tx, piece.origin.place, sender_id)
    if earlier is not None and _continues(earlier, message):
        gap = "" if earlier.length >= _FULL else "\n" if earlier.length >= _LONG else "\n\n"
        whole, workspace_id = earlier.whole, earlier.workspace_id
        # The rest of a paste repeats its reply and its origin, which do not belong in the middle of it.
        more = message.text if earlier.length >= _LONG and message.text else piece.text
        text = gap.join(filter(None, [whole.text, more]))
        piece = replace(
            whole, text=text, files=whole.files + piece.files, also=(*whole.also, message.message_id)
        )
    elif earlier is not None:
        target.pass_on(tx, earlier.workspace_id, earlier.whole)

    if message.media_group_id or is_forward or forward_follows or length >= _LONG:
        wants = message.media_group_id if not is_forward else None
        message_parts.put(
            tx, sender_id, PartialPrompt(piece, workspace_id, wants, length, message.date, tx.now)
        )
        fences.withdraw(tx, fences.over_workspace(tx.db, workspace_id or ""), "a prompt arrived")
    else:
        target.pass_on(tx, workspace_id, piece)


def is_whole(message: TelegramMessage) -> bool:
    """Whether it is a text that can have no further piece."""
    return message.forward_origin is None and message.text is not None and utf16_length(message.text) < _LONG


def is_rest_of_paste(db: Reader, message: TelegramMessage) -> bool:
    earlier = message_parts.get(db, message.origin.place, message.sender_id)
    return earlier is not None and earlier.length >= _LONG and _continues(earlier, message)


def finish(tx: Tx, place: Place, sender_id: int) -> None:
    if gathered := message_parts.take(tx, place, sender_id):
        target.pass_on(tx, gathered.workspace_id, gathered.whole)


async def finish_when_due(db: Database, poller: Poller) -> None:
    more = db.signal(message_parts.SIGNAL)
    while True:
        more.clear()
        if not message_parts.any_wait(db.read):
            await more.wait()
        await asyncio.sleep(0.1)
        # After a restart or an outage, the next piece may still be at Telegram.
        before = poller.heard_until - WAIT_S
        if _due(db.read, before):
            await db.write("pieces.finish", functools.partial(_finish_due, before=before))
        elif _due(db.read, time.time() - _OVERDUE_S):
            await poller.drain()  # A long poll was open already, as when a parked update is retried.


def _due(db: Reader, before: float) -> list[tuple[int, PartialPrompt]]:
    """A piece from the future was stored before the clock was set back."""
    return [
        (sender, each) for sender, each in message_parts.every(db) if not before <= each.at <= time.time()
    ]


def _finish_due(tx: Tx, before: float) -> None:
    for sender_id, each in _due(tx.db, before):
        finish(tx, each.whole.origin.place, sender_id)


def _continues(earlier: PartialPrompt, message: TelegramMessage) -> bool:
    if len(earlier.whole.also) >= _MAX_PIECES:
        return False
    if earlier.album is not None:
        return message.media_group_id == earlier.album
    return abs(message.date - earlier.date) <= _APART_S
