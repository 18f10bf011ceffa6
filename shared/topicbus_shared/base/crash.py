"""Named crash points, so that tests can kill a process between any two of its steps.

TOPICBUS_CRASH_AT=step:side kills the process when it first gets there, and step:side:N the Nth time.
"""

import itertools
import os
import signal

CRASH_VARIABLE = "TOPICBUS_CRASH_AT"

_CRASH_AT = os.environ.get(CRASH_VARIABLE, "").split(":")
_visits = itertools.count(1)


def crash_point(step: str, side: str) -> None:
    """Kills this process if the variable names this point. `side` is "before" or "after"."""
    if step == _CRASH_AT[0] and _CRASH_AT[1:2] == [side] and _CRASH_AT[2:] in ([], [str(next(_visits))]):
        os.kill(os.getpid(), signal.SIGKILL)
