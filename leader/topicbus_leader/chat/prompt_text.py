"""What a Telegram message says to an agent: its words, what it quotes or forwards, and its file. Pure."""

from typing import Any

from topicbus_leader.telegram.updates import RepliedMessage, TelegramMessage
from topicbus_protocol.items import PromptFile
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import clip

_MAX_QUOTE = 1000
_RICH_WORDS = ("summary", "text", "alternative_text", "expression", "caption", "credit")


def words(message: TelegramMessage | RepliedMessage) -> str:
    return message.text or message.caption or _rich((message.rich_message or {}).get("blocks"), "\n\n")


def compose(message: TelegramMessage, *, replies_address: bool) -> str:
    """With `replies_address`, a reply only picks the workspace, so it quotes only what the user marked."""
    text = words(message)
    hidden = [entity.url for entity in message.entities + message.caption_entities if entity.url]
    text += "".join(f"\nLink: {url}" for url in hidden)
    if message.forward_origin is not None:
        return f"Forwarded from {_author(message.forward_origin)}:\n{_quoted(text)}"
    replied = message.reply_to_message
    quote = message.quote.text if message.quote else ""
    if not quote and replied and not replies_address:
        file = f"[The file {replied.document.file_name}]\n" if replied.document else ""
        quote = clip(file + words(replied), _MAX_QUOTE)
    return f"{_quoted(quote)}\n\n{text}" if quote else text


def files(message: TelegramMessage, limit_mb: int) -> tuple[PromptFile, ...]:
    """Raises `Rejected` for one that a bot cannot fetch."""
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
    who = origin.get("sender_user") or origin.get("sender_chat") or origin.get("chat") or {}
    return str(origin.get("sender_user_name") or who.get("title") or who.get("first_name") or "someone")


def _rich(node: object, gap: str = "") -> str:
    """Every word of a rich message. It goes by shape, so a kind of block that is new loses nothing."""
    if isinstance(node, list):
        return gap.join(
            filter(
                None, (_rich(each, " | " if gap == "\n" and isinstance(each, list) else "") for each in node)
            )
        )
    if not isinstance(node, dict):
        return node if isinstance(node, str) else ""
    parts = [_rich(node.get(key)) for key in _RICH_WORDS] + [
        _rich(node.get(key), "\n") for key in ("blocks", "items", "cells")
    ]
    text = "\n".join(filter(None, parts))
    if node.get("type") == "pre":
        return f"```{node.get('language', '')}\n{text}\n```"
    return (
        (f"{node['label']} " if node.get("label") else "")
        + text
        + (f" ({node['url']})" if node.get("url") else "")
    )
