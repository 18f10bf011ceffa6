"""Notices when the bot cannot hear its group. Polls then succeed and bring nothing, so no call fails."""

import asyncio

from topicbus_leader.model.problems import Job, Problems
from topicbus_leader.telegram.client import BotClient
from topicbus_leader.telegram.results import CallOk, CallResult, is_chat_refused

_HEARING = Job("hearing the group")
_RECHECK_S = 10.0

_ABSENT = "The bot is not in its group. Add it again, as an admin."
_DEAF = "The bot is no admin of its group, so it sees only commands and replies. Make it an admin."


async def watch(client: BotClient, problems: Problems, bot_id: int, chat_id: int) -> None:
    while True:
        member = await client.call("getChatMember", {"chat_id": chat_id, "user_id": bot_id})
        status = _field(member, "status")
        if is_chat_refused(member) or status in ("left", "kicked"):
            problems.report(_HEARING, _ABSENT)
        elif status == "administrator":
            problems.clear(_HEARING)
        elif status is not None and isinstance(bot := await client.call("getMe"), CallOk):
            if _field(bot, "can_read_all_group_messages"):
                problems.clear(_HEARING)
            else:
                problems.report(_HEARING, _DEAF)
        await asyncio.sleep(_RECHECK_S)


def _field(result: CallResult, name: str) -> object:
    return result.result.get(name) if isinstance(result, CallOk) and isinstance(result.result, dict) else None
