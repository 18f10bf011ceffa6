"""Who may drive the agents, and from which chats. Every kind of update is checked here and nowhere else."""

import logging
from enum import StrEnum

from topicbus_leader.telegram.updates import TelegramMessage
from topicbus_shared.config.settings import Settings

log = logging.getLogger(__name__)

# Telegram gives one of these as the sender of every anonymous admin's post, and of every channel's.
_SHARED_IDS = (1_087_968_824, 136_817_688, 777_000)


class IgnoreReason(StrEnum):
    """Why a message is neither a prompt nor a command."""

    NOT_ALLOWED = "its sender is not allowed"
    OTHER_CHAT = "it is in another chat"
    ANONYMOUS = "it was sent anonymously"
    FOR_ANOTHER_BOT = "it is for another bot"
    FOR_A_MEMBER = "it is for another member"
    REPLY_TO_ANOTHER = "it replies to someone else"
    PART_OF_IGNORED = "it is part of a message for someone else"


def allows_user(settings: Settings, user_id: int, attempt: str) -> bool:
    """Checks the allow-list. `attempt` is what the user did, such as "a tap", for the log."""
    if user_id in _SHARED_IDS:
        log.info("Ignored %s that was sent anonymously, or as a channel", attempt)
        return False
    if not (is_allowed := settings.allows(user_id)):
        log.info("Ignored %s from user %d, who is not `owner` or in `allowed_users`", attempt, user_id)
    return is_allowed


def is_anonymous(message: TelegramMessage) -> bool:
    return message.sender_chat is not None or message.sender_id in _SHARED_IDS


def reason_to_ignore(settings: Settings, message: TelegramMessage) -> IgnoreReason | None:
    """Says why a message is ignored, unless an allowed user wrote it in our chat or their private one."""
    if not is_anonymous(message) and not allows_user(settings, message.sender_id, "a message"):
        return IgnoreReason.NOT_ALLOWED
    if message.chat.id != settings.chat_id and message.chat.type != "private":
        log.info("Ignored a message in chat %d, which is not `chat`", message.chat.id)
        return IgnoreReason.OTHER_CHAT
    if is_anonymous(message):
        log.info("Ignored a message that was sent anonymously, or as a channel")
        return IgnoreReason.ANONYMOUS
    return None
