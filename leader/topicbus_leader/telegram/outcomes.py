"""How a Bot API call ended. Telegram's error strings are matched here and nowhere else."""

import contextlib
import json
import re
from enum import Enum, auto
from typing import Any

import msgspec
from msgspec import Struct

from topicbus_shared.base.text import clip


class Why(Enum):
    FLOOD = auto()
    BAD_TOKEN = auto()
    FOREIGN_POLLER = auto()
    WEBHOOK = auto()
    BLOCKED = auto()
    NO_CHAT = auto()
    NO_TOPICS = auto()
    NO_RIGHTS = auto()
    TOPIC_CLOSED = auto()
    TOPIC_GONE = auto()
    MESSAGE_GONE = auto()
    NO_FILE = auto()
    UNCHANGED = auto()
    OTHER = auto()  # Something about this one request.


class Done(Struct, frozen=True, tag="done"):
    result: Any


class Refused(Struct, frozen=True, tag="refused"):
    why: Why
    cause: str
    retry_after_s: float = 0.0


class NotSent(Struct, frozen=True, tag="notsent"):
    cause: str


class Unknown(Struct, frozen=True, tag="unknown"):
    """It may or may not have taken effect."""

    cause: str


Failure = Refused | NotSent | Unknown
Outcome = Done | Failure

_BAD_REQUESTS = (
    (Why.TOPIC_GONE, r"message thread not found|TOPIC_ID_INVALID|TOPIC_DELETED"),
    (Why.TOPIC_CLOSED, r"TOPIC_CLOSED"),
    (Why.UNCHANGED, r"TOPIC_NOT_MODIFIED|message is not modified"),
    (Why.MESSAGE_GONE, r"message to edit not found|message can't be edited|MESSAGE_ID_INVALID"),
    (Why.NO_TOPICS, r"the chat is not a (supergroup )?forum"),
    (Why.NO_RIGHTS, r"not enough rights|CHAT_WRITE_FORBIDDEN|CHAT_ADMIN_REQUIRED"),
    (Why.NO_CHAT, r"chat not found|upgraded to a supergroup"),
)

_ADVICE = {
    Why.FLOOD: "Waiting as long as it asks.",
    Why.BAD_TOKEN: "The token is wrong or revoked: get it from @BotFather, set it, and restart the leader.",
    Why.FOREIGN_POLLER: "Another program polls with this token. Stop it, or give it a bot of its own.",
    Why.WEBHOOK: "The bot has a webhook. Remove it with deleteWebhook, or use another bot.",
    Why.BLOCKED: "Open the bot in Telegram and press Start, unblock it, or add it to the group again.",
    Why.NO_CHAT: "Check `owner` and `chat`, and send the bot /start.",
    Why.NO_TOPICS: "Switch on Threaded Mode for the bot at @BotFather, or Topics in the group's settings.",
    Why.NO_RIGHTS: "Make the bot an admin that may manage topics.",
    Why.NO_FILE: "Let the leader read the Bot API server's directory, at the same path.",
    Why.TOPIC_CLOSED: "Reopen the topic.",
}


def classify(status: int, body: bytes) -> Outcome:
    reply = _parse(body)
    if not isinstance(reply, dict) or "ok" not in reply:
        # Not the Bot API's voice but a proxy's, which may have passed the call on.
        cause = f"HTTP {status} with no Bot API reply"
        if status in (400, 413):
            return Refused(Why.OTHER, cause)
        return Refused(Why.FLOOD, cause, 5.0) if status == 429 else Unknown(cause)
    if reply["ok"] is True:
        return Done(reply.get("result"))
    cause = clip(str(reply.get("description", f"HTTP {status}")), 200)
    if status == 429:
        return Refused(Why.FLOOD, cause, _retry_after_s(reply.get("parameters")))
    return Refused(_why(status, cause), cause) if 400 <= status < 500 else Unknown(cause)


def explain(failure: Failure) -> str:
    """The cause and the next step."""
    if isinstance(failure, Refused):
        return f'Telegram says "{failure.cause}". {advice(failure)}'.strip()
    return f"Telegram did not answer properly ({failure.cause}). Trying again."


def advice(failure: Failure) -> str:
    return _ADVICE.get(failure.why, "") if isinstance(failure, Refused) else ""


def _parse(body: bytes) -> object:
    # The first is faster. The second takes a lone surrogate, which must not spoil a whole batch.
    for decode in (msgspec.json.decode, json.loads):
        with contextlib.suppress(msgspec.DecodeError, ValueError, RecursionError):
            return decode(body)
    return None


def _why(status: int, description: str) -> Why:
    if status == 401 or (status == 404 and "method" not in description):
        return Why.BAD_TOKEN
    if status == 403:
        return Why.BLOCKED
    if status == 409:
        return Why.WEBHOOK if "webhook" in description.lower() else Why.FOREIGN_POLLER
    return next((why for why, pattern in _BAD_REQUESTS if re.search(pattern, description)), Why.OTHER)


def _retry_after_s(parameters: object) -> float:
    seconds = parameters.get("retry_after") if isinstance(parameters, dict) else None
    return float(seconds) if isinstance(seconds, int | float) and seconds > 0 else 1.0
