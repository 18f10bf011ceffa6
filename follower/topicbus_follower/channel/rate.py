"""A limit on how often a sandboxed agent may do something."""

import math
import time
from collections import deque

from topicbus_shared.base.errors import Rejected


class CallRate:
    def __init__(self, limit: int, period_s: float, what: str) -> None:
        """`what` follows the limit in a refusal, as in "calls a minute"."""
        self._times: deque[float] = deque(maxlen=limit)
        self._period_s = period_s
        self._what = what

    def take(self) -> None:
        """Counts one more, or raises `Rejected`."""
        now, times = time.monotonic(), self._times
        if len(times) == times.maxlen and (wait_s := times[0] + self._period_s - now) > 0:
            raise Rejected(
                f"A sandboxed agent may make {len(times)} {self._what}. Try again in {math.ceil(wait_s)} s."
            )
        times.append(now)
