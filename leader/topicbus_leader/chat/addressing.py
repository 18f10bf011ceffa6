"""Whom a message in a group is for. People talk in a workspace's topic too, and that starts no turn.

A prompt that is mistaken for talk gets no answer, so only clear signs count: a mention that opens or closes
the message as a form of address, or a reply to someone else. A mention of this bot outweighs both.
"""

import re
from collections.abc import Iterator

from topicbus_leader.chat import formatting, prompt_text
from topicbus_leader.chat.access import IgnoreReason
from topicbus_leader.render.text import Text, utf16_offsets
from topicbus_leader.store import bot_state, members
from topicbus_leader.telegram.updates import TelegramMessage
from topicbus_shared.db.transaction import Reader

# Not `@pytest.mark`, `@cache(1)`, `@scope/package` or `@mira's`, which speak of something.
_MENTION = re.compile(r"(?<![A-Za-z0-9_@/])@([A-Za-z0-9_]{4,32})(?![A-Za-z0-9_(/@]|[.'’-][A-Za-z0-9_])")
_OPENING = re.compile(r"(?:@\w+|hi|hey|hello|thanks|thank you|cc|ping|fyi|and|[\s,:!&])*+", re.I | re.A)
_COMMAND_FOR = re.compile(r"/[^\s@]+@(\w+)")


def may_be_talk(message: TelegramMessage) -> bool:
    """Checks, without the store, whether a text that replies to nothing needs `reason_to_ignore`."""
    return message.chat.type != "private" and (
        "@" in (message.text or "") or any(entity.user for entity in message.entities)
    )


def reason_to_ignore(db: Reader, message: TelegramMessage, bot_id: int) -> IgnoreReason | None:
    """Says whom else the message is for. Returns None if it is for this bot."""
    words, own_name = prompt_text.as_written(message), bot_state.username(db).lower()
    if prompt_text.starts_with_command(message):
        named = _COMMAND_FOR.match(words.text)
        return IgnoreReason.FOR_ANOTHER_BOT if named and named[1].lower() != own_name else None
    if message.chat.type == "private" or message.forward_origin is not None:
        return None
    mentions = [found for found in _MENTION.finditer(words.text) if not _is_cited(words, found.start())]
    if any(found[1].lower() == own_name for found in mentions):
        return None
    for name in (found[1].lower() for found in mentions if _is_address(words.text, *found.span())):
        if name.endswith("bot"):  # Telegram requires that of a bot's name, and hides bots' messages from us.
            return IgnoreReason.FOR_ANOTHER_BOT
        if members.find(db, message.chat.id, name) not in (None, message.sender_id):
            return IgnoreReason.FOR_A_MEMBER
    if set(_addressed_ids(message, words.text)) - {bot_id, message.sender_id}:
        return IgnoreReason.FOR_A_MEMBER
    replied = message.replied
    if replied and replied.sender and replied.sender.id not in (bot_id, message.sender_id):
        return IgnoreReason.REPLY_TO_ANOTHER
    return None


def _addressed_ids(message: TelegramMessage, text: str) -> Iterator[int]:
    """Finds addressed members who have no username. A mention of one is their name, and carries their id."""
    for entity in message.entities + message.caption_entities:
        if entity.user:
            offsets = utf16_offsets(text)
            if _is_address(text, offsets.index(entity.offset), offsets.index(entity.offset + entity.length)):
                yield entity.user.id


def _is_address(text: str, start: int, end: int) -> bool:
    """Checks that a mention opens the text, after any greeting, or ends it after a comma or a question."""
    before = text[:start]
    return bool(
        _OPENING.fullmatch(before)
        or (before.rstrip().endswith((*",?", "\uff0c", "\uff1f")) and _is_closing(text[end:]))
    )


def _is_closing(rest: str) -> bool:
    return not any(character.isalnum() for character in _MENTION.sub("", rest))


def _is_cited(words: Text, at: int) -> bool:
    cited = (*formatting.CODE, *formatting.QUOTES, "strikethrough")
    return any(mark.kind in cited and mark.start <= at < mark.end for mark in words.marks)
