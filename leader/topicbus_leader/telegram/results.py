"""How a Bot API call ended. Telegram's error strings are matched here and nowhere else."""

import contextlib
import json
import re
from enum import Enum, auto
from typing import Any

import msgspec
from msgspec import Struct

from topicbus_shared.base.text import clip


class ErrorKind(Enum):
    FLOOD = auto()
    BAD_TOKEN = auto()
    FOREIGN_POLLER = auto()
    WEBHOOK = auto()
    BLOCKED = auto()
    NO_CHAT = auto()
    NO_TOPICS = auto()
    NO_RIGHTS = auto()
    CHAT_RESTRICTED = auto()
    BOT_LIMITED = auto()
    TOPIC_CLOSED = auto()
    THREAD_NOT_FOUND = auto()  # Telegram's look-up of the topic failed, for whatever reason.
    TOPIC_GONE = auto()
    MESSAGE_GONE = auto()
    NO_FILE = auto()
    FILE_UNAVAILABLE = auto()
    EMPTY_TEXT = auto()
    UNCHANGED = auto()
    OTHER = auto()  # Telegram objects to this one call, such as to its content.


# The tags of the four results are the `outcome` label of the metrics.
class CallOk(Struct, frozen=True, tag="done"):
    result: Any


class CallRefused(Struct, frozen=True, tag="refused"):
    kind: ErrorKind
    cause: str
    retry_after_s: float = 0.0
    migrate_to_chat_id: int | None = None  # The supergroup that the chat has become.


class CallNotSent(Struct, frozen=True, tag="notsent"):
    """The call surely did not reach Telegram."""

    cause: str


class CallUnknown(Struct, frozen=True, tag="unknown"):
    """The call may or may not have taken effect."""

    cause: str


CallFailure = CallRefused | CallNotSent | CallUnknown
CallResult = CallOk | CallFailure

_MESSAGE_MISSING = r"message to edit not found|MESSAGE_ID_INVALID"
_BAD_REQUESTS = (
    (ErrorKind.THREAD_NOT_FOUND, r"message thread not found"),
    (ErrorKind.TOPIC_GONE, r"TOPIC_ID_INVALID|TOPIC_DELETED"),
    (ErrorKind.TOPIC_CLOSED, r"TOPIC_CLOSED"),
    (ErrorKind.UNCHANGED, r"TOPIC_NOT_MODIFIED|message is not modified"),
    (ErrorKind.MESSAGE_GONE, rf"{_MESSAGE_MISSING}|message can't be edited"),
    (ErrorKind.NO_TOPICS, r"the chat is not a (supergroup )?forum"),
    (ErrorKind.NO_RIGHTS, r"not enough rights|CHAT_WRITE_FORBIDDEN|CHAT_ADMIN_REQUIRED"),
    (ErrorKind.NO_CHAT, r"chat not found|upgraded to a supergroup"),
    (
        ErrorKind.CHAT_RESTRICTED,
        r"have no write access to the chat|CHAT_RESTRICTED|CHAT_SEND_PLAIN_FORBIDDEN",
    ),
    (ErrorKind.BOT_LIMITED, r"PEER_FLOOD|FROZEN_METHOD_INVALID"),
    (ErrorKind.FILE_UNAVAILABLE, r"file is temporarily unavailable"),
    (ErrorKind.EMPTY_TEXT, r"text must be non-empty"),
)

_ADVICE = {
    ErrorKind.FLOOD: "Waiting as long as it asks.",
    ErrorKind.BAD_TOKEN: (
        "The token is wrong or revoked: get it from @BotFather, set it, and restart the leader."
    ),
    ErrorKind.FOREIGN_POLLER: "Another program polls with this token. Stop it, or give it a bot of its own.",
    ErrorKind.WEBHOOK: "The bot has a webhook. Remove it with deleteWebhook, or use another bot.",
    ErrorKind.BLOCKED: "Open the bot in Telegram and press Start, unblock it, or add it to the group again.",
    ErrorKind.NO_CHAT: "Check `owner` and `chat`, and send the bot /start.",
    ErrorKind.NO_TOPICS: (
        "Switch on Threaded Mode for the bot at @BotFather, or Topics in the group's settings."
    ),
    ErrorKind.NO_RIGHTS: "Make the bot an admin that may manage topics.",
    ErrorKind.NO_FILE: "Let the leader read the Bot API server's directory, at the same path.",
    ErrorKind.CHAT_RESTRICTED: "Allow the bot to send messages, in the chat's permissions.",
    ErrorKind.BOT_LIMITED: "Telegram has limited this bot. Wait, or ask Telegram's support.",
    ErrorKind.TOPIC_CLOSED: "Reopen the topic.",
    ErrorKind.THREAD_NOT_FOUND: "Trying again. A topic is replaced once a second check shows it deleted.",
}


