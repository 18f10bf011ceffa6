"""Long polling. A batch is on disk before the next poll tells Telegram that it arrived."""

import asyncio
import functools
import logging
import time
from collections.abc import Callable
from typing import Any

import msgspec

from topicbus_leader.model.problems import Problems
from topicbus_leader.store import bot_state
from topicbus_leader.telegram import updates
from topicbus_leader.telegram.client import BotClient
from topicbus_leader.telegram.results import (
    CallFailure,
    CallOk,
    CallRefused,
    CallResult,
    CallUnknown,
    ErrorKind,
    explain,
)
from topicbus_leader.telegram.updates import Toast
from topicbus_shared.base.errors import ConfigError
from topicbus_shared.base.waiting import Backoff, race
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx

log = logging.getLogger(__name__)

_PROBLEM = "polling"
_BATCH = 100
_TRIP_S = 0.3  # By then a poll has reached Telegram.
_BRIEF_S = 1  # The shortest long poll.

RouteUpdates = Callable[[Tx, list[dict[str, Any]]], list[Toast]]


class _Numbered(msgspec.Struct):
    update_id: int


class Poller:
    def __init__(self, db: Database, client: BotClient, settings: Settings, problems: Problems) -> None:
        self._db = db
        self._client = client
        self._settings = settings
        self._problems = problems
        self._outage = Backoff(0.25, 5)
        self._standoff = Backoff(1, 30)
        self._hurry = False  # Whether the next poll should return at once, even with nothing.
        self._last_offset: int | None = None
        self.heard_until = 0.0  # Every update that Telegram had by this time is stored.
        self._drain_wanted = asyncio.Event()
        self._drained: list[asyncio.Event] = []

    async def identify(self) -> tuple[str, bool]:
        """The bot's username and whether its private chats have topics, once the token is accepted."""
        while True:
            match await self._client.call("getMe"):
                case CallOk({"username": str(username)} as bot):
                    self._problems.clear(_PROBLEM)
                    return username, bool(bot.get("has_topics_enabled"))
                case CallOk():
                    await self._back_off(CallUnknown("getMe named no bot"))
                case CallRefused(ErrorKind.BAD_TOKEN) as refused:
                    raise ConfigError(explain(refused))
                case failure:
                    await self._back_off(failure)

    async def drain(self) -> None:
        """Returns once every update that Telegram held at this moment is stored."""
        self._drained.append(done := asyncio.Event())
        self._drain_wanted.set()
        await done.wait()

    async def run(
        self, route: RouteUpdates, show: Callable[[Toast], None], expects_more: Callable[[], bool]
    ) -> None:
        """While it `expects_more` its polls are brief, since only one that ends shows that nothing came."""
        await asyncio.sleep(bot_state.flood_wait_s(self._db.read, bot_state.POLLING))
        offset = bot_state.offset(self._db.read)
        # A poll that repeats the offset of the one before gets a single update, however many wait.
        # That can happen when the one before went unanswered, or was another leader's.
        may_repeat, asks_again = True, False
        while True:
            waiters, asked_at = list(self._drained), time.time()
            timeout_s = _BRIEF_S if expects_more() else self._settings.poll_timeout
            timeout_s = 0 if self._hurry or waiters else timeout_s
            outcome = await self._poll(None if asks_again else offset, timeout_s)
            if not isinstance(outcome, CallOk):
                may_repeat = True
                if outcome is not None:
                    await self._back_off(outcome)
                continue
            self._recover()
            batch = outcome.result
            may_be_cut, may_repeat = may_repeat and len(batch) == 1, False
            # Routing needs what arrived together in one batch. Just once, or faults could starve it.
            asks_again = may_be_cut and not asks_again
            if asks_again:
                continue
            if batch or offset is not None:
                # The last id, never the highest: ids restart lower after an idle week. And once an
                # offset has done its work it is dropped, or it could swallow such lower ids.
                offset = batch[-1]["update_id"] + 1 if batch else None
                store = functools.partial(_store, batch=batch, offset=offset, route=route)
                for toast in await self._db.write("updates.store", store):
                    show(toast)
            if len(batch) < _BATCH and not may_be_cut:
                self.heard_until = asked_at if batch else min(asked_at + timeout_s, time.time())
                for waiter in waiters:
                    self._drained.remove(waiter)
                    waiter.set()

    async def _poll(self, offset: int | None, timeout_s: int) -> CallResult | None:
        """One getUpdates, or None if a wish to drain cut it short."""
        self._drain_wanted.clear()
        outcome: CallResult | None = None
        if offset is None and self._last_offset is None:
            offset = 1  # It confirms nothing either, and Telegram holds back a poll that repeats an offset.
        self._last_offset = offset

        async def call() -> None:
            nonlocal outcome
            params = {
                "offset": offset,
                "limit": _BATCH,
                "timeout": timeout_s,
                "allowed_updates": updates.WANTED,
            }
            # Telegram may raise a shorter timeout to 3 s.
            outcome = await self._client.call("getUpdates", params, long_poll_s=max(timeout_s, 3))

        async def cut_short() -> None:
            # Not while it may be on its way: arriving after the next poll, it would end that with a 409.
            await asyncio.sleep(_TRIP_S)
            await self._drain_wanted.wait()

        await (race(call(), cut_short()) if timeout_s else call())
        if isinstance(outcome, CallOk):
            try:
                msgspec.convert(outcome.result, list[_Numbered])
            except msgspec.ValidationError as error:
                return CallUnknown(f"not a list of updates: {error}")
        return outcome

    def _recover(self) -> None:
        self._hurry = False
        self._outage.reset()
        self._standoff.reset()
        self._problems.clear(_PROBLEM)

    async def _back_off(self, failure: CallFailure) -> None:
        self._problems.report(_PROBLEM, f"Cannot fetch updates. {explain(failure)}")
        # A short poll shows at once that the fault is over. But a rival poller would let it pass too.
        self._hurry = not (isinstance(failure, CallRefused) and failure.why is ErrorKind.FOREIGN_POLLER)
        if not isinstance(failure, CallRefused):
            await asyncio.sleep(self._outage.next())
        elif failure.why is ErrorKind.FLOOD:
            wait_s = failure.retry_after_s
            await self._db.write(
                "flood.wait", lambda tx: bot_state.save_flood_wait(tx, bot_state.POLLING, wait_s)
            )
            await asyncio.sleep(wait_s)
        else:
            await asyncio.sleep(self._standoff.next())


def _store(tx: Tx, batch: list[dict[str, Any]], offset: int | None, route: RouteUpdates) -> list[Toast]:
    bot_state.set_offset(tx, offset)
    return route(tx, batch)
