"""Staying inside Telegram's flood limits: one budget per chat, which its topics take in turn."""

import asyncio
import time
from collections import deque

from topicbus_leader.store import bot_state
from topicbus_leader.telegram.results import CallRefused, CallResult, ErrorKind
from topicbus_shared.db.database import Database

_BURST = 3
_GROUP_PER_MINUTE = 20
_OVERALL_PER_S = 30


class SendBudget:
    """A steady rate with room for a burst, and perhaps a cap per minute. The caller brings the clock."""

    def __init__(self, per_s: float, burst: int = 1, per_minute: int = 0) -> None:
        self._gap_s = 1 / per_s if per_s else 0.0
        self._slack_s = (burst - 1) * self._gap_s
        self._due = self._held_until = float("-inf")
        self._recent: deque[float] = deque(maxlen=per_minute)

    def wait_s(self, now: float) -> float:
        is_full = self._recent and len(self._recent) == self._recent.maxlen
        minute_ends = self._recent[0] + 60 if is_full else now
        return max(now, self._due - self._slack_s, self._held_until, minute_ends) - now

    def is_ample(self, now: float, share: float) -> bool:
        """Whether one can go now and still leave a burst, and all but `share` of the minute, for answers."""
        lately = sum(now - at < 60 for at in self._recent)
        return now >= max(self._due, self._held_until) and lately < share * (self._recent.maxlen or 1)

    def spend(self, now: float) -> None:
        self._due = max(self._due, now) + self._gap_s
        self._recent.append(now)

    def hold(self, until: float) -> None:
        self._held_until = max(self._held_until, until)


def chat_budget(chat_id: int, send_rate: float | None) -> SendBudget:
    if send_rate is not None:
        return SendBudget(send_rate)
    return SendBudget(1, _BURST, _GROUP_PER_MINUTE if chat_id < 0 else 0)


class RateLimiter:
    def __init__(self, db: Database, send_rate: float | None) -> None:
        self._db = db
        self._send_rate = send_rate
        self._overall = SendBudget(_OVERALL_PER_S if send_rate is None else 0, _BURST)
        self._light: dict[int, SendBudget] = {}
        self._resting: dict[int, float] = {}
        self._chats: dict[int, tuple[SendBudget, asyncio.Lock]] = {}

    async def take_turn(self, chat_id: int) -> None:
        budget, queue = self._chat(chat_id)
        async with queue:  # First come, first served, and a lane asks for one send at a time.
            while wait_s := max(budget.wait_s(now := time.monotonic()), self._overall.wait_s(now)):
                await asyncio.sleep(wait_s)
            budget.spend(now)
            self._overall.spend(now)

    def has_spare(self, chat_id: int, share: float | None) -> bool:
        """With no `share`, the call is not a message, and is paced apart from them."""
        now = time.monotonic()
        if (share is not None and self._chat(chat_id)[1].locked()) or now < self._resting.get(chat_id, 0):
            return False
        return self._budget(chat_id, share).is_ample(now, share or 1) and not self._overall.wait_s(now)

    def take_spare(self, chat_id: int, share: float | None) -> bool:
        if not self.has_spare(chat_id, share):
            return False
        self._budget(chat_id, share).spend(now := time.monotonic())
        self._overall.spend(now)
        return True

    def rest(self, chat_id: int, seconds: float) -> None:
        """Nothing is spare for this long."""
        self._resting[chat_id] = time.monotonic() + seconds

    async def obey(self, chat_id: int, outcome: CallResult) -> None:
        """Takes a 429's wait, which also binds the next leader."""
        if not isinstance(outcome, CallRefused) or outcome.why is not ErrorKind.FLOOD:
            return
        seconds = outcome.retry_after_s
        self._chat(chat_id)[0].hold(time.monotonic() + seconds)
        await self._db.write("flood.wait", lambda tx: bot_state.save_flood_wait(tx, chat_id, seconds))

    def _budget(self, chat_id: int, share: float | None) -> SendBudget:
        if share is not None:
            return self._chat(chat_id)[0]
        return self._light.setdefault(chat_id, chat_budget(abs(chat_id), self._send_rate))

    def _chat(self, chat_id: int) -> tuple[SendBudget, asyncio.Lock]:
        if chat_id not in self._chats:
            budget = chat_budget(chat_id, self._send_rate)
            budget.hold(time.monotonic() + bot_state.flood_wait_s(self._db.read, chat_id))
            self._chats[chat_id] = (budget, asyncio.Lock())
        return self._chats[chat_id]
