"""`topicbus doctor --live`: tries Telegram's unconfirmed behaviours with the user's own bot.

It never polls and writes to no store, so a leader may run beside it. Its findings are safe to share.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any

from topicbus.doctor import behaviours
from topicbus.doctor.behaviours import describe, shareable
from topicbus.doctor.findings import Finding, failed, passed
from topicbus.doctor.scratch_topic import NoAnswer, RunInterrupted, ScratchTopic
from topicbus.doctor.telegram import current_chat_id
from topicbus_leader.api import BotClient, CallFailure, CallOk, CallRefused, advice
from topicbus_shared import BUILD
from topicbus_shared.base.errors import ConfigError
from topicbus_shared.config.home import Home
from topicbus_shared.config.settings import Settings

_NOT_TRIED = (
    "flood limits, refusals of a whole chat, and what needs a person: drafts on a phone, reactions, "
    "albums, long pastes and forwards"
)


async def run_live_checks(
    home: Home,
    settings: Settings,
    stop: asyncio.Event,
    report: Callable[[Finding], object],
    tell: Callable[[str], object],
) -> None:
    """Passes each finding to `report`. What goes to `tell` is for the user, and no part of the report."""
    if not settings.token or (chat_id := settings.chat_id) is None:
        raise ConfigError(
            "`doctor --live` needs a bot with an owner. Run `topicbus init`, on the leader's machine."
        )
    client = BotClient(settings)
    chat_id = await current_chat_id(client, home, settings) or chat_id
    topic = ScratchTopic(client, home, chat_id, settings.send_rate, stop)
    server = "Telegram's" if settings.api_url == Settings().api_url else "another"
    kind = "a group" if topic.is_group else "a private chat"
    report(passed("set-up", f"topicbus {BUILD}, in {kind}, with {server} Bot API server"))
    try:
        if not await _may_delete_topics(client, chat_id, settings.bot_id):
            fix = "Make it an admin of the group, with Manage Topics and Delete Messages."
            report(failed("group rights", "the bot could not remove a topic, so it made none", fix))
            return
        tell(f"Trying calls in a new topic, “{topic.name}”. If this is killed, delete that topic yourself.")
        async for finding in _try_in(topic, settings):
            report(finding)
    except NoAnswer as error:
        report(_call_failed("telegram", error.failure))
    except RunInterrupted:
        report(failed("stopped", "the remaining calls were not tried", "Run this again."))
    finally:
        try:
            cleaned = await _clean_up(topic)
        finally:
            await client.close()
        if cleaned is not None:
            report(cleaned)


async def _may_delete_topics(client: BotClient, chat_id: int, bot_id: int) -> bool:
    """It asks about a private chat too, so that a run which cannot reach Telegram ends with nothing made."""
    if is_private := chat_id > 0:
        result = await client.call("getChat", {"chat_id": chat_id})
    else:
        result = await client.call("getChatMember", {"chat_id": chat_id, "user_id": bot_id})
    if not isinstance(result, CallOk):
        raise NoAnswer(result)
    member: dict[str, Any] = result.result if isinstance(result.result, dict) else {}
    return is_private or bool(member.get("can_delete_messages"))


async def _try_in(topic: ScratchTopic, settings: Settings) -> AsyncIterator[Finding]:
    if isinstance(created := await topic.create(), CallRefused):
        yield _call_failed("topics", created)
    elif topic.is_known:
        async for finding in behaviours.try_all(topic, rich_messages=settings.rich_messages):
            yield finding
        yield passed("not tried", _NOT_TRIED)


async def _clean_up(topic: ScratchTopic) -> Finding | None:
    is_deleted = await topic.delete()
    left = [] if is_deleted else ["the topic whose name starts with “topicbus doctor”"]
    left += [] if await topic.delete_strays() else ["a message outside the topics"]
    if left:
        fix = "Delete it in Telegram, unless you have a use for it."
        return failed("clean-up", f"this may have left {' and '.join(left)}", fix)
    return passed("clean-up", "the topic is deleted") if topic.is_known else None


def _call_failed(check: str, failure: CallFailure) -> Finding:
    if not isinstance(failure, CallRefused):
        return failed(check, describe(failure), "Run `topicbus doctor` for the cause.")
    # Only the advice for an upgraded group holds an id, and a flood limit has outlasted the wait.
    fix = shareable(advice(failure)) if failure.migrate_to_chat_id else advice(failure)
    return failed(
        check, describe(failure), "Run this again later." if failure.retry_after_s or not fix else fix
    )
