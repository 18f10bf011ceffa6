"""Long polling. A batch of updates is on disk before the next poll tells Telegram that it arrived.

The batch is routed in the transaction that stores the new offset, so each update takes effect exactly once.
"""

import asyncio
import contextlib
import functools
import time
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from topicbus_leader.model.problems import Job, Problems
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
    is_refused,
)
from topicbus_leader.telegram.updates import Toast
from topicbus_shared.base.errors import ConfigError
from topicbus_shared.base.waiting import Backoff
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx

_POLLING = Job("polling")
_BATCH = 100
_TRIP_S = 0.3  # A poll has reached Telegram after this long.
_SHORTEST_POLL_S = 1

RouteUpdates = Callable[[Tx, list[dict[str, Any]]], list[Toast]]
CheckBatch = Callable[[list[dict[str, Any]]], Awaitable[CallFailure | None]]


class _Numbered(msgspec.Struct):
    update_id: int


class Poller:
    """Owns the getUpdates loop and its offset, and the list of tasks that wait for it to drain."""

    def __init__(self, db: Database, client: BotClient, settings: Settings, problems: Problems) -> None:
        self._db = db
        self._client = client
        self._settings = settings
        self._problems = problems
        self._outage_backoff = Backoff(0.25, 5)
        self._refusal_backoff = Backoff(1, 30)
        self._skip_long_poll = False  # The next poll should return at once, even with nothing.
        self._last_offset: int | None = None
        self.stored_until = 0.0  # Every update that Telegram had at this time is stored.
        # The long poll that `drain` can cut short, and the loop time by which Telegram has it.
        self._long_poll: tuple[asyncio.Timeout, float] | None = None
        self._drain_waiters: list[asyncio.Event] = []

    async def identify(self) -> tuple[str, bool]:
        """Calls getMe until it works. Returns the username, and whether private chats have topics."""
        while True:
            match await self._client.call("getMe"):
                case CallOk({"username": str(username)} as bot):
                    self._problems.clear(_POLLING)
                    return username, bool(bot.get("has_topics_enabled"))
                case CallOk():
                    await self._back_off(CallUnknown("getMe named no bot"))
                case CallRefused(ErrorKind.BAD_TOKEN) as refused:
                    raise ConfigError(explain(refused))
                case failure:
                    await self._back_off(failure)

    async def drain(self) -> None:
        """Waits until every update that Telegram holds at this moment is stored."""
        self._drain_waiters.append(drained := asyncio.Event())
        if self._long_poll:
            (deadline, arrives_at), self._long_poll = self._long_poll, None
            deadline.reschedule(arrives_at)
        await drained.wait()

    async def run(
        self,
        route: RouteUpdates,
        show: Callable[[Toast], None],
        expects_more: Callable[[], bool],
        check: CheckBatch,
    ) -> None:
        """Polls for ever, and passes each batch to `route`.

        While a prompt `expects_more` parts, polls are short: only a finished one proves that none followed.
        If `check` returns a failure, the batch stays at Telegram and is fetched again.
        """
        await asyncio.sleep(bot_state.flood_wait_s(self._db.read, bot_state.POLLING))
        offset = bot_state.offset(self._db.read)
        # Telegram gives only one update to a poll that repeats the offset of the poll before it.
        # That can happen when the poll before went unanswered, or was another leader's.
        may_repeat_offset, is_refetch = True, False
        while True:
            waiters, asked_at = list(self._drain_waiters), time.time()
            timeout_s = _SHORTEST_POLL_S if expects_more() else self._settings.poll_timeout
            timeout_s = 0 if self._skip_long_poll or waiters else timeout_s
            result = await self._poll(None if is_refetch else offset, timeout_s)
            if isinstance(result, CallOk):
                result = await check(result.result) or result
            if not isinstance(result, CallOk):
                may_repeat_offset = True
                if result is not None:
                    await self._back_off(result)
                continue
            self._reset_backoff()
            batch = result.result
            may_be_cut, may_repeat_offset = may_repeat_offset and len(batch) == 1, False
            # Routing needs updates that arrived together in one batch, so a cut one is fetched again.
            # Only once, or constant faults could keep anything from being stored.
            is_refetch = may_be_cut and not is_refetch
            if is_refetch:
                continue
            if batch or offset is not None:
                # The last id and not the highest, since ids restart lower after an idle week. For the
                # same reason an offset is dropped once it has confirmed its batch.
                offset = batch[-1]["update_id"] + 1 if batch else None
                store = functools.partial(_store, batch=batch, offset=offset, route=route)
                for toast in await self._db.write("updates.store", store):
                    show(toast)
            if len(batch) < _BATCH and not may_be_cut:
                self.stored_until = asked_at if batch else min(asked_at + timeout_s, time.time())
                for waiter in waiters:
                    self._drain_waiters.remove(waiter)
                    waiter.set()

    async def _poll(self, offset: int | None, timeout_s: int) -> CallResult | None:
        """Calls getUpdates once. Returns None if a call to `drain` cut the poll short."""
        result: CallResult | None = None
        if offset is None and self._last_offset is None:
            offset = 1  # Telegram delays a poll that repeats an offset. Like none, 1 confirms nothing.
        self._last_offset = offset

        params = {"offset": offset, "limit": _BATCH, "timeout": timeout_s, "allowed_updates": updates.WANTED}
        # The call runs in this task: ending a task for it would delay each update by some turns of the loop.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as deadline:
                # A poll that is still on its way could arrive after the next one, and end that with a 409.
                arrives_at = asyncio.get_running_loop().time() + _TRIP_S
                self._long_poll = (deadline, arrives_at) if timeout_s else None
                try:
                    # Telegram may raise a shorter timeout to 3 s.
                    result = await self._client.call("getUpdates", params, long_poll_s=max(timeout_s, 3))
                finally:
                    self._long_poll = None
        if isinstance(result, CallOk):
            try:
                msgspec.convert(result.result, list[_Numbered])
            except msgspec.ValidationError as error:
                return CallUnknown(f"not a list of updates: {error}")
        return result

    def _reset_backoff(self) -> None:
        self._skip_long_poll = False
        self._outage_backoff.reset()
        self._refusal_backoff.reset()
        self._problems.clear(_POLLING)

    async def _back_off(self, failure: CallFailure) -> None:
        self._problems.report(_POLLING, f"Cannot fetch updates. {explain(failure)}")
        # A short poll shows at once that a fault is over. But it could succeed between another program's
        # polls, and hide that conflict.
        self._skip_long_poll = not is_refused(failure, ErrorKind.FOREIGN_POLLER)
        if not isinstance(failure, CallRefused):
            await asyncio.sleep(self._outage_backoff.next())
        elif failure.kind is ErrorKind.FLOOD:
            wait_s = failure.retry_after_s
            await self._db.write(
                "flood.wait", lambda tx: bot_state.save_flood_wait(tx, bot_state.POLLING, wait_s)
            )
            await asyncio.sleep(wait_s)
        else:
            await asyncio.sleep(self._refusal_backoff.next())


def _store(tx: Tx, batch: list[dict[str, Any]], offset: int | None, route: RouteUpdates) -> list[Toast]:
    bot_state.set_offset(tx, offset)
    return route(tx, batch)
