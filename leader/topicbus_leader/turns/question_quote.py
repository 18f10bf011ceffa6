"""Quotes a prompt above what the bot says about it, wherever the bot cannot reply to the prompt's message.

Telegram shows a reply only in the place where that message is. A prompt that was held or moved is in
another, and so is one whose topic was made anew. A topic can go at any time, so this is decided at each send.
"""

import re

from msgspec.structs import replace

from topicbus_leader.model.address import Place
from topicbus_leader.model.state import TurnRecord, TurnState
from topicbus_leader.model.user_message import without_sender
from topicbus_leader.render.split import MAX_UNITS
from topicbus_leader.render.text import Text, styled, utf16_length
from topicbus_leader.store import bindings, lookup, message_index, outbox, records
from topicbus_leader.store.outbox import OutboxRow, SendMessage
from topicbus_leader.turns import approvals, retry
from topicbus_shared.base.text import clip
from topicbus_shared.db.transaction import Reader, Tx

_MAX_CHARS = 200
_MIN_CHARS = 60  # Even a full message has room for this, beside a heading and a repeat mark.


def announce(tx: Tx, workspace_id: str, turn_id: str, text: Text) -> None:
    """Shows a prompt that was not written in the chat, in a way that lets its loss be noticed."""
    with outbox.for_turn(tx, turn_id):
        outbox.post(tx, workspace_id, text, ref=_announcement_ref(turn_id), is_event=True)


def announce_silently(tx: Tx, workspace_id: str, turn_id: str, text: Text) -> None:
    """Does the same with no sound, for a text that fits one message."""
    with outbox.for_turn(tx, turn_id):
        message = SendMessage(text, ref=_announcement_ref(turn_id), is_silent=True)
        outbox.append(tx, workspace_id, message, is_event=True)


def with_question(db: Reader, row: OutboxRow, message: SendMessage, place: Place) -> SendMessage:
    """Returns the row's message as it should be sent to `place`."""
    if (turn := _turn_out_of_sight(db, row, message, place)) is None:
        return message
    room = MAX_UNITS - utf16_length(message.text.text) - (approvals.MAX_VERDICT_CHARS if message.ref else 0)
    question = clip(_one_line(turn), max(_MIN_CHARS, min(_MAX_CHARS, room)))
    escaped = re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", question)
    return replace(
        message,
        text=styled("blockquote", question) + "\n" + message.text,
        rich=message.rich and f"> {escaped}\n\n{message.rich}",
    )


def _turn_out_of_sight(db: Reader, row: OutboxRow, message: SendMessage, place: Place) -> TurnRecord | None:
    """Finds the turn that a message is about, unless its prompt can be seen in `place`."""
    if origin := message.reply_to:
        if origin.place == place:
            return None
        first_id = message_index.turn_of(db, origin.place.chat_id, origin.message_id)
        return lookup.current_turn(db, first_id or "")
    if row.turn_id is None or (shown_at := message_index.sent_at(db, _announcement_ref(row.turn_id))) is None:
        return None
    binding, turn = bindings.get(db, row.lane), records.own_turn(db, row.lane, row.turn_id)
    is_lost = binding is not None and shown_at < (binding.topic_since or 0)
    # The notice of an interruption quotes such a prompt in any case.
    return turn if is_lost and turn and turn.state is not TurnState.INTERRUPTED else None


def _announcement_ref(turn_id: str) -> str:
    return f"prompt/{turn_id}"


def _one_line(turn: TurnRecord) -> str:
    """Picks what the user will recognise: their own words and not what they replied to, or else the files."""
    text = without_sender(retry.as_asked(turn))
    own_lines = (line for line in text.splitlines() if not line.startswith(">"))
    words = " ".join(own_lines).strip() or text.strip() or ", ".join(file.name for file in turn.files)
    return " ".join(words[: 5 * _MAX_CHARS].split())
