"""Making a workspace's topic, once, whoever dies midway."""

import asyncio
import logging

from topicbus_leader.telegram.client import BotClient
from topicbus_leader.telegram.outcomes import Done, Failure, Refused, Unknown, Why
from topicbus_leader.telegram.pacing import Pacer
from topicbus_leader.telegram.places import Place
from topicbus_leader.telegram.poller import Poller
from topicbus_leader.workspaces import bindings
from topicbus_shared.database import Database

log = logging.getLogger(__name__)

_COLOURS = (7322096, 16766590, 13338331, 9367192, 16749490, 16478047)
_SETTLE_S = 1.0  # For a call that Telegram is still working on.


class Topics:
    def __init__(self, db: Database, client: BotClient, pacer: Pacer, poller: Poller) -> None:
        self._db = db
        self._client = client
        self._pacer = pacer
        self._poller = poller

    async def ensure(self, workspace_id: str) -> Place | Failure:
        """The workspace's topic, made now if it has none. Only its outbox lane calls this."""
        binding = bindings.require(self._db.read, workspace_id)
        if binding.creating:
            # If the last try worked, Telegram has told the bot so, and routing that update claims the topic.
            await asyncio.sleep(_SETTLE_S)
            await self._poller.drain()
            binding = bindings.require(self._db.read, workspace_id)
        assert binding.chat_id is not None, "nothing is sent while no owner is set"
        if binding.thread_id is not None:
            return Place(binding.chat_id, binding.thread_id)

        await self._pacer.take_turn(binding.chat_id)
        await self._db.write("topic.begin", lambda tx: bindings.set_creating(tx, workspace_id, True))
        colour = _COLOURS[binding.slot % len(_COLOURS)]
        outcome = await self._client.call(
            "createForumTopic", chat_id=binding.chat_id, name=binding.title, icon_color=colour
        )
        match outcome:
            case Done({"message_thread_id": int(thread_id)}):
                await self._db.write("topic.end", lambda tx: bindings.set_topic(tx, workspace_id, thread_id))
                log.info("Made topic %d for %s", thread_id, binding.title)
                return Place(binding.chat_id, thread_id)
            case Done():
                return Unknown("the reply named no topic")
            case Unknown():
                return outcome
            case Refused(Why.FLOOD):
                await self._pacer.obey(binding.chat_id, outcome.retry_after_s)
        await self._db.write("topic.end", lambda tx: bindings.set_creating(tx, workspace_id, False))
        return outcome
