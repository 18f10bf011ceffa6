"""Telling the passing of time from the setting of the clock."""

import sys
import time

JUMP_S = 2.0  # A smaller change of the clock does no harm.


def steady_s() -> float:
    """Reads a clock that cannot be set. Unlike `time.monotonic`, it runs on while the machine sleeps."""
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    return time.clock_gettime(time.CLOCK_MONOTONIC)


def clock_offset_s() -> float:
    """Measures how far the clock is ahead of `steady_s`. Within one boot, only setting it changes this."""
    return time.time() - steady_s()
