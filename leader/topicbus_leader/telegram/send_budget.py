"""Which call a chat's send budget goes to next, and when. It reads no clock, so the caller passes the time.

The rules:

1. A chat has one budget, which all of its topics share. No call passes Telegram's flood limits.
2. Of the calls that may go now, the one with the highest priority goes, and among equals the oldest.
3. A lower priority stops further short of the limits, so that a higher one finds room when it comes.
4. A call that has waited past its patience is overdue. Overdue calls take turns with answers, and of them
   the one goes that has waited the most times its patience.
5. Once a minute, a call that is a minute overdue goes ahead of requests too. So no priority starves.
"""

import math
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import NamedTuple

from topicbus_leader.model.address import is_group


class Priority(IntEnum):
    """Highest first."""

    REQUEST = auto()  # An open approval or question, and whatever stands before it in its topic.
    ANSWER = auto()  # An answer, or any other message from the bot.
    ATTENTION = auto()  # The dashboard, when a workspace starts needing the user.
    ATTENTION_OVER = auto()  # The same when one stops. In a busy chat it waits, and shares the next edit.
    EDIT = auto()  # Closing a message's buttons, other changes of the dashboard, and changes of a topic.
    NEW_PREVIEW = auto()  # A running turn's first preview, which brings its Stop button.
    POST = auto()  # What an agent posts during its turn.
    PREVIEW = auto()
    PROBE = auto()


class CallWindow(NamedTuple):
    """Allows a call while the chat has had fewer than `calls`, of any priority, in the last `span_s`."""

    calls: int
    span_s: float


@dataclass(frozen=True, eq=False)
class WaitingCall:
    priority: Priority
    since: float


class Allowance(NamedTuple):
    """What one priority gets in one kind of chat."""

    patience_s: float
    windows: tuple[CallWindow, ...]


_STARVED_S = 60

# Telegram allows about one call a second with short bursts, and 20 a minute in a group. The spans are a
# little longer, because a call reaches Telegram some time after it is allowed.
_BURST = (CallWindow(5, 5.05),)
_STEADY = (*_BURST, CallWindow(4, 4), CallWindow(3, 3))
_SPARE = (*_BURST, CallWindow(1, 1.5))
_PRIVATE = {
    Priority.REQUEST: Allowance(math.inf, _BURST),
    Priority.ANSWER: Allowance(10, _STEADY),
    Priority.ATTENTION: Allowance(0.1, _STEADY),
    Priority.ATTENTION_OVER: Allowance(10, _STEADY),
    Priority.EDIT: Allowance(5, _STEADY),
    Priority.NEW_PREVIEW: Allowance(5, _STEADY),
    Priority.POST: Allowance(15, _STEADY),
    Priority.PREVIEW: Allowance(14, _SPARE),
    Priority.PROBE: Allowance(60, _SPARE),
}
# A group's minute is spread out, or else a burst would be followed by a long silence.
_MINUTE_S = 60.2
_GROUP_ANSWERS = (*_STEADY, CallWindow(19, _MINUTE_S), CallWindow(16, 45), CallWindow(13, 30))
_GROUP_EDITS = (*_STEADY, CallWindow(18, _MINUTE_S), CallWindow(13, 36), CallWindow(9, 18))
_GROUP = {
    Priority.REQUEST: Allowance(math.inf, (*_BURST, CallWindow(20, _MINUTE_S))),
    Priority.ANSWER: Allowance(30, _GROUP_ANSWERS),
    Priority.ATTENTION: Allowance(2, _GROUP_EDITS),
    Priority.ATTENTION_OVER: Allowance(5, _GROUP_EDITS),
    Priority.EDIT: Allowance(12, _GROUP_EDITS),
    Priority.NEW_PREVIEW: Allowance(20, _GROUP_EDITS),
    Priority.POST: Allowance(45, _GROUP_EDITS),
    Priority.PREVIEW: Allowance(60, (*_SPARE, CallWindow(11, _MINUTE_S), CallWindow(1, 8))),
    Priority.PROBE: Allowance(180, (*_SPARE, CallWindow(6, _MINUTE_S), CallWindow(1, 5))),
}
_LONGEST_MEMORY = 20


class SendBudget:
    """Owns the times of a chat's recent calls, and the waits that Telegram has asked for."""

    def __init__(self, allowances: Mapping[Priority, Allowance]) -> None:
        self._allowances = allowances
        self._recent: deque[float] = deque(maxlen=_LONGEST_MEMORY)
        self._blocked_until = dict.fromkeys(Priority, -math.inf)
        self._last_was_overdue = False
        self._starved_went_at = -math.inf

    def block(self, priorities: Iterable[Priority], until: float) -> None:
        for priority in priorities:
            self._blocked_until[priority] = max(self._blocked_until[priority], until)

    def take(self, calls: Collection[WaitingCall], now: float) -> WaitingCall | None:
        """Picks the call that goes now, if there is one, and counts it as made."""
        ready = [call for call in calls if self.opens_at(call, now) <= now]
        if not ready:
            return None
        call = min(ready, key=lambda call: self._rank(call, now))
        if self._is_starved(call, now):
            self._starved_went_at = now
        if call.priority is not Priority.REQUEST:
            self._last_was_overdue = self._is_overdue(call, now)
        self._recent.append(now)
        return call

    def opens_at(self, call: WaitingCall, now: float) -> float:
        """Computes when the call may go, if no other goes first and it does not fall overdue meanwhile."""
        like = call.priority
        if self._is_starved(call, now):
            like = Priority.REQUEST
        elif self._is_overdue(call, now):
            like = Priority.EDIT
        full = (window for window in self._allowances[like].windows if len(self._recent) >= window.calls)
        ends = (self._recent[-window.calls] + window.span_s for window in full)
        return max((self._blocked_until[call.priority], *ends))

    def _rank(self, call: WaitingCall, now: float) -> tuple[float, float]:
        """Gives a place among the priorities, and a number for ties. The smallest goes first."""
        if self._is_starved(call, now):
            return Priority.REQUEST - 0.5, self._due_at(call)
        if not self._is_overdue(call, now):
            return call.priority, call.since
        place = Priority.ANSWER + (0.5 if self._last_was_overdue else -0.5)
        return place, (call.since - now) / self._allowances[call.priority].patience_s

    def _due_at(self, call: WaitingCall) -> float:
        return call.since + self._allowances[call.priority].patience_s

    def _is_overdue(self, call: WaitingCall, now: float) -> bool:
        return call.priority > Priority.ANSWER and now >= self._due_at(call)

    def _is_starved(self, call: WaitingCall, now: float) -> bool:
        return now - max(self._due_at(call), self._starved_went_at) >= _STARVED_S


def chat_budget(chat_id: int, send_rate: float | None) -> SendBudget:
    if send_rate is None:
        return SendBudget(_GROUP if is_group(chat_id) else _PRIVATE)
    even = (CallWindow(1, 1 / send_rate),) if send_rate else ()
    return SendBudget({priority: each._replace(windows=even) for priority, each in _PRIVATE.items()})
