"""Staying inside Telegram's flood limits.

Each chat has one budget, which all of its topics share. A call that must be made waits for it, first come
first served. An optional one, such as a preview, is made only if the budget has room to spare.
"""

import asyncio
import time
from collections import deque

from topicbus_leader.model.address import is_group
from topicbus_leader.store import bot_state
from topicbus_leader.telegram.results import CallRefused, CallResult, ErrorKind
from topicbus_shared.db.database import Database

_BURST = 3
_GROUP_PER_MINUTE = 20
_OVERALL_PER_S = 30


class SendBudget:
    """Owns the times of recent sends: a steady rate, a burst, and perhaps a cap for each minute.

    It reads no clock, so the caller passes the time.
    """

    def __init__(self, per_s: float, burst: int = 1, per_minute: int = 0) -> None:
        self._gap_s = 1 / per_s if per_s else 0.0
        self._burst_s = (burst - 1) * self._gap_s
        self._next_due = self._blocked_until = float("-inf")
        self._recent: deque[float] = deque(maxlen=per_minute)

    def wait_s(self, now: float) -> float:
        is_full = self._recent and len(self._recent) == self._recent.maxlen
        minute_ends = self._recent[0] + 60 if is_full else now
        return max(now, self._next_due - self._burst_s, self._blocked_until, minute_ends) - now

    def has_spare(self, now: float, share: float) -> bool:
        """Checks that the burst is unused, and that less than `share` of the minute's cap is spent."""
        last_minute = sum(now - at < 60 for at in self._recent)
        is_rested = now >= max(self._next_due, self._blocked_until)
        return is_rested and last_minute < share * (self._recent.maxlen or 1)

    def spend(self, now: float) -> None:
        self._next_due = max(self._next_due, now) + self._gap_s
        self._recent.append(now)

    def block(self, until: float) -> None:
        self._blocked_until = max(self._blocked_until, until)


def chat_budget(chat_id: int, send_rate: float | None) -> SendBudget:
    if send_rate is not None:
        return SendBudget(send_rate)
    return SendBudget(1, _BURST, _GROUP_PER_MINUTE if is_group(chat_id) else 0)


class RateLimiter:
    """Owns every chat's budget and the line of calls that wait for it, and the bot's overall budget."""

    def __init__(self, db: Database, send_rate: float | None) -> None:
        self._db = db
        self._send_rate = send_rate
        self._overall = SendBudget(_OVERALL_PER_S if send_rate is None else 0, _BURST)
        self._chats: dict[int, tuple[SendBudget, asyncio.Lock]] = {}
        self._non_message_budgets: dict[int, SendBudget] = {}  # For reactions and deletions.
        self._no_spare_until: dict[int, float] = {}

    async def wait_to_send(self, chat_id: int) -> None:
        budget, line = self._chat(chat_id)
        async with line:  # Each lane asks for one send at a time, so lanes take turns.
            while wait_s := max(budget.wait_s(now := time.monotonic()), self._overall.wait_s(now)):
                await asyncio.sleep(wait_s)
            budget.spend(now)
            self._overall.spend(now)

    def has_spare(self, chat_id: int, share: float | None) -> bool:
        """Checks whether an optional call may go now. Pass no `share` for one that is not a message."""
        now = time.monotonic()
        others_wait = share is not None and self._chat(chat_id)[1].locked()
        if others_wait or now < self._no_spare_until.get(chat_id, 0):
            return False
        return self._budget(chat_id, share).has_spare(now, share or 1) and not self._overall.wait_s(now)

    def try_spend_spare(self, chat_id: int, share: float | None) -> bool:
        if not self.has_spare(chat_id, share):
            return False
        self._budget(chat_id, share).spend(now := time.monotonic())
        self._overall.spend(now)
        return True

    def pause_optional_calls(self, chat_id: int, seconds: float) -> None:
        self._no_spare_until[chat_id] = time.monotonic() + seconds

    async def record_flood_wait(self, chat_id: int, result: CallResult) -> None:
        """If the result is a 429, blocks the chat for as long as it says. The next leader obeys it too."""
        if isinstance(result, CallRefused) and result.kind is ErrorKind.FLOOD:
            seconds = result.retry_after_s
            self._chat(chat_id)[0].block(time.monotonic() + seconds)
            await self._db.write("flood.wait", lambda tx: bot_state.save_flood_wait(tx, chat_id, seconds))

    def _budget(self, chat_id: int, share: float | None) -> SendBudget:
        if share is not None:
            return self._chat(chat_id)[0]
        # A group's cap for each minute counts only messages, so these get a private chat's budget.
        return self._non_message_budgets.setdefault(chat_id, chat_budget(abs(chat_id), self._send_rate))

    def _chat(self, chat_id: int) -> tuple[SendBudget, asyncio.Lock]:
        if chat_id not in self._chats:
            budget = chat_budget(chat_id, self._send_rate)
            budget.block(time.monotonic() + bot_state.flood_wait_s(self._db.read, chat_id))
            self._chats[chat_id] = (budget, asyncio.Lock())
        return self._chats[chat_id]
