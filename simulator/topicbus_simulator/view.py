"""What the chat page shows, as JSON: the owner's chats, and the newest messages of one thread."""

import re
from collections.abc import Mapping
from itertools import islice, takewhile

from topicbus_simulator import limits
from topicbus_simulator.chats import Chat, Thread
from topicbus_simulator.frozen import Json
from topicbus_simulator.records import Attachment, Message
from topicbus_simulator.world import World

_PREVIEW_CHARS = 120
_MAX_UNREAD = 999

ReadMarks = Mapping[tuple[int, int | None], int]
"""The newest message id that the owner has seen, by chat id and thread id."""


def owners_chats(world: World) -> list[Chat]:
    return [chat for chat in world.chats.values() if chat.user in (None, world.owner)]


def pick_thread(world: World, chat_id: int | None, thread_id: int | None) -> tuple[Chat, Thread]:
    """Picks the thread to show. With no chat requested, that is the first topic, or the private chat.

    A deleted topic gives way to its chat's General: in another topic, a prompt would reach the wrong agent.
    """
    chats = owners_chats(world)
    for chat in chats:
        if chat.id == chat_id:
            return chat, chat.threads.get(thread_id, chat.threads[None])
    topics = ((chat, thread) for chat in chats for thread in chat.threads.values() if thread.topic)
    return next(topics, (chats[0], chats[0].threads[None]))


def state(world: World, chat: Chat, thread: Thread, read: ReadMarks) -> Json:
    now = world.clock()
    newest = list(islice(reversed(thread.messages.values()), limits.PAGE_MESSAGES))
    draft = thread.live_draft(now)
    commands = {entry["command"]: entry for scope in world.bot.commands.values() for entry in scope}
    pinned = next((message for message in newest if message.pinned), None)
    return {
        "version": world.version,
        "bot": {"username": world.bot.account.username, "commands": list(commands.values())},
        "chats": [_chat(world, owners_chat, now, read) for owners_chat in owners_chats(world)],
        "open": {
            "chat": chat.id,
            "thread": thread.topic.thread_id if thread.topic else None,
            "messages": [_message(world, chat, message) for message in reversed(newest)],
            "older": len(thread.messages) - len(newest),
            "pinned": pinned and {"id": pinned.message_id, "text": _preview(pinned)},
            "draft": draft and {"text": draft.text, "entities": draft.entities},
            "stoppable": bool(draft and draft.can_stop),
            "forced": _forced_reply(world, chat, newest),
        },
    }


def next_expiry_s(world: World) -> float:
    """Finds the seconds until a chat action or a draft expires, which changes the page without any call."""
    now = world.clock()
    threads = [thread for chat in owners_chats(world) for thread in chat.threads.values()]
    ends = [thread.action_until for thread in threads] + [t.draft.until for t in threads if t.draft]
    return min((end - now for end in ends if end > now), default=float("inf"))


def _chat(world: World, chat: Chat, now: float, read: ReadMarks) -> Json:
    has_topics = world.has_topics(chat) or len(chat.threads) > 1
    threads = []
    for thread_id, thread in chat.threads.items():
        last, topic = next(reversed(thread.messages.values()), None), thread.topic
        threads.append(
            {
                "id": topic and topic.thread_id,
                "name": topic.name if topic else "General" if has_topics else chat.title,
                "color": topic and topic.icon_color,
                "closed": topic and topic.closed,
                "unread": _unread(world, thread, read.get((chat.id, thread_id), 0)),
                "action": thread.action if thread.action_until > now else None,
                "last": last and {"text": _preview(last), "date": last.date, "mine": _is_mine(world, last)},
            }
        )
    if chat.is_private and not has_topics:
        threads[0]["name"] = world.bot.account.name
    return {
        "id": chat.id,
        "title": f"@{world.bot.account.username}" if chat.is_private else chat.title,
        "group": not chat.is_private,
        "forum": world.has_topics(chat),
        "threads": threads,
    }


def _forced_reply(world: World, chat: Chat, newest: list[Message]) -> Json | None:
    """Finds the ForceReply that is meant for the owner, unless they have written since."""
    for message in takewhile(lambda message: not _is_mine(world, message), newest):
        if (force := message.force_reply) is None:
            continue
        if chat.is_private or not force["selective"] or _is_for_owner(world, chat, message):
            return {"id": message.message_id, "hint": force["input_field_placeholder"]}
    return None


def _is_for_owner(world: World, chat: Chat, message: Message) -> bool:
    """Checks for a reply to the owner, or a mention of them."""
    target, username = chat.find(message.reply_to), world.owner.username
    is_mentioned = username and re.search(rf"@{re.escape(username)}\b", message.text or "", re.I)
    return bool(is_mentioned or (target and _is_mine(world, target)))


def _unread(world: World, thread: Thread, read_id: int) -> int:
    """Counts only messages that still exist, since the bot deletes each preview when its turn ends."""
    newest = islice(reversed(thread.messages.values()), _MAX_UNREAD)
    unseen = takewhile(lambda message: message.message_id > read_id, newest)
    return sum(message.sender is not world.owner and not message.service for message in unseen)


def _message(world: World, chat: Chat, message: Message) -> Json:
    if message.service:
        return {"id": message.message_id, "service": _preview(message)}
    target, file = chat.find(message.reply_to), message.attachment
    reply = {"id": message.reply_to, "sender": "", "text": "Deleted message"}
    if target:
        reply |= {"sender": target.sender.name, "text": message.quote or _preview(target)}
    return {
        "id": message.message_id,
        "mine": _is_mine(world, message),
        "sender": message.sender.name,
        "date": message.date,
        "edited": message.edited,
        "editable": _is_mine(world, message) and message.typed,
        "origin": message.forwarded_from and message.forwarded_from.name,
        "text": message.sticker or message.text,
        "entities": message.entities,
        "keyboard": message.keyboard,
        "reply": reply if message.reply_to else None,
        "reactions": [{"emoji": emoji, "mine": who == world.owner.id} for who, emoji in message.reacted],
        "file": file and _file(file),
    }


def _file(file: Attachment) -> Json:
    is_page = file.mime_type == "text/html"
    return {"kind": file.kind, "id": file.file_id, "name": file.name, "size": file.size, "isPage": is_page}


def _is_mine(world: World, message: Message) -> bool:
    return message.sender is world.owner and not message.service


def _preview(message: Message) -> str:
    if message.service:
        return _describe(message.service)
    if message.sticker:
        return "Sticker"
    if message.attachment and not message.text:
        return {"photo": "Photo", "voice": "Voice note"}.get(message.attachment.kind, message.attachment.name)
    return " ".join(message.text[:_PREVIEW_CHARS].split())


def _describe(service: Json) -> str:
    match service:
        case {"forum_topic_created": _}:
            return "Topic created"
        case {"forum_topic_edited": {"name": name}}:
            return f"Topic renamed to “{name}”"
        case {"forum_topic_edited": _}:
            return "Topic icon changed"
        case {"forum_topic_closed": _}:
            return "Topic closed"
        case {"forum_topic_reopened": _}:
            return "Topic reopened"
        case _:
            return "A message was pinned"
