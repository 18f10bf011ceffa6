"""Quotes a prompt above what the bot says about it, wherever the bot cannot reply to the prompt's message.

Telegram shows a reply only in the place where that message is. A prompt that was held or moved is in
another, and so is one whose topic was made anew. A topic can go at any time, so this is decided at each send.
"""

import re

from msgspec.structs import replace

from topicbus_leader.model.address import Place
from topicbus_leader.model.state import TurnRecord
from topicbus_leader.render.split import MAX_UNITS
from topicbus_leader.render.text import styled, utf16_length
from topicbus_leader.store import lookup, message_index
from topicbus_leader.store.outbox import SendMessage
from topicbus_leader.turns import approvals, retry
from topicbus_shared.base.text import clip
from topicbus_shared.db.transaction import Reader

_MAX_CHARS = 200
_MIN_CHARS = 60  # Even a full message has room for this, beside a heading and a repeat mark.


def with_question(db: Reader, message: SendMessage, place: Place) -> SendMessage:
    """Returns the message as it should be sent to `place`."""
    origin = message.reply_to
    if origin is None or origin.place == place:
        return message
    turn = lookup.current_turn(db, message_index.turn_of(db, origin.place.chat_id, origin.message_id) or "")
    if turn is None:
        return message
    room = MAX_UNITS - utf16_length(message.text.text) - (approvals.MAX_VERDICT_CHARS if message.ref else 0)
    question = clip(_one_line(turn), max(_MIN_CHARS, min(_MAX_CHARS, room)))
    escaped = re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", question)
    return replace(
        message,
        text=styled("blockquote", question) + "\n" + message.text,
        rich=message.rich and f"> {escaped}\n\n{message.rich}",
    )


def _one_line(turn: TurnRecord) -> str:
    """Picks what the user will recognise: their own words and not what they replied to, or else the files."""
    text = retry.as_asked(turn)
    own_lines = (line for line in text.splitlines() if not line.startswith(">"))
    words = " ".join(own_lines).strip() or text.strip() or ", ".join(file.name for file in turn.files)
    return " ".join(words[: 5 * _MAX_CHARS].split())
