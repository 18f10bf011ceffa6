"""Checks of the bot and its chat. They send no message, and confirm no update."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from topicbus.doctor.findings import Finding, failed, passed
from topicbus_leader.api import (
    BotClient,
    CallFailure,
    CallOk,
    CallRefused,
    ErrorKind,
    advice,
    is_basic_group,
    read_upgraded_settings,
)
from topicbus_shared.base.errors import TopicbusError
from topicbus_shared.base.files import Lock
from topicbus_shared.config.home import Home
from topicbus_shared.config.host_file import find_store_url
from topicbus_shared.config.settings import Settings

_POLL_S = 4
_RIGHTS = {
    "can_manage_topics": "Manage Topics",
    "can_delete_messages": "Delete Messages",
    "can_pin_messages": "Pin Messages",
}


class _CheckAborted(Exception):
    """A Bot API call failed, so the checks that follow it cannot run."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding


def _call_failed(check: str, failure: CallFailure) -> Finding:
    return failed(check, failure.cause, advice(failure) or "Check the network, `proxy` and `api_url`.")


async def check_bot(home: Home, settings: Settings) -> list[Finding]:
    if not settings.token:
        return [failed("token", "no token is set", "Run `topicbus init`.")]
    client, findings = BotClient(settings), []
    try:
        bot = await _call(client, "token", "getMe")
        findings.append(passed("token", f"@{bot.get('username')}"))
        findings.append(await _check_polling(client, home))
        async for finding in _check_chat(client, home, settings, bot):
            findings.append(finding)
    except _CheckAborted as aborted:
        findings.append(aborted.finding)
    finally:
        await client.close()
    return findings


async def current_chat_id(client: BotClient, home: Home, settings: Settings) -> int | None:
    """Finds the chat that a leader would use. A group may have been upgraded, even since one last ran."""
    if settings.chat_id is None or not is_basic_group(settings.chat_id):
        return settings.chat_id
    with contextlib.suppress(TopicbusError):  # The check of the store reports that.
        if (known := read_upgraded_settings(home, settings)) is not settings:
            return known.chat_id
    result = await client.call("sendChatAction", {"chat_id": settings.chat_id, "action": "typing"})
    return (result.migrate_to_chat_id if isinstance(result, CallRefused) else None) or settings.chat_id


async def _call(client: BotClient, check: str, method: str, **params: object) -> dict[str, Any]:
    """Calls a Bot API method and returns its result. A failure is reported under the name `check`."""
    outcome = await client.call(method, params)
    if not isinstance(outcome, CallOk):
        raise _CheckAborted(_call_failed(check, outcome))
    return outcome.result if isinstance(outcome.result, dict) else {}


async def _check_polling(client: BotClient, home: Home) -> Finding:
    if (await _call(client, "webhook", "getWebhookInfo")).get("url"):
        return failed(
            "webhook",
            "a webhook is set, so topicbus cannot poll for messages",
            advice(CallRefused(ErrorKind.WEBHOOK, "")),
        )
    if find_store_url(home):  # No lock here keeps another machine's leader out.
        return passed("polling", "no webhook; whichever machine leads would report another poller")
    # Telegram ends a poll when another starts, so poll only while holding the lock that keeps leaders out.
    lock = Lock(home.leader_lock)
    if home.state.exists() and not lock.try_acquire():
        return passed("polling", "no webhook; the leader is polling, and would report another poller")
    try:
        outcome = await client.call("getUpdates", {"limit": 1, "timeout": _POLL_S}, long_poll_s=_POLL_S)
    finally:
        lock.release()
    if isinstance(outcome, CallOk):
        return passed(
            "polling",
            "no webhook, and messages wait unread"
            if outcome.result
            else f"no webhook, and no other poller in {_POLL_S} s",
        )
    return _call_failed("polling", outcome)


async def _check_chat(
    client: BotClient, home: Home, settings: Settings, bot: dict[str, Any]
) -> AsyncIterator[Finding]:
    if (chat_id := await current_chat_id(client, home, settings)) is None:
        yield failed(
            "owner", "the bot has no owner, so it serves nobody", "Run `topicbus init`, and open its link."
        )
        return
    if chat_id != settings.chat_id:
        yield passed(
            "chat", f"the group has become the supergroup {chat_id}, which a leader uses in its place"
        )
    chat = await _call(client, "chat", "getChat", chat_id=chat_id)
    is_private = chat_id > 0  # Groups have negative ids.
    if bot.get("has_topics_enabled") if is_private else chat.get("is_forum"):
        yield passed("topics", "on")
    else:
        yield failed(
            "topics",
            "off, so all workspaces share one conversation",
            advice(CallRefused(ErrorKind.NO_TOPICS, "")),
        )
    if is_private:
        return
    member = await _call(client, "group rights", "getChatMember", chat_id=chat_id, user_id=settings.bot_id)
    is_admin = member.get("status") == "administrator"
    needed = [right for right in _RIGHTS if settings.dashboard or right != "can_pin_messages"]
    if missing := [_RIGHTS[right] for right in needed if not (is_admin and member.get(right))]:
        yield failed(
            "group rights",
            f"the bot lacks {', '.join(missing)}",
            "Make it an admin of the group, with those rights.",
        )
    else:
        yield passed("group rights", "the bot is an admin, with all the rights it needs")
    if is_admin or bot.get("can_read_all_group_messages"):
        yield passed("privacy mode", "the bot sees every message")
    else:
        fix = "Make it an admin; or switch the mode off at @BotFather with /setprivacy, and add it again."
        yield failed("privacy mode", "on, so the bot sees only commands and replies", fix)
