"""Runs the harness's steps in one thread, each at its time."""

import heapq
import inspect
import itertools
import time

POLL_S = 0.05


class Timeline:
    """A step is a function. A generator is a step that yields the seconds to wait before it goes on."""

    def __init__(self):
        self._due = []  # A heap of (time, tiebreak, function, arguments).
        self._numbers = itertools.count()

    def __len__(self):
        return len(self._due)

    def later(self, delay_s, function, *arguments):
        heapq.heappush(self._due, (time.monotonic() + delay_s, next(self._numbers), function, arguments))

    def run_for(self, seconds):
        ends_at = time.monotonic() + seconds
        while self._due and self._due[0][0] < ends_at:
            time.sleep(max(0, self._due[0][0] - time.monotonic()))
            _, _, function, arguments = heapq.heappop(self._due)
            if inspect.isgenerator(steps := function(*arguments)):
                self._advance(steps)
        time.sleep(max(0, ends_at - time.monotonic()))

    def _advance(self, steps):
        if (delay_s := next(steps, None)) is not None:
            self.later(delay_s, self._advance, steps)


def until(condition):
    """For `yield from` in a step. Returns the condition's first truthy result."""
    while not (result := condition()):
        yield POLL_S
    return result
