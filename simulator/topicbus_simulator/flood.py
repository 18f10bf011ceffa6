"""Flood limits: how long a call must wait, and when it gets a 429 instead."""

import math
from collections import deque
from collections.abc import Callable
from enum import Enum

from topicbus_simulator.errors import too_many_requests


class FloodBudget(Enum):
    """The allowance that a method uses. Its value is the longest delay, in seconds, before a 429 is sent."""

    MESSAGES = 8
    SIGNALS = 2


class _Window:
    """At most `size` calls in any `span_s` seconds."""

    def __init__(self, size: int, span_s: float) -> None:
        self.granted: deque[float] = deque(maxlen=size)
        self._span_s = span_s

    def opens_at(self) -> float:
        return self.granted[0] + self._span_s if len(self.granted) == self.granted.maxlen else -math.inf


class FloodControl:
    """Holds the times of recent calls: for each chat and budget, and for the bot as a whole."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.throttled = 0
        self._clock = clock
        self._overall = _Window(30, 1)
        self._chats: dict[tuple[int, FloodBudget], _Window] = {}

    def reserve(self, chat_id: int, budget: FloodBudget) -> float:
        """Books the earliest time for a call. Returns the seconds to wait, or raises a 429 if too many."""
        if (chat_id, budget) not in self._chats:
            self._chats[chat_id, budget] = _Window(20, 60) if chat_id < 0 else _Window(5, 5)
        chat, now = self._chats[chat_id, budget], self._clock()
        overall_at = max(now, self._overall.opens_at())
        at = max(overall_at, chat.opens_at())
        self.throttled += at > now
        if at - now > budget.value:
            raise too_many_requests(math.ceil(at - now))
        chat.granted.append(at)
        self._overall.granted.append(overall_at)  # Not `at`: one chat's wait must not hold up the others.
        return at - now
