"""Bounds work whose time depends on its input, such as a lexer's, which can backtrack for hours."""

import signal
import time
from collections.abc import Callable
from types import FrameType
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class _OutOfTime(BaseException):
    """Not an `Exception`, so that no library swallows it."""


class CpuBudget:
    """Counts the processor's time, so a busy machine gives the same page. Use it only in the main thread."""

    def __init__(self, total_s: float) -> None:
        self._left_s = total_s
        self._step_s = total_s / 2  # One hostile file leaves time for the others.
        self.was_short = False

    def run(self, step: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T | None:
        """Runs the step, or as much as there is time for. Returns None if it did not finish."""
        if self._left_s <= 0:
            self.was_short = True
            return None
        began, earlier_handler = time.process_time(), signal.signal(signal.SIGVTALRM, _interrupt)
        try:
            try:
                # Only a signal can stop a regular expression in the middle of a match.
                signal.setitimer(signal.ITIMER_VIRTUAL, min(self._left_s, self._step_s))
                return step(*args, **kwargs)
            finally:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        except _OutOfTime:
            self.was_short = True
            return None
        finally:
            signal.signal(signal.SIGVTALRM, earlier_handler)
            self._left_s -= time.process_time() - began


def _interrupt(number: int, frame: FrameType | None) -> None:
    raise _OutOfTime
