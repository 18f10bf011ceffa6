"""Named crash points, so that tests can kill a process between any two of its steps.

TOPICBUS_CRASH_AT=step:side kills the process when it first gets there, and step:side:N the Nth time.
"""

import itertools
import os
import signal

CRASH_VARIABLE = "TOPICBUS_CRASH_AT"

_ARMED = os.environ.get(CRASH_VARIABLE, "").split(":")
_passes = itertools.count(1)


def crash_point(step: str, side: str) -> None:
    """`side` is "before" or "after"."""
    if step == _ARMED[0] and _ARMED[1:2] == [side] and _ARMED[2:] in ([], [str(next(_passes))]):
        os.kill(os.getpid(), signal.SIGKILL)
