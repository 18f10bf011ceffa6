"""Turns a Telegram message into a prompt: its id, its words, what it quotes or forwards, and its file."""

from typing import Any

from topicbus_leader.telegram.updates import RepliedMessage, TelegramMessage
from topicbus_protocol.items import PromptFile
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.base.text import clip

_MAX_QUOTE = 1000
_RICH_TEXT_KEYS = ("summary", "text", "alternative_text", "expression", "caption", "credit")
_RICH_CHILD_KEYS = ("blocks", "items", "cells")


def prompt_id(message: TelegramMessage, bot_id: int) -> str:
    """Derives an id from the message and not its update, so that it is the same however often it is fetched.

    The id starts with the time, so that new ids share the last page of each index and a commit writes few.
    """
    unique = digest(bot_id, message.chat.id, message.message_id, message.date)[:8]
    return f"{message.date % 2**32:08x}{message.message_id % 2**16:04x}{unique}"


def own_words(message: TelegramMessage | RepliedMessage) -> str:
    return message.text or message.caption or _rich_text((message.rich_message or {}).get("blocks"), "\n\n")


def compose(message: TelegramMessage, *, reply_picks_workspace: bool) -> str:
    """Builds the prompt's text. A reply that only picks the workspace quotes just what the user marked."""
    text = own_words(message)
    hidden_links = [entity.url for entity in message.entities + message.caption_entities if entity.url]
    text += "".join(f"\nLink: {url}" for url in hidden_links)
    if message.forward_origin is not None:
        return f"Forwarded from {_author(message.forward_origin)}:\n{_quoted(text)}"
    replied = message.reply_to_message
    quote = message.quote.text if message.quote else ""
    if not quote and replied and not reply_picks_workspace:
        file = f"[The file {replied.document.file_name}]\n" if replied.document else ""
        quote = clip(file + own_words(replied), _MAX_QUOTE)
    return f"{_quoted(quote)}\n\n{text}" if quote else text


def files(message: TelegramMessage, limit_mb: int) -> tuple[PromptFile, ...]:
    """Lists the message's file, if it has one. Raises `Rejected` if that is too large to download."""
    if message.photo:
        role, media, name, mime = "photo", message.photo[-1], f"photo-{message.message_id}.jpg", "image/jpeg"
    elif message.voice:
        role, media, name, mime = "voice", message.voice, "voice.ogg", "audio/ogg"
    elif other := message.document or message.audio or message.video:
        role, media, name, mime = "document", other, f"file-{message.message_id}", ""
    else:
        return ()
    name = clip(media.file_name or name, 255)
    if media.file_size > limit_mb * 1024 * 1024:
        raise Rejected(
            f"{name} is over the {limit_mb} MB that this bot can download, so it was not passed on."
        )
    return (PromptFile(media.file_id, name, role, media.mime_type or mime),)


def _quoted(text: str) -> str:
    return "\n".join(f"> {line}" for line in text.splitlines())


def _author(origin: dict[str, Any]) -> str:
    sender = origin.get("sender_user") or origin.get("sender_chat") or origin.get("chat") or {}
    return str(origin.get("sender_user_name") or sender.get("title") or sender.get("first_name") or "someone")


def _rich_text(node: object, separator: str = "") -> str:
    """Collects every word of a rich message. It goes by keys, not types, so a new type loses nothing."""
    if isinstance(node, list):
        # A list inside a list of lines is a table's row.
        texts = (
            _rich_text(child, " | " if separator == "\n" and isinstance(child, list) else "")
            for child in node
        )
        return separator.join(filter(None, texts))
    if not isinstance(node, dict):
        return node if isinstance(node, str) else ""
    parts = [_rich_text(node.get(key)) for key in _RICH_TEXT_KEYS]
    parts += [_rich_text(node.get(key), "\n") for key in _RICH_CHILD_KEYS]
    text = "\n".join(filter(None, parts))
    if node.get("type") == "pre":
        return f"```{node.get('language', '')}\n{text}\n```"
    label = f"{node['label']} " if node.get("label") else ""
    return label + text + (f" ({node['url']})" if node.get("url") else "")
