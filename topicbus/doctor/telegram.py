"""Checks of the bot and its chat. They send nothing, and confirm no update."""

from collections.abc import AsyncIterator
from typing import Any

from topicbus.doctor.findings import Finding, failed, passed
from topicbus_leader.api import BotClient, CallFailure, CallOk, CallRefused, ErrorKind, advice
from topicbus_shared.base.files import Lock
from topicbus_shared.config.home import Home
from topicbus_shared.config.settings import Settings

_POLL_S = 4
_RIGHTS = {
    "can_manage_topics": "Manage Topics",
    "can_delete_messages": "Delete Messages",
    "can_pin_messages": "Pin Messages",
}


class _CheckAborted(Exception):
    def __init__(self, check: str, failure: CallFailure) -> None:
        self.finding = failed(
            check, failure.cause, advice(failure) or "Check the network, `proxy` and `api_url`."
        )


async def check_bot(home: Home, settings: Settings) -> list[Finding]:
    if not settings.token:
        return [failed("token", "none is set", "Run `topicbus init`.")]
    client, found = BotClient(settings), []
    try:
        bot = await _call(client, "token", "getMe")
        found.append(passed("token", f"@{bot.get('username')}"))
        found.append(await _check_polling(client, home))
        async for finding in _check_chat(client, settings, bot):
            found.append(finding)
    except _CheckAborted as aborted:
        found.append(aborted.finding)
    finally:
        await client.close()
    return found


async def _call(client: BotClient, check: str, method: str, **params: object) -> dict[str, Any]:
    outcome = await client.call(method, params)
    if not isinstance(outcome, CallOk):
        raise _CheckAborted(check, outcome)
    return outcome.result if isinstance(outcome.result, dict) else {}


async def _check_polling(client: BotClient, home: Home) -> Finding:
    if (await _call(client, "webhook", "getWebhookInfo")).get("url"):
        return failed("webhook", "one is set, so nobody can poll", advice(CallRefused(ErrorKind.WEBHOOK, "")))
    # A second poll would end the leader's, so this polls only while no leader can.
    lock = Lock(home.leader_lock)
    if home.state.exists() and not lock.try_acquire():
        return passed("polling", "no webhook; the leader polls, and reports any rival above")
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
    return _CheckAborted("polling", outcome).finding


async def _check_chat(client: BotClient, settings: Settings, bot: dict[str, Any]) -> AsyncIterator[Finding]:
    if (chat_id := settings.chat_id) is None:
        yield failed(
            "owner", "the bot has none, so it serves nobody", "Run `topicbus init`, and open its link."
        )
        return
    chat = await _call(client, "chat", "getChat", chat_id=chat_id)
    if bot.get("has_topics_enabled") if chat_id > 0 else chat.get("is_forum"):
        yield passed("topics", "on")
    else:
        yield failed(
            "topics",
            "off, so all workspaces share one conversation",
            advice(CallRefused(ErrorKind.NO_TOPICS, "")),
        )
    if chat_id > 0:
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
        yield passed("group rights", "an admin, with all that it needs")
    if is_admin or bot.get("can_read_all_group_messages"):
        yield passed("privacy mode", "the bot sees every message")
    else:
        fix = "Make it an admin; or switch the mode off at @BotFather with /setprivacy, and add it again."
        yield failed("privacy mode", "on, so the bot sees only commands and replies", fix)
