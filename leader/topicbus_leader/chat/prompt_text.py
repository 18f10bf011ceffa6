"""Turns a Telegram message into a prompt's id and text: who speaks, what they reply to, and their words."""

import re
from typing import Any

from topicbus_leader.chat import formatting, message_files, rich_blocks, slash_commands
from topicbus_leader.render.text import Text
from topicbus_leader.telegram.updates import MessageContent, RepliedMessage, TelegramMessage
from topicbus_shared.base.ids import digest
from topicbus_shared.base.text import printable
from topicbus_shared.config.settings import Settings

# Wider than Telegram's commands, since an agent's may be /code-review or /plugin:name.
_COMMAND = re.compile(r"//?[A-Za-z0-9_][A-Za-z0-9_:-]*(?:@\w+)?(?!\S)")
# The fields that say what a sticker, a place, a contact, a poll, a checklist or a dice holds.
_DETAILS = (
    *("emoji", "value", "question", "title", "address", "latitude", "longitude"),
    *("first_name", "last_name", "phone_number"),
)


def prompt_id(message: TelegramMessage, bot_id: int) -> str:
    """Derives an id from the message and not its update, so that it is the same however often it is fetched.

    The id starts with the time, so that new ids share the last page of each index and a commit writes few.
    """
    unique = digest(bot_id, message.chat.id, message.message_id, message.date)[:8]
    return f"{message.date % 2**32:08x}{message.message_id % 2**16:04x}{unique}"


def plain_words(message: MessageContent) -> str:
    return message.text or message.caption or rich_blocks.plain_text(message.rich_message or {})


def as_written(message: MessageContent) -> Text:
    """Reads a text or a caption with its formatting. A rich message's is in the text, as Markdown."""
    if message.rich_message and not message.text:
        return Text(rich_blocks.to_markdown(message.rich_message))
    return formatting.read(plain_words(message), message.entities + message.caption_entities)


def starts_with_command(message: TelegramMessage) -> bool:
    """Checks for a slash command, ours or the agent's, that the user gives and does not just speak of.

    A command that was copied from somewhere is often code as a whole, and that counts as given.
    """
    if message.forward_origin is not None or not _COMMAND.match(plain_words(message)):
        return False
    words = as_written(message)
    return words.text.startswith("/") and not any(
        mark.kind in ("strikethrough", *formatting.QUOTES)
        or (mark.kind in formatting.CODE and not is_one_value(words))
        for mark in words.marks
        if mark.start == 0
    )


def is_one_value(words: Text) -> bool:
    """Checks for a single line that is code from end to end."""
    return "\n" not in words.text and any(
        mark.kind in formatting.CODE and mark.end - mark.start == len(words.text) for mark in words.marks
    )


def own_words(message: TelegramMessage) -> Text:
    """Reads the message's words for the agent, which knows a command only bare and without the bot's name."""
    words = as_written(message)
    if not (starts_with_command(message) and (command := _COMMAND.match(words.text))):
        return words
    name = command[0].partition("@")[0]
    argument = words.cut(command.end(), len(words.text))
    return Text(slash_commands.unescape(name) or name) + (argument.text if is_one_value(words) else argument)


def body(words: Text, *, is_forward: bool) -> str:
    markdown = formatting.to_markdown(words)
    return formatting.quoted(markdown) if is_forward else markdown


def compose(
    message: TelegramMessage, *, reply_picks_workspace: bool, heading: str = "", with_reply: bool = True
) -> str:
    """Builds the prompt's text. `heading` is the line that names its sender, if it needs one."""
    text = body(own_words(message), is_forward=message.forward_origin is not None)
    if message.forward_origin is not None:
        return f"{heading}Forwarded from {author(message.forward_origin)}:\n{text}"
    quote = replied_text(message, reply_picks_workspace=reply_picks_workspace) if with_reply else ""
    if starts_with_command(message):  # It must come first, and a name would pass for its argument.
        return paragraphs(text, quote)
    return heading + paragraphs(quote, text)


def sender_line(settings: Settings, message: TelegramMessage) -> str:
    """Names the sender, if the agent may hear from more than one."""
    if message.sender is None or not settings.allowed_users - {settings.owner}:
        return ""
    return f"From {_one_line(message.sender.label)}:\n"


def replied_text(message: TelegramMessage, *, reply_picks_workspace: bool) -> str:
    """Quotes what a message replies to: the part that the user marked, or else all, and names its files.

    A reply that picks the workspace does not quote the conversation's own text unless the user marked it.
    """
    if not (message.is_reply or message.quote):
        return ""
    replied = message.replied or message.external_reply or RepliedMessage()
    source = _source(message, replied)
    words = Text() if reply_picks_workspace and not source else as_written(replied)
    if message.quote:
        words = formatting.read(message.quote.text, message.quote.entities)
    lines = [f"[The {found.noun} {found.file.name}]" for found in message_files.files_in(replied)]
    lines += filter(None, [_other_content(replied), formatting.to_markdown(words)])
    if message.is_reply and not lines and not reply_picks_workspace:
        lines = ["[A message that the bot cannot read]"]
    return source + formatting.quoted("\n".join(lines)) if lines else ""


def marked_part(message: TelegramMessage) -> str:
    """Quotes the part of the replied message that the user marked, if they did."""
    if message.quote is None:
        return ""
    return formatting.quoted(
        formatting.to_markdown(formatting.read(message.quote.text, message.quote.entities))
    )


def author(origin: dict[str, Any]) -> str:
    sender = origin.get("sender_user") or origin.get("sender_chat") or origin.get("chat") or {}
    name = origin.get("sender_user_name") or sender.get("title") or sender.get("first_name")
    return _one_line(str(name or "someone"))


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def _source(message: TelegramMessage, replied: RepliedMessage) -> str:
    """Names who wrote the replied message, unless that is the user or a bot in this conversation."""
    if origin := replied.origin or replied.forward_origin:
        return f"In reply to {author(origin)}:\n"
    if replied.sender and replied.sender.id != message.sender_id and message.chat.type != "private":
        return "" if replied.sender.is_bot else f"In reply to {_one_line(replied.sender.label)}:\n"
    return ""


def _other_content(replied: RepliedMessage) -> str:
    """Describes a message that has neither text nor a file."""
    for noun, fields in (
        ("sticker", replied.sticker),
        ("place", replied.venue or replied.location),
        ("contact", replied.contact),
        ("poll", replied.poll),
        ("checklist", replied.checklist),
        ("dice", replied.dice),
    ):
        if fields is not None:
            listed = [entry.get("text") for entry in fields.get("options") or fields.get("tasks") or ()]
            details = [str(value) for value in (*map(fields.get, _DETAILS), *listed) if value is not None]
            return f"[A {noun}: {', '.join(details)}]" if details else f"[A {noun}]"
    return ""


def _one_line(name: str) -> str:
    return printable(" ".join(name.split()))
