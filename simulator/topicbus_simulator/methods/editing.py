"""Methods that act on a message which exists: edit, delete, pin and react."""

from dataclasses import replace
from typing import Any

from topicbus_simulator import keyboards, limits, wire
from topicbus_simulator.chats import Chat
from topicbus_simulator.errors import bad_request, not_simulated
from topicbus_simulator.frozen import Json, freeze
from topicbus_simulator.methods.guards import (
    require_chat,
    require_message,
    require_right,
    require_writable_chat,
)
from topicbus_simulator.params import Params
from topicbus_simulator.records import Message
from topicbus_simulator.text import read_formatted
from topicbus_simulator.world import World

_DELETE_WINDOW_S = 48 * 3600
_REACTIONS = frozenset(
    "❤👍👎🔥🥰👏😁🤔🤯😱🤬😢🎉🤩🤮💩🙏👌🕊🤡🥱🥴😍🐳🌚🌭💯🤣⚡🍌🏆💔🤨😐🍓"
    "🍾💋🖕😈😴😭🤓👻👀🎃🙈😇😨🤝✍🤗🫡🎅🎄☃💅🤪🗿🆒💘🙉🦄😘💊🙊😎👾🤷😡"
) | {"❤\u200d🔥", "👨\u200d💻", "🤷\u200d♂", "🤷\u200d♀"}


def edit_message_text(world: World, params: Params) -> Json:
    if "rich_message" in params:
        raise not_simulated("rich edits")
    if not params.text("text"):
        raise bad_request("message text is empty")
    chat, message = _require_editable(world, params)
    if message.attachment:
        raise bad_request("there is no text in the message to edit")
    text, entities = read_formatted(params, "text", "entities")
    if not text:
        raise bad_request("text must be non-empty")
    if len(text) > limits.TEXT_CHARS:
        raise bad_request("MESSAGE_TOO_LONG")
    return _edit(world, params, chat, message, text=text, entities=entities, blocks=None)


def edit_message_reply_markup(world: World, params: Params) -> Json:
    return _edit(world, params, *_require_editable(world, params))


def delete_message(world: World, params: Params) -> bool:
    chat = require_chat(world, params)
    return _delete(world, chat, [require_message(chat, params, "delete")])


def delete_messages(world: World, params: Params) -> bool:
    ids = params.json("message_ids", "message_ids") if params.text("message_ids") else []
    if not isinstance(ids, list) or not ids or not all(type(value) is int for value in ids):
        raise bad_request("message identifiers are not specified")
    if len(ids) > 100:
        raise bad_request("too many message identifiers specified")
    chat = require_chat(world, params)
    return _delete(world, chat, [message for message_id in set(ids) if (message := chat.find(message_id))])


def pin_chat_message(world: World, params: Params) -> bool:
    chat = _require_pin_right(world, params)
    message = require_message(chat, params, "pin")
    if message.service:
        raise bad_request("service messages can't be pinned")
    world.set_pinned(chat, message, True)
    notice = freeze({"pinned_message": wire.message(chat, message, nested=True)})
    world.post(chat, message.thread_id, world.bot.account, service=notice)
    return True


def unpin_chat_message(world: World, params: Params) -> bool:
    chat = _require_pin_right(world, params)
    if (message := chat.find(params.integer("message_id") or chat.pinned_id)) is None:
        raise bad_request("message to unpin not found")
    world.set_pinned(chat, message, False)
    return True


def set_message_reaction(world: World, params: Params) -> bool:
    chosen = params.json("reaction", "reaction types") if params.text("reaction") else []
    if not isinstance(chosen, list) or not all(isinstance(reaction, dict) for reaction in chosen):
        raise bad_request("expected an Array of ReactionType")
    chat = require_writable_chat(world, params)
    message = require_message(chat, params, "react")
    if len(chosen) > 1:
        raise bad_request("REACTIONS_TOO_MANY")
    emoji = str(chosen[0].get("emoji")) if chosen else None
    if chosen and (chosen[0].get("type") != "emoji" or emoji not in _REACTIONS):
        raise bad_request("REACTION_INVALID")
    world.react(chat, message, world.bot.account, emoji)
    return True


def _require_editable(world: World, params: Params) -> tuple[Chat, Message]:
    chat = require_writable_chat(world, params)
    message = require_message(chat, params, "edit")
    if message.sender is not world.bot.account or message.service or not message.editable:
        raise bad_request("message can't be edited")
    return chat, message


def _edit(world: World, params: Params, chat: Chat, message: Message, **content: Any) -> Json:
    edited = replace(message, keyboard=keyboards.inline_keyboard(keyboards.read_markup(params)), **content)
    if edited == message:
        raise bad_request(
            "message is not modified: specified new message content and reply markup are exactly the same "
            "as a current content and reply markup of the message"
        )
    return wire.message(chat, world.update(chat, replace(edited, edit_date=int(world.clock()))))


def _delete(world: World, chat: Chat, messages: list[Message]) -> bool:
    for message in messages:
        too_old = world.clock() - message.date > _DELETE_WINDOW_S
        if chat.is_private and too_old:
            raise bad_request("message can't be deleted for everyone")
        has_right = chat.is_private or chat.bot_is_admin or message.sender is world.bot.account
        if too_old or not has_right or "forum_topic_created" in (message.service or ()):
            raise bad_request("message can't be deleted")
    for message in messages:
        chat.remove(message.message_id)
    world.changed()
    return True


def _require_pin_right(world: World, params: Params) -> Chat:
    chat = require_writable_chat(world, params)
    require_right(chat.is_private or chat.bot_is_admin, "manage pinned messages in the chat")
    return chat
