"""Drives each fence through the fence ledger, and makes the calls that the ledger permits."""

import asyncio
import logging
import time
from typing import assert_never

from topicbus_leader.model.address import Place
from topicbus_leader.store import fences, signals
from topicbus_leader.store.fences import Fence, FencePhase
from topicbus_leader.store.waiting import wait_until
from topicbus_leader.telegram.poller import Poller
from topicbus_leader.telegram.results import (
    CallNotSent,
    CallOk,
    CallRefused,
    CallResult,
    CallUnknown,
    ErrorKind,
    explain,
)
from topicbus_leader.telegram.send_budget import Priority
from topicbus_leader.telegram.topic_api import TopicApi
from topicbus_leader.telegram.topic_checks import sightings_in
from topicbus_leader.topics import fence_ledger
from topicbus_leader.topics.lost_topics import TopicCheck
from topicbus_shared.config.home import Home
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx

log = logging.getLogger(__name__)

_FIRST_PROBE_S = 1.0
_PROBE_S = 21.0  # So that the fourth probe comes just after Telegram's cache of the first has expired.


class TopicDeleter:
    """Owns one task for each active fence, including those that an earlier leader left unfinished."""

    def __init__(self, db: Database, home: Home, topics: TopicApi, poller: Poller) -> None:
        self._db = db
        self._home = home
        self._topics = topics
        self._poller = poller
        self._driven: set[int] = set()
        self._one_at_a_time = asyncio.Lock()

    async def run(self) -> None:
        added = self._db.signal(signals.NEW_FENCE)
        async with asyncio.TaskGroup() as group:
            while True:
                added.clear()
                for fence in fences.active(self._db.read):
                    if fence.id not in self._driven:
                        self._driven.add(fence.id)
                        group.create_task(self._drive(fence))
                await added.wait()

    async def _drive(self, fence: Fence) -> None:
        if fence.phase is FencePhase.FENCED:
            await self._delete(fence)
        await self._probe_while_issued(fence)
        if self._phase(fence) is FencePhase.COMMIT_READY:
            await (
                self._poller.drain()
            )  # A prompt sent just before the deletion must still find its workspace.
            await self._db.write("fence.commit", lambda tx: fence_ledger.commit(tx, self._home, fence.id))
        ended = fences.get(self._db.read, fence.id)
        log.info(
            "The fence over %s ended as %s%s", fence.title, ended.phase, ended.detail and f": {ended.detail}"
        )
        self._driven.remove(fence.id)

    async def _delete(self, fence: Fence) -> None:
        if fence.deletes_topic and fence.chat_id is not None:
            # A large cleanup must not queue up ahead of every answer in the chat's budget.
            async with self._one_at_a_time:
                await self._topics.wait_to_send(fence.chat_id, Priority.EDIT)
        await self._poller.drain()
        permit = await self._db.write("fence.issue", lambda tx: fence_ledger.issue(tx, self._home, fence.id))
        if permit is not None:
            result = await self._topics.call("deleteForumTopic", permit, Priority.EDIT, waited=True)
            await self._db.write("fence.record", lambda tx: _record_deletion(tx, fence.id, result))

    async def _probe_while_issued(self, fence: Fence) -> None:
        """Asks whether the topic exists, until a probe or the operator settles it. The permit is used up."""
        delay_s, idle_priority = _FIRST_PROBE_S, Priority.EDIT  # A cleanup waits for the first answer.
        while fence.place is not None and not await wait_until(
            self._db, signals.BINDINGS, lambda: self._phase(fence) is not FencePhase.ISSUED, delay_s
        ):
            await self._probe(fence, fence.place, idle_priority)
            delay_s, idle_priority = _PROBE_S, Priority.PROBE

    async def _probe(self, fence: Fence, place: Place, idle_priority: Priority) -> None:
        priority = await self._wait_to_probe(fence, place.chat_id, idle_priority)
        if self._phase(fence) is not FencePhase.ISSUED:
            return
        checks = self._topics.checks
        check = TopicCheck.NAME if checks.can_ask(TopicCheck.NAME, place) else TopicCheck.MESSAGE
        result = await checks.ask(check, place, priority)
        await self._db.write("fence.probe", lambda tx: _record_probe(tx, fence.id, check, result))

    async def _wait_to_probe(self, fence: Fence, chat_id: int, idle_priority: Priority) -> Priority:
        """Waits for the budget at the priority of any message that the fence holds up, and returns that."""
        since = time.monotonic()
        with self._db.watching(signals.lane(fence.workspace_id or "")) as new_row:
            while True:
                new_row.clear()
                priority = self._topics.waiting_priority(fence.workspace_id) or idle_priority
                if await self._topics.wait_to_send(chat_id, priority, since=since, unless=new_row.wait):
                    return priority

    def _phase(self, fence: Fence) -> FencePhase:
        return fences.get(self._db.read, fence.id).phase


def _record_deletion(tx: Tx, fence_id: int, result: CallResult) -> None:
    match result:
        case CallOk() | CallRefused(ErrorKind.TOPIC_GONE):
            fence_ledger.confirm_gone(tx, fence_id)
        case CallUnknown() | CallRefused(ErrorKind.THREAD_NOT_FOUND):
            pass  # The fence stays issued, and is probed next.
        case CallRefused():
            fence_ledger.reject(tx, fence_id, f'Telegram says "{result.cause}"')
        case CallNotSent():
            fence_ledger.reject(tx, fence_id, f"Telegram could not be reached ({result.cause})")
        case _:
            assert_never(result)


def _record_probe(tx: Tx, fence_id: int, check: TopicCheck, result: CallResult) -> None:
    """One check is enough here, since the call to delete the topic is the other evidence."""
    is_found = sightings_in(check, result).get(check)
    if is_found:
        fence_ledger.record_still_there(tx, fence_id)
    elif is_found is False:
        fence_ledger.confirm_gone(tx, fence_id)
    elif isinstance(result, CallOk):
        fence_ledger.record_failed_probe(tx, fence_id, "Telegram did not say whether the topic is there")
    elif isinstance(result, CallNotSent):
        fence_ledger.record_failed_probe(tx, fence_id, f"the topic could not be checked ({result.cause})")
    else:
        fence_ledger.record_failed_probe(tx, fence_id, explain(result))
