"""Faults that a test asks for, and the choice of which one applies to a call."""

from collections.abc import Callable
from threading import RLock
from typing import Literal, get_args

from topicbus_simulator.frozen import Json
from topicbus_simulator.methods import Method, find_method

FaultKind = Literal[
    "400", "429", "500", "502", "html", "lost_reply", "hang", "hang_after", "stray", "no_thread", "ignored"
]


class Fault:
    """One rule made by `Simulator.fail`. It counts the calls that it has hit, and knows when it is over."""

    def __init__(
        self,
        lock: RLock,
        kind: FaultKind,
        method: str | None,
        times: int | None,
        seconds: float | None,
        retry_after: int,
        when: Callable[[Json], object] | None,
        reason: str = "",
    ) -> None:
        if kind not in get_args(FaultKind):
            raise ValueError(f"unknown fault {kind!r}; choose from {', '.join(get_args(FaultKind))}")
        if method is not None and find_method(method) is None:
            raise ValueError(f"the simulator has no method {method!r}")
        if (kind == "400") != bool(reason):
            raise ValueError("the fault '400' needs a `reason`, and no other fault takes one")
        self.kind = kind
        self.reason = reason
        self.retry_after = retry_after
        self._lock = lock
        self._method = find_method(method) if method else None
        self._times = times if seconds is None else None
        self._seconds = seconds
        self._when = when
        self._hits = 0
        self._ends_at = float("inf")

    @property
    def hits(self) -> int:
        with self._lock:  # With the lock, a test never sees a hit before that call's effects.
            return self._hits

    def clear(self) -> None:
        """Ends the fault for later calls. Calls that are hanging already go on hanging."""
        with self._lock:
            self._times = 0

    def is_over(self, now: float) -> bool:
        return now >= self._ends_at or (self._times is not None and self._hits >= self._times)

    def strikes(self, method: Method, params: Json, now: float) -> bool:
        """Counts a hit if this fault applies to the call. Returns whether it does."""
        if not self._matches(method, params):
            return False
        if self._hits == 0 and self._seconds is not None:
            self._ends_at = now + self._seconds
        self._hits += 1
        return True

    def _matches(self, method: Method, params: Json) -> bool:
        if self._method not in (None, method):
            return False
        if self.kind in ("stray", "no_thread") and not (method.posts and params.get("message_thread_id")):
            return False
        try:
            return self._when is None or bool(self._when(params))
        except KeyError:  # The predicate asks about a parameter that this call lacks.
            return False


class Faults:
    """Holds the active faults, oldest first."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.active: list[Fault] = []
        self._clock = clock

    def pick(self, method: Method, params: Json) -> Fault | None:
        """Finds the oldest fault that applies to the call, and counts the hit."""
        now = self._clock()
        self.active = [fault for fault in self.active if not fault.is_over(now)]
        return next((fault for fault in self.active if fault.strikes(method, params, now)), None)
