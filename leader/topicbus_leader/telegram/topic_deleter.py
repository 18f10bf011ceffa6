"""Carries each fence through the ledger, making the calls that it allows. It adopts an earlier leader's."""

import asyncio
import functools
import logging

from topicbus_leader.store import fences
from topicbus_leader.store.fences import Fence, FencePhase
from topicbus_leader.telegram.poller import Poller
from topicbus_leader.telegram.results import CallOk, CallRefused, CallResult, CallUnknown, ErrorKind, explain
from topicbus_leader.telegram.topic_api import TopicApi
from topicbus_leader.topics import fence_ledger
from topicbus_shared.config.home import Home
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx

log = logging.getLogger(__name__)

_FIRST_PROBE_S = 1.0
_PROBE_S = 21.0  # So that the fourth probe is just over a minute after the first.
_LOOK_S = 0.1


class TopicDeleter:
    def __init__(self, db: Database, home: Home, topics: TopicApi, poller: Poller) -> None:
        self._db = db
        self._home = home
        self._topics = topics
        self._poller = poller
        self._carried: set[int] = set()
        self._one_call = asyncio.Lock()

    async def run(self) -> None:
        more = self._db.signal(fences.SIGNAL)
        async with asyncio.TaskGroup() as group:
            while True:
                more.clear()
                for fence in fences.active(self._db.read):
                    if fence.id not in self._carried:
                        self._carried.add(fence.id)
                        group.create_task(self._carry(fence))
                await more.wait()

    async def _carry(self, fence: Fence) -> None:
        if fence.phase == FencePhase.FENCED:
            await self._delete(fence)
        await self._probe_while_unknown(fence)
        if self._phase(fence) == FencePhase.COMMIT_READY:
            # A prompt sent just before the deletion must still find its workspace.
            await self._poller.drain()
            await self._db.write("fence.commit", lambda tx: fence_ledger.commit(tx, self._home, fence.id))
        ended = fences.get(self._db.read, fence.id)
        log.info(
            "The fence over %s ended as %s%s", fence.title, ended.phase, ended.detail and f": {ended.detail}"
        )
        self._carried.remove(fence.id)

    async def _delete(self, fence: Fence) -> None:
        if fence.deletes and fence.chat_id is not None:
            # One at a time, or a large cleanup would stand ahead of every answer in the chat's budget.
            async with self._one_call:
                await self._topics.take_turn(fence.chat_id)
        await self._poller.drain()
        permit = await self._db.write("fence.issue", lambda tx: fence_ledger.issue(tx, self._home, fence.id))
        if permit is not None:
            outcome = await self._topics.call("deleteForumTopic", permit, paced=False)
            await self._db.write(
                "fence.record", functools.partial(_record, fence_id=fence.id, outcome=outcome)
            )

    async def _probe_while_unknown(self, fence: Fence) -> None:
        """The permit is spent, so the topic can only be asked about. The operator may settle it meanwhile."""
        loop = asyncio.get_running_loop()
        due = loop.time() + _FIRST_PROBE_S
        while self._phase(fence) == FencePhase.ISSUED and fence.place is not None:
            if loop.time() >= due:
                outcome = await self._topics.call("editForumTopic", fence.place, name=fence.title)
                await self._db.write(
                    "fence.probe", functools.partial(_probed, fence_id=fence.id, outcome=outcome)
                )
                due = loop.time() + _PROBE_S
            else:
                await asyncio.sleep(_LOOK_S)

    def _phase(self, fence: Fence) -> str:
        return fences.get(self._db.read, fence.id).phase


def _record(tx: Tx, fence_id: int, outcome: CallResult) -> None:
    match outcome:
        case CallOk() | CallRefused(ErrorKind.TOPIC_GONE):
            fence_ledger.saw_gone(tx, fence_id)
        case CallUnknown():
            pass  # A probe comes next.
        case CallRefused():
            fence_ledger.reject(tx, fence_id, f'Telegram says "{outcome.cause}"')
        case _:
            fence_ledger.reject(tx, fence_id, f"Telegram could not be reached ({outcome.cause})")


def _probed(tx: Tx, fence_id: int, outcome: CallResult) -> None:
    match outcome:
        case CallRefused(ErrorKind.TOPIC_GONE):
            fence_ledger.saw_gone(tx, fence_id)
        case CallOk() | CallRefused(ErrorKind.UNCHANGED):
            fence_ledger.saw_alive(tx, fence_id)
        case _:
            fence_ledger.saw_nothing(tx, fence_id, explain(outcome))
