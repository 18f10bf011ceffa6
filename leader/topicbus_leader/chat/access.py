"""Who may drive the agents, and from which chats. Every kind of update is checked here and nowhere else."""

import logging

from topicbus_leader.telegram.updates import TelegramMessage
from topicbus_shared.config.settings import Settings

log = logging.getLogger(__name__)


def allows_user(settings: Settings, user_id: int, attempt: str) -> bool:
    """Checks the allow-list. `attempt` is what the user did, such as "a tap", for the log."""
    if not (is_allowed := settings.allows(user_id)):
        log.info("Ignored %s from user %d, who is not `owner` or in `allowed_users`", attempt, user_id)
    return is_allowed


def allows_message(settings: Settings, message: TelegramMessage) -> bool:
    """Checks that an allowed user wrote it, in the configured chat or in their private chat with the bot."""
    if not allows_user(settings, message.sender_id, "a message"):
        return False
    if not (is_our_chat := message.chat.id == settings.chat_id or message.chat.type == "private"):
        log.info("Ignored a message in chat %d, which is not `chat`", message.chat.id)
    return is_our_chat
