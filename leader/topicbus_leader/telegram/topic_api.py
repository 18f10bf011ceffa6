"""Calls about topics: making a workspace's topic once, even across a crash, and whether the chat has any."""

import asyncio
import logging

from topicbus_leader.model.address import Place, is_group
from topicbus_leader.store import bindings, bot_state, fences, outbox
from topicbus_leader.store.bindings import Binding
from topicbus_leader.telegram import next_row, params, topic_events
from topicbus_leader.telegram.client import BotClient
from topicbus_leader.telegram.poller import Poller
from topicbus_leader.telegram.rate_limit import Interruption, RateLimiter
from topicbus_leader.telegram.results import (
    CallFailure,
    CallOk,
    CallResult,
    CallUnknown,
    ErrorKind,
    is_refused,
)
from topicbus_leader.telegram.send_budget import Priority
from topicbus_leader.telegram.topic_checks import TopicChecks
from topicbus_leader.topics import chat_changes
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx

log = logging.getLogger(__name__)

_ICON_COLOURS = (7322096, 16766590, 13338331, 9367192, 16749490, 16478047)
_IN_FLIGHT_S = 1.0  # How long Telegram may still be working on a call whose reply was lost.
_RECHECK_S = 10.0

_SWITCHED_ON = "Topics are on, so each workspace now answers in its own topic."
_SWITCHED_OFF = (
    "Topics are off, so all workspaces answer here. Reply to one's message, or pick one with /use."
)


class TopicApi:
    """Makes rate-limited calls about topics. It keeps no state of its own: that is in the bindings."""

    def __init__(self, db: Database, client: BotClient, limiter: RateLimiter, poller: Poller) -> None:
        self._db = db
        self._client = client
        self._limiter = limiter
        self._poller = poller
        self.checks = TopicChecks(db, client, limiter, poller)

    async def wait_to_send(
        self,
        chat_id: int,
        priority: Priority,
        *,
        since: float | None = None,
        unless: Interruption | None = None,
    ) -> bool:
        return await self._limiter.wait_to_send(chat_id, priority, since=since, unless=unless)

    async def call(
        self, method: str, place: Place, priority: Priority, *, waited: bool = False, **fields: object
    ) -> CallResult:
        """Makes one call. Pass `waited` if `wait_to_send` was called already, as before a last check."""
        if not waited:
            await self._limiter.wait_to_send(place.chat_id, priority)
        result = await self._client.call(method, params.address(place) | fields)
        await self._limiter.record_flood_wait(place.chat_id, priority, result)
        return result

    def waiting_priority(self, workspace_id: str | None) -> Priority | None:
        """Finds the priority of what the workspace has to send, for a call that this may be waiting for."""
        chosen = next_row.choose(self._db.read, workspace_id, 0) if workspace_id else None
        return chosen.priority if chosen else None

    async def ensure_topic(self, workspace_id: str, priority: Priority) -> Place | CallFailure | None:
        """Finds where the workspace's messages go, and makes its topic if need be. None means: ask again.

        Only the workspace's outbox lane calls this, so two creations never overlap.
        """
        binding = bindings.get(self._db.read, workspace_id)
        if binding is None or binding.chat_id is None or fences.blocks_sending(self._db.read, workspace_id):
            await asyncio.sleep(0.1)
            return None
        if not bot_state.has_topics(self._db.read):
            return Place(binding.chat_id, None)
        return binding.place or await self._create_topic(binding, binding.chat_id, priority)

    async def watch_has_topics(self, chat_id: int) -> None:
        """Polls, since no update says that topics were switched on or off."""
        while True:
            await asyncio.sleep(_RECHECK_S)
            await self.check_has_topics(chat_id)

    async def check_has_topics(self, chat_id: int) -> bool | None:
        """Asks whether the chat has topics, and records a change. Returns None if Telegram does not say."""
        if is_group(chat_id):
            result, field = await self._client.call("getChat", {"chat_id": chat_id}), "is_forum"
        else:
            result, field = await self._client.call("getMe"), "has_topics_enabled"
        if not isinstance(result, CallOk) or not isinstance(result.result, dict):
            return None
        has_topics = bool(result.result.get(field))
        if has_topics != bot_state.has_topics(self._db.read):
            await self._db.write("topics.switch", lambda tx: _record_switch(tx, chat_id, has_topics))
        return has_topics

    async def _create_topic(self, binding: Binding, chat_id: int, priority: Priority) -> CallFailure | None:
        workspace_id = binding.workspace_id
        if binding.creating:
            # If the last try worked, Telegram has sent an update about it, and routing that binds the topic.
            await asyncio.sleep(_IN_FLIGHT_S)
            await self._poller.drain()
        await self._limiter.wait_to_send(chat_id, priority)
        title = await self._db.write("topic.begin", lambda tx: _begin_creating(tx, workspace_id))
        if title is None:
            return None
        colour = _ICON_COLOURS[binding.slot % len(_ICON_COLOURS)]
        result = await self.call(
            "createForumTopic", Place(chat_id, None), priority, waited=True, name=title, icon_color=colour
        )
        match result:
            case CallOk({"message_thread_id": int(thread_id)}):
                place = Place(chat_id, thread_id)
                await self._db.write(
                    "topic.end", lambda tx: topic_events.record_created(tx, workspace_id, place)
                )
                log.info("Made topic %d for %s", thread_id, title)
                return None
            case CallOk():
                return CallUnknown("the reply named no topic")
            case CallUnknown():
                return result
            case failure:
                await self._db.write("topic.end", lambda tx: bindings.topic_not_created(tx, workspace_id))
                if is_refused(failure, ErrorKind.NO_TOPICS) and await self.check_has_topics(chat_id) is False:
                    return None
                return failure


def _begin_creating(tx: Tx, workspace_id: str) -> str | None:
    """Records the intent, and returns the title. Returns None if the workspace has got a topic meanwhile."""
    binding = bindings.get(tx.db, workspace_id)
    if binding is None or binding.thread_id is not None:
        return None
    bindings.begin_creating_topic(tx, workspace_id)
    return binding.title


def _record_switch(tx: Tx, chat_id: int, has_topics: bool) -> None:
    if chat_changes.switch_topics(tx, has_topics):
        log.info("Topics are %s", "on" if has_topics else "off")
        outbox.post_to_place(tx, Place(chat_id, None), _SWITCHED_ON if has_topics else _SWITCHED_OFF)
