"""How a process learns that it must stop, and the two pipes that tie it to a supervisor."""

import asyncio
import contextlib
import os
import signal

from topicbus_shared.base.terminal import stop_on_hangup

LIFELINE_VARIABLE = "TOPICBUS_LIFELINE"  # The descriptor of a pipe that closes if the supervisor dies.
STARTED_VARIABLE = "TOPICBUS_STARTED"  # The descriptor of a pipe that tells `up` of a finished start.

_STOP_DEADLINE_S = 20
# Both are removed, since no child inherits those descriptors.
_LIFELINE = os.environ.pop(LIFELINE_VARIABLE, "")
_started_pipe = os.environ.pop(STARTED_VARIABLE, "")
_IS_CHILD_OF_UP = bool(_started_pipe)


def is_child_of_up() -> bool:
    """Checks whether `topicbus up` started this very process. Unlike `is_supervised`, not the demo."""
    return _IS_CHILD_OF_UP


def is_supervised() -> bool:
    """Checks whether a supervisor, `topicbus up` or the demo, started this very process."""
    return _LIFELINE.isdecimal()


def stop_on_signals() -> asyncio.Event:
    """Installs handlers for Ctrl-C, SIGTERM, a closed terminal and a supervisor's death.

    Returns the event that they set.
    """
    stop = asyncio.Event()

    def set_deadline(*_: object) -> None:
        # If a `--handler` blocks the loop, nothing sees `stop`, so SIGALRM ends the process as a crash would.
        # A second signal keeps the first deadline.
        signal.alarm(signal.alarm(0) or _STOP_DEADLINE_S)

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
        signal.signal(number, set_deadline)  # The loop's handler still runs, by its wakeup descriptor.
    stop_on_hangup()
    if is_supervised():
        loop = asyncio.get_running_loop()

        def on_supervisor_death() -> None:
            loop.remove_reader(int(_LIFELINE))
            signal.raise_signal(signal.SIGTERM)

        loop.add_reader(int(_LIFELINE), on_supervisor_death)
        loop.call_soon(_report_start)  # Once the caller has installed its own handlers too.
    return stop


def _report_start() -> None:
    global _started_pipe
    if _started_pipe.isdecimal():
        with contextlib.suppress(OSError), open(int(_started_pipe), "wb", buffering=0) as pipe:
            pipe.write(b"1")
        _started_pipe = ""
