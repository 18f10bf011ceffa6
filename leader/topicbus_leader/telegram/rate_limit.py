"""Makes calls wait for their chat's send budget, and obeys Telegram's 429s. See `send_budget.py`."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any

from topicbus_leader.store import bot_state
from topicbus_leader.telegram.results import CallRefused, CallResult, ErrorKind
from topicbus_leader.telegram.send_budget import Priority, SendBudget, WaitingCall, chat_budget
from topicbus_shared.base.waiting import race
from topicbus_shared.db.database import Database

Interruption = Callable[[], Coroutine[Any, Any, object]]

_RECHECK_S = 0.25  # A call may go sooner once it is overdue.
_PREVIEWS = (Priority.NEW_PREVIEW, Priority.PREVIEW)
# These can be told to wait for minutes. If that limit binds answers too, they get a 429 of their own.
_HELD_BACK_ALONE = {Priority.PROBE: (Priority.PROBE,), **dict.fromkeys(_PREVIEWS, _PREVIEWS)}


class _Line:
    """The calls that wait for one budget."""

    def __init__(self, budget: SendBudget) -> None:
        self.budget = budget
        self._waiting: dict[WaitingCall, asyncio.Event] = {}
        self._timer: asyncio.TimerHandle | None = None

    async def wait(self, call: WaitingCall, unless: Interruption | None) -> bool:
        allowed = self._waiting[call] = asyncio.Event()
        self._serve()
        try:
            if not allowed.is_set():
                await (allowed.wait() if unless is None else race(allowed.wait(), unless()))
        finally:
            self._waiting.pop(call, None)
        return allowed.is_set()

    def _serve(self) -> None:
        now = time.monotonic()
        while call := self.budget.take(self._waiting, now):
            self._waiting.pop(call).set()
        if self._timer is not None:
            self._timer.cancel()
        if self._waiting:
            wait_s = min(self.budget.opens_at(call, now) for call in self._waiting) - now
            self._timer = asyncio.get_running_loop().call_later(min(wait_s, _RECHECK_S), self._serve)


class RateLimiter:
    """Owns each chat's two lines: one for messages and edits, and one for reactions and deletions."""

    def __init__(self, db: Database, send_rate: float | None) -> None:
        self.is_paced = send_rate != 0
        self._db = db
        self._send_rate = send_rate
        self._lines: dict[tuple[int, bool], _Line] = {}

    async def wait_to_send(
        self,
        chat_id: int,
        priority: Priority,
        *,
        since: float | None = None,
        unless: Interruption | None = None,
        is_message: bool = True,
    ) -> bool:
        """Returns True when the call may be made, or False if `unless` ends first.

        A caller that then asks again passes the same `since`, a monotonic time, and so keeps its place.
        """
        call = WaitingCall(priority, time.monotonic() if since is None else since)
        return await self._line(chat_id, is_message).wait(call, unless)

    async def record_flood_wait(
        self, chat_id: int, priority: Priority, result: CallResult, *, is_message: bool = True
    ) -> None:
        """If the result is a 429, holds calls back for as long as it says."""
        if not isinstance(result, CallRefused) or result.kind is not ErrorKind.FLOOD:
            return
        seconds = result.retry_after_s
        until = time.monotonic() + seconds
        if priority in _HELD_BACK_ALONE:
            self._line(chat_id, is_message).budget.block(_HELD_BACK_ALONE[priority], until)
            return
        for each in (True, False):
            self._line(chat_id, each).budget.block(Priority, until)
        # The next leader obeys it too.
        await self._db.write("flood.wait", lambda tx: bot_state.save_flood_wait(tx, chat_id, seconds))

    def _line(self, chat_id: int, is_message: bool) -> _Line:
        if (chat_id, is_message) not in self._lines:
            # A group's cap for each minute counts only messages, so the rest get a private chat's budget.
            budget = chat_budget(chat_id if is_message else abs(chat_id), self._send_rate)
            budget.block(Priority, time.monotonic() + bot_state.flood_wait_s(self._db.read, chat_id))
            self._lines[chat_id, is_message] = _Line(budget)
        return self._lines[chat_id, is_message]
