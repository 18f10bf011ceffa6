"""Calls about topics: making a workspace's topic once, whoever dies midway, and whether the chat has any."""

import asyncio
import logging

from topicbus_leader.model.address import Place
from topicbus_leader.store import bindings, bot_state, fences, outbox
from topicbus_leader.store.bindings import Binding
from topicbus_leader.telegram import topic_events
from topicbus_leader.telegram.client import BotClient
from topicbus_leader.telegram.poller import Poller
from topicbus_leader.telegram.rate_limit import RateLimiter
from topicbus_leader.telegram.results import (
    CallFailure,
    CallOk,
    CallRefused,
    CallResult,
    CallUnknown,
    ErrorKind,
)
from topicbus_leader.workspaces import admission
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx

log = logging.getLogger(__name__)

_COLOURS = (7322096, 16766590, 13338331, 9367192, 16749490, 16478047)
_SETTLE_S = 1.0  # For a call that Telegram is still working on.
_MODE_S = 10.0

_SWITCHED_ON = "Topics are on, so each workspace now answers in its own topic."
_SWITCHED_OFF = (
    "Topics are off, so all workspaces answer here. Reply to one's message, or pick one with /use."
)


class TopicApi:
    def __init__(self, db: Database, client: BotClient, pacer: RateLimiter, poller: Poller) -> None:
        self._db = db
        self._client = client
        self._pacer = pacer
        self._poller = poller

    async def take_turn(self, chat_id: int) -> None:
        await self._pacer.take_turn(chat_id)

    async def call(self, method: str, place: Place, *, paced: bool = True, **params: object) -> CallResult:
        if paced:
            await self._pacer.take_turn(place.chat_id)
        where = {"chat_id": place.chat_id, "message_thread_id": place.thread_id}
        outcome = await self._client.call(method, where | params)
        await self._pacer.obey(place.chat_id, outcome)
        return outcome

    async def ensure(self, workspace_id: str) -> Place | CallFailure | None:
        """Where the workspace's messages go, making its topic if need be. None means: look again.

        Only its outbox lane calls this, so two creations never overlap.
        """
        binding = bindings.get(self._db.read, workspace_id)
        if binding is None or binding.chat_id is None or fences.holds_up(self._db.read, workspace_id):
            await asyncio.sleep(0.1)
            return None
        if not bot_state.has_topics(self._db.read):
            return Place(binding.chat_id, None)
        return binding.place or await self._create(binding, binding.chat_id)

    async def watch_mode(self, chat_id: int) -> None:
        while True:
            await asyncio.sleep(_MODE_S)
            await self.check_mode(chat_id)

    async def check_mode(self, chat_id: int) -> bool | None:
        """Whether the chat has topics now, or None if Telegram does not say."""
        if chat_id > 0:
            outcome, field = await self._client.call("getMe"), "has_topics_enabled"
        else:
            outcome, field = await self._client.call("getChat", {"chat_id": chat_id}), "is_forum"
        if not isinstance(outcome, CallOk) or not isinstance(outcome.result, dict):
            return None
        has_topics = bool(outcome.result.get(field))
        if has_topics != bot_state.has_topics(self._db.read):
            await self._db.write("topics.switch", lambda tx: _switch(tx, chat_id, has_topics))
        return has_topics

    async def _create(self, binding: Binding, chat_id: int) -> CallFailure | None:
        workspace_id = binding.workspace_id
        if binding.creating:
            # If the last try worked, Telegram has told the bot so, and routing that update claims the topic.
            await asyncio.sleep(_SETTLE_S)
            await self._poller.drain()
        await self._pacer.take_turn(chat_id)
        title = await self._db.write("topic.begin", lambda tx: _begin(tx, workspace_id))
        if title is None:
            return None
        colour = _COLOURS[binding.slot % len(_COLOURS)]
        chat = Place(chat_id, None)
        outcome = await self.call("createForumTopic", chat, paced=False, name=title, icon_color=colour)
        match outcome:
            case CallOk({"message_thread_id": int(thread_id)}):
                made = Place(chat_id, thread_id)
                await self._db.write("topic.end", lambda tx: topic_events.made_for(tx, workspace_id, made))
                log.info("Made topic %d for %s", thread_id, title)
                return None
            case CallOk():
                return CallUnknown("the reply named no topic")
            case CallUnknown():
                return outcome
        await self._db.write("topic.end", lambda tx: bindings.update(tx, workspace_id, creating=False))
        if (
            isinstance(outcome, CallRefused)
            and outcome.why is ErrorKind.NO_TOPICS
            and await self.check_mode(chat_id) is False
        ):
            return None
        return outcome


def _begin(tx: Tx, workspace_id: str) -> str | None:
    """Records the intent and returns the title, unless the workspace has found a topic in the meantime."""
    binding = bindings.get(tx.db, workspace_id)
    if binding is None or binding.thread_id is not None:
        return None
    bindings.update(tx, workspace_id, creating=True, retried=binding.creating or binding.retried)
    return binding.title


def _switch(tx: Tx, chat_id: int, has_topics: bool) -> None:
    if admission.switch_topics(tx, has_topics):
        log.info("Topics are %s", "on" if has_topics else "off")

        outbox.tell(tx, Place(chat_id, None), _SWITCHED_ON if has_topics else _SWITCHED_OFF)