def classify(status: int, body: bytes) -> CallResult:
    reply = _parse(body)
    if not isinstance(reply, dict) or "ok" not in reply:
        # This reply is a proxy's and not the Bot API's, and the proxy may have passed the call on.
        cause = f"HTTP {status} with no Bot API reply"
        if status in (400, 413):
            return CallRefused(ErrorKind.OTHER, cause)
        return CallRefused(ErrorKind.FLOOD, cause, 5.0) if status == 429 else CallUnknown(cause)
    if reply["ok"] is True:
        return CallOk(reply.get("result"))
    cause = clip(str(reply.get("description", f"HTTP {status}")), 200)
    if status == 429:
        return CallRefused(ErrorKind.FLOOD, cause, _retry_after_s(reply.get("parameters")))
    if not 400 <= status < 500:
        return CallUnknown(cause)
    return CallRefused(
        _error_kind(status, cause), cause, migrate_to_chat_id=_new_chat_id(reply.get("parameters"))
    )


def is_refused(result: CallResult | None, *kinds: ErrorKind) -> bool:
    return isinstance(result, CallRefused) and result.kind in kinds


def is_chat_refused(result: CallResult) -> bool:
    """Checks whether Telegram would refuse any message for this chat, so that the message is not at fault."""
    return is_refused(
        result,
        ErrorKind.BLOCKED,
        ErrorKind.NO_CHAT,
        ErrorKind.NO_RIGHTS,
        ErrorKind.CHAT_RESTRICTED,
        ErrorKind.BOT_LIMITED,
    )


def is_message_missing(result: CallResult) -> bool:
    """Checks that an edit was refused because its message does not exist, and not because it is fixed."""
    return isinstance(result, CallRefused) and re.search(_MESSAGE_MISSING, result.cause) is not None


def is_final(result: CallResult) -> bool:
    """Checks that Telegram has done or refused the call for good, so that a retry would change nothing."""
    return isinstance(result, CallOk) or (
        isinstance(result, CallRefused) and result.kind is not ErrorKind.FLOOD
    )


def explain(failure: CallFailure) -> str:
    """Words a failure for the user: its cause, and the next step."""
    if isinstance(failure, CallRefused):
        return f'Telegram says "{failure.cause}". {advice(failure)}'.strip()
    return f"Telegram did not answer properly ({failure.cause}). Trying again."


def advice(failure: CallFailure) -> str:
    if not isinstance(failure, CallRefused):
        return ""
    if failure.migrate_to_chat_id is not None:
        return f"Its id is now {failure.migrate_to_chat_id}. A running leader follows it there by itself."
    return _ADVICE.get(failure.kind, "")


def _parse(body: bytes) -> object:
    # msgspec is faster, but only json accepts a lone surrogate, which must not spoil a whole batch.
    for decode in (msgspec.json.decode, json.loads):
        with contextlib.suppress(msgspec.DecodeError, ValueError, RecursionError):
            return decode(body)
    return None


def _error_kind(status: int, description: str) -> ErrorKind:
    if status == 401 or (status == 404 and "method" not in description):
        return ErrorKind.BAD_TOKEN
    if status == 403:
        return ErrorKind.BLOCKED
    if status == 409:
        return ErrorKind.WEBHOOK if "webhook" in description.lower() else ErrorKind.FOREIGN_POLLER
    return next((kind for kind, pattern in _BAD_REQUESTS if re.search(pattern, description)), ErrorKind.OTHER)


def _new_chat_id(parameters: object) -> int | None:
    chat_id = parameters.get("migrate_to_chat_id") if isinstance(parameters, dict) else None
    return chat_id if type(chat_id) is int else None


def _retry_after_s(parameters: object) -> float:
    seconds = parameters.get("retry_after") if isinstance(parameters, dict) else None
    return float(seconds) if isinstance(seconds, int | float) and seconds > 0 else 1.0
