"""Asks Telegram whether a topic exists. `topics/lost_topics.py` decides what the answers amount to.

Each check is a call that Telegram should refuse either way, for a different reason if the topic is gone. If
it carries out a rename or a blank send instead, that may show in the chat, so probing stops there for good.
"""

import asyncio
import logging
import time
from typing import assert_never
from weakref import WeakValueDictionary

from topicbus_leader.model.address import Place
from topicbus_leader.store import bindings, orphan_topics, topic_facts
from topicbus_leader.telegram import params
from topicbus_leader.telegram.client import BotClient
from topicbus_leader.telegram.poller import Poller
from topicbus_leader.telegram.rate_limit import RateLimiter
from topicbus_leader.telegram.results import (
    CallNotSent,
    CallOk,
    CallRefused,
    CallResult,
    ErrorKind,
    is_message_missing,
)
from topicbus_leader.telegram.send_budget import Priority
from topicbus_leader.topics import lost_topics
from topicbus_leader.topics.lost_topics import Sightings, TopicCheck
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader

log = logging.getLogger(__name__)

_BEHIND_S = 60.0  # Longer than any poll, so updates may be waiting.
_DRAIN_S = 5.0
_NO_CHECK = CallNotSent("there is no check left that would not show in the chat")


def sightings_in(check: TopicCheck, result: CallResult) -> Sightings:
    """Reads what the result of a call of this kind says of its topic, if anything."""
    match result:
        case CallRefused(ErrorKind.THREAD_NOT_FOUND):
            return {TopicCheck.SEND: False}  # Whatever the call, it is the look-up that a send makes.
        case CallRefused(ErrorKind.TOPIC_GONE):
            return {check: False}
        case CallRefused(ErrorKind.UNCHANGED | ErrorKind.EMPTY_TEXT):
            return {check: True}
        case _ if check is TopicCheck.MESSAGE and is_message_missing(result):
            return {check: False}
        case CallOk() if check is TopicCheck.MESSAGE:
            return {check: True}
        case _:
            return {}  # That includes a rename that succeeds, as it might for any id.


class TopicChecks:
    """Owns each topic's lock, and remembers where a check by name has been carried out."""

    def __init__(self, db: Database, client: BotClient, limiter: RateLimiter, poller: Poller) -> None:
        self._db = db
        self._client = client
        self._limiter = limiter
        self._poller = poller
        self._locks: WeakValueDictionary[Place, asyncio.Lock] = WeakValueDictionary()
        self._renamed: set[Place] = set()

    def lock(self, place: Place) -> asyncio.Lock:
        """Hold it to change a topic and record that. A check with the old name would undo a rename."""
        return self._locks.setdefault(place, asyncio.Lock())

    async def after_failed_send(self, place: Place, priority: Priority, *, was_refused: bool) -> bool:
        """Checks a topic that refused a message, or that one missed. Returns whether it is unbound."""
        return await self.confirm(place, {TopicCheck.SEND: False}, priority, send_was_refused=was_refused)

    async def confirm(
        self, place: Place, first: Sightings, priority: Priority, *, send_was_refused: bool = False
    ) -> bool:
        """Makes the other checks of a topic that one has not found. Returns whether it is unbound."""
        seen = dict(first)
        for check in (TopicCheck.MESSAGE, TopicCheck.NAME, TopicCheck.SEND):
            if any(seen.values()) and not lost_topics.is_outvoted(self._db.read, place, time.time()):
                break
            # A blank send finds a deleted topic in Telegram's cache, so it comes last, and only if needed.
            is_needed = check not in seen and not (check is TopicCheck.SEND and len(seen) >= 2)
            if is_needed and self.can_ask(check, place):
                await self._limiter.wait_to_send(place.chat_id, priority)
                seen |= sightings_in(check, await self.ask(check, place, priority))
        return await self._db.write(
            "topic.check", lambda tx: lost_topics.judge(tx, place, seen, send_was_refused=send_was_refused)
        )

    def can_ask(self, check: TopicCheck, place: Place) -> bool:
        has_message = topic_facts.plain_message(self._db.read, place) is not None
        if check is TopicCheck.MESSAGE:
            return has_message
        if not topic_facts.is_probing_stopped(self._db.read, place.chat_id):
            return True
        # With no message to ask about, a deleted topic could never be replaced. Nothing can show in one.
        return check is TopicCheck.NAME and not has_message and place not in self._renamed

    async def ask(self, check: TopicCheck, place: Place, priority: Priority) -> CallResult:
        """Makes one check. The caller has waited for the send budget."""
        if not self.can_ask(check, place):
            return _NO_CHECK
        match check:
            case TopicCheck.MESSAGE:
                message_id = topic_facts.plain_message(self._db.read, place)
                edit = {"chat_id": place.chat_id, "message_id": message_id}
                result = await self._client.call("editMessageReplyMarkup", edit)
            case TopicCheck.NAME:
                result = await self._rename_to_own_name(place)
            case TopicCheck.SEND:
                result = await self._send_blank(place)
            case _:
                assert_never(check)
        await self._limiter.record_flood_wait(place.chat_id, priority, result)
        return result

    async def _rename_to_own_name(self, place: Place) -> CallResult:
        if time.time() - self._poller.stored_until > _BEHIND_S:  # The user may have renamed it meanwhile.
            try:
                await asyncio.wait_for(self._poller.drain(), _DRAIN_S)
            except TimeoutError:
                return CallNotSent("updates cannot be fetched")
        async with self.lock(place):
            if not (name := _title(self._db.read, place)):
                return CallNotSent("the topic's name is not known")
            result = await self._client.call("editForumTopic", params.address(place) | {"name": name})
            if isinstance(result, CallOk):
                self._renamed.add(place)
                await self._stop_probing(place.chat_id, "a rename of a topic to its own name")
            return result

    async def _send_blank(self, place: Place) -> CallResult:
        blank = params.address(place) | {"text": " ", "disable_notification": True}
        if isinstance(result := await self._client.call("sendMessage", blank), CallOk):
            await self._stop_probing(place.chat_id, "a blank message")
        return result

    async def _stop_probing(self, chat_id: int, cause: str) -> None:
        if await self._db.write("topic.check", lambda tx: topic_facts.stop_probing(tx, chat_id)):
            log.info(
                "Telegram accepted %s, which may show in the chat, so topics are no longer probed. "
                "A deleted one is still replaced at its next message.",
                cause,
            )


def _title(db: Reader, place: Place) -> str:
    if workspace_id := bindings.workspace_at(db, place):
        return bindings.require(db, workspace_id).title
    orphan = orphan_topics.get(db, place)
    return orphan.title if orphan else ""
