"""Methods that create, change and delete topics."""

from dataclasses import replace

from topicbus_simulator.chats import Chat
from topicbus_simulator.errors import bad_request
from topicbus_simulator.frozen import Json
from topicbus_simulator.methods.guards import require_right, require_writable_chat
from topicbus_simulator.params import Params
from topicbus_simulator.records import Topic
from topicbus_simulator.world import World, clean_topic_name


def create_forum_topic(world: World, params: Params) -> Json:
    chat = _require_forum(world, params)
    require_right(chat.is_private or chat.bot_is_admin, "create a topic")
    emoji_id = params.text("icon_custom_emoji_id")
    icon = {"icon_custom_emoji_id": emoji_id} if emoji_id else {}
    name, color = _require_name(params), params.integer("icon_color") & 0xFFFFFF
    topic = world.create_topic(chat, world.bot.account, name, color, **icon)
    return {"message_thread_id": topic.thread_id, "name": topic.name, "icon_color": topic.icon_color, **icon}


def edit_forum_topic(world: World, params: Params) -> bool:
    chat = _require_forum(world, params)
    thread_id = _require_id(params)
    wanted: Json = {"name": _require_name(params)} if params.text("name") else {}
    if "icon_custom_emoji_id" in params:
        wanted["icon_custom_emoji_id"] = params.text("icon_custom_emoji_id")
    if not wanted:
        return True  # Telegram accepts an empty edit without checking that the topic exists.
    topic = _require_topic(chat, thread_id)
    require_right(_may_manage(world, chat, topic), "edit the topic")
    changes = {name: value for name, value in wanted.items() if value != getattr(topic, name)}
    if not changes and not world.same_name_notices:
        raise bad_request("TOPIC_NOT_MODIFIED")
    world.change_topic(replace(topic, **changes), world.bot.account, "edited", changes or wanted)
    return True


def close_forum_topic(world: World, params: Params) -> bool:
    return _set_closed(world, params, True)


def reopen_forum_topic(world: World, params: Params) -> bool:
    return _set_closed(world, params, False)


def delete_forum_topic(world: World, params: Params) -> bool:
    chat = _require_forum(world, params)
    thread_id = _require_id(params)
    require_right(chat.is_private or chat.bot_is_admin, "delete the topic")
    world.delete_topic(_require_topic(chat, thread_id))
    return True


def unpin_all_forum_topic_messages(world: World, params: Params) -> bool:
    chat = _require_forum(world, params)
    topic = _require_topic(chat, _require_id(params))
    require_right(chat.is_private or chat.bot_is_admin, "manage pinned messages in the chat")
    for message in [message for message in chat.threads[topic.thread_id].messages.values() if message.pinned]:
        world.set_pinned(chat, message, False)
    return True


def _set_closed(world: World, params: Params, closed: bool) -> bool:
    chat = _require_forum(world, params)
    if chat.is_private:
        raise bad_request("the chat is not a supergroup forum")
    topic = _require_topic(chat, _require_id(params))
    require_right(_may_manage(world, chat, topic), "close or open the topic")
    if topic.closed == closed:
        raise bad_request("TOPIC_NOT_MODIFIED")
    world.set_topic_closed(topic, world.bot.account, closed)
    return True


def _may_manage(world: World, chat: Chat, topic: Topic) -> bool:
    return chat.is_private or chat.bot_is_admin or topic.creator_id == world.bot.account.id


def _require_forum(world: World, params: Params) -> Chat:
    chat = require_writable_chat(world, params)
    if not world.has_topics(chat):
        raise bad_request("the chat is not a forum")
    return chat


def _require_id(params: Params) -> int:
    if (thread_id := params.integer("message_thread_id")) <= 0:
        raise bad_request("invalid forum topic identifier specified")
    return thread_id


def _require_topic(chat: Chat, thread_id: int) -> Topic:
    if (topic := chat.topic(thread_id)) is None:
        raise bad_request("TOPIC_ID_INVALID")
    return topic


def _require_name(params: Params) -> str:
    if not (name := clean_topic_name(params.text("name"))):
        raise bad_request("name must be non-empty")
    return name
