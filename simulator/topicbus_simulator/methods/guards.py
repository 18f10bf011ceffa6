"""The checks that many methods share: which chat, which thread, which message, and with what rights."""

from topicbus_simulator.chats import Chat
from topicbus_simulator.errors import bad_request, forbidden
from topicbus_simulator.params import Params
from topicbus_simulator.records import Message
from topicbus_simulator.world import World


def require_chat(world: World, params: Params) -> Chat:
    if not params.text("chat_id"):
        raise bad_request("chat_id is empty")
    chat = world.chats.get(params.integer("chat_id"))
    if chat is None:
        raise bad_request("chat not found")
    if not chat.is_private and chat.bot_status == "kicked":
        raise forbidden("bot was kicked from the supergroup chat")
    return chat


def require_writable_chat(world: World, params: Params) -> Chat:
    chat = require_chat(world, params)
    if chat.bot_status == "kicked":
        raise forbidden("bot was blocked by the user")
    if not chat.started:
        raise forbidden("bot can't initiate conversation with a user")
    if chat.refusal:
        raise bad_request(chat.refusal, migrate_to=chat.migrated_to)
    return chat


def require_thread(world: World, chat: Chat, params: Params) -> int | None:
    """Checks the topic that a send goes to. Returns its id, or None for a send outside the topics."""
    thread_id = params.integer("message_thread_id")
    if thread_id <= 0 or params.stray or not (chat.is_private or chat.is_forum):
        return None
    if not world.has_topics(chat) or thread_id not in chat.threads:
        raise bad_request("message thread not found")
    return thread_id


def require_message(chat: Chat, params: Params, purpose: str) -> Message:
    message = chat.find(params.integer("message_id"))
    if message is None:
        raise bad_request(f"message to {purpose} not found")
    return message


def require_right(granted: bool, to: str) -> None:
    if not granted:
        raise bad_request(f"not enough rights to {to}")
