"""One bot's update queue, and the long poll that waits on it."""

import asyncio
import json
import secrets
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import islice
from threading import RLock

from topicbus_simulator import limits
from topicbus_simulator.errors import ApiError
from topicbus_simulator.frozen import Json

_RETENTION_S = 24 * 3600
_CALLBACK_RETENTION_S = 150
_CONFLICT_HOLD_S = 3
_OPT_IN = frozenset({"chat_member", "message_reaction", "message_reaction_count"})

_OTHER_POLL = "terminated by other getUpdates request; make sure that only one bot instance is running"
_WEBHOOK_ACTIVE = (
    "can't use getUpdates method while webhook is active; use deleteWebhook to delete the webhook first"
)


class Encoded(str):
    """A result that is JSON text already."""


@dataclass(slots=True)
class _Poll:
    offset: int
    limit: int
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    woken: asyncio.Event = field(default_factory=asyncio.Event)
    error: ApiError | None = None
    hold_s: float = 0

    def wake(self) -> None:
        self.loop.call_soon_threadsafe(self.woken.set)


class UpdateQueue:
    """Owns one bot's unconfirmed updates, its webhook setting, and the one poll that may be waiting.

    Callers must hold `lock`. A waiting poll acquires it again each time it wakes.
    """

    def __init__(self, lock: RLock, clock: Callable[[], float]) -> None:
        self.allowed: list[str] = []
        self.webhook = ""
        self._lock = lock
        self._clock = clock
        self._next_id = 100_000_000 + secrets.randbelow(800_000_000)
        self._pending: OrderedDict[int, tuple[float, str]] = OrderedDict()
        self._callbacks: deque[tuple[float, int]] = deque()
        self._waiting: _Poll | None = None
        self._previous: tuple[int, float] | None = None
        self._last_conflict = float("-inf")

    def pending(self) -> int:
        self._expire()
        return len(self._pending)

    def offer(self, kind: str, payload: Json) -> None:
        if kind in self.allowed if self.allowed else kind not in _OPT_IN:
            self.push({kind: payload})

    def push(self, body: Json) -> int:
        update_id, now = self._next_id, self._clock()
        encoded = json.dumps({"update_id": update_id} | body | {"update_id": update_id})
        self._next_id += 1
        self._pending[update_id] = (now + _RETENTION_S, encoded)
        if "callback_query" in body:
            self._callbacks.append((now + _CALLBACK_RETENTION_S, update_id))
        self._keep_last(limits.PENDING_UPDATES)
        if self._waiting:
            self._waiting.wake()
        return update_id

    def drop_pending(self) -> None:
        self._pending.clear()
        self._callbacks.clear()

    def restart_ids(self, first_id: int) -> None:
        self.drop_pending()  # Telegram restarts ids only after an idle week, when all updates have expired.
        self._next_id = first_id

    def set_webhook(self, url: str) -> None:
        self.webhook = url
        if url:
            self._end_with_conflict("terminated by setWebhook request")

    def end_poll(self, error: ApiError, hold_s: float = 0) -> None:
        if poll := self._waiting:
            poll.error, poll.hold_s, self._waiting = error, hold_s, None
            poll.wake()

    def poll(
        self, offset: int, limit: int, timeout_s: int, allowed: list[str] | None
    ) -> Encoded | Awaitable[Encoded]:
        if self.webhook:
            return _refuse(*self._conflict(_WEBHOOK_ACTIVE))
        if allowed is not None:
            self.allowed = allowed
        limit, timeout_s, now = min(max(limit, 1), 100), min(max(timeout_s, 0), 50), self._clock()
        if self._previous and self._previous[0] == offset:
            since_s = now - self._previous[1]
            timeout_s = max(timeout_s, 3) if since_s < 3 else timeout_s
            limit = 1 if since_s < 0.5 else limit
        self._previous = (offset, now)
        if offset < 0:
            self._keep_last(-offset)
        batch = self._confirm_and_read(offset, limit)
        if batch or not timeout_s:
            return _encode(batch)
        self._end_with_conflict(_OTHER_POLL)
        self._waiting = _Poll(offset, limit)
        return self._wait(self._waiting, timeout_s)

    async def _wait(self, poll: _Poll, timeout_s: int) -> Encoded:
        try:
            async with asyncio.timeout(timeout_s):
                while True:
                    await poll.woken.wait()
                    poll.woken.clear()
                    with self._lock:
                        if poll.error:
                            break
                        if batch := self._confirm_and_read(poll.offset, poll.limit):
                            return _encode(batch)
        except TimeoutError:
            pass
        finally:  # Also runs when the client disconnects.
            with self._lock:
                if self._waiting is poll:
                    self._waiting = None
        return await _refuse(poll.error, poll.hold_s) if poll.error else _encode([])

    def _confirm_and_read(self, offset: int, limit: int) -> list[str]:
        self._expire()
        if offset <= self._next_id + 10:
            while self._pending and next(iter(self._pending)) < offset:
                self._pending.popitem(last=False)
        return [encoded for _, encoded in islice(self._pending.values(), limit)]

    def _keep_last(self, count: int) -> None:
        while len(self._pending) > count:
            self._pending.popitem(last=False)

    def _expire(self) -> None:
        now = self._clock()
        while self._callbacks and self._callbacks[0][0] < now:
            self._pending.pop(self._callbacks.popleft()[1], None)
        while self._pending and next(iter(self._pending.values()))[0] < now:
            self._pending.popitem(last=False)

    def _end_with_conflict(self, reason: str) -> None:
        if self._waiting:
            self.end_poll(*self._conflict(reason))

    def _conflict(self, reason: str) -> tuple[ApiError, float]:
        """Builds a 409 error. Returns it with its delay: Telegram slows down repeated conflicts."""
        error, now = ApiError(409, f"Conflict: {reason}"), self._clock()
        if now < self._last_conflict + _CONFLICT_HOLD_S:
            return error, _CONFLICT_HOLD_S
        self._last_conflict = now
        return error, 0


def _encode(batch: list[str]) -> Encoded:
    return Encoded(f"[{','.join(batch)}]")


async def _refuse(error: ApiError, hold_s: float) -> Encoded:
    await asyncio.sleep(hold_s)
    raise error
