"""What a supervisor hands to the next build, when it replaces itself with `exec`.

Every later build must take over from this one, so all of this is a released format:

1. The old build runs `python -P -m topicbus up --check-restart`, with the `Handover` as JSON on stdin. Exit
   status 0 means that the new build can take over. Otherwise the last line of stderr says why not.
2. It then executes `python -P -m topicbus up`. `HANDOVER_VARIABLE` names the descriptor of a file with the
   `Handover`, and every descriptor in that is still open. `HELD_SIGNALS` are blocked.

A field may be added, with a default.
"""

import os
import signal
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import msgspec
from msgspec import Struct

from topicbus_follower.launch import TOPICBUS_COMMAND
from topicbus_shared.process.supervisor_record import RESTART_SIGNAL

HANDOVER_VARIABLE = "TOPICBUS_HANDOVER"
# Between the `exec` and the new build's handlers, each of these would kill the supervisor.
HELD_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, RESTART_SIGNAL)


class HandedProcess(Struct, frozen=True):
    pid: int
    stderr: int | None  # The read end of its pipe.


class HandedFollower(Struct, frozen=True):
    key: str
    name: str
    arguments: tuple[str, ...]
    cwd: str
    is_assigned: bool
    process: HandedProcess | None
    has_left: bool  # Its workspace was disconnected, so it stays stopped.


class Handover(Struct, frozen=True):
    lock: int
    lifeline: tuple[int, int]
    restarts: int = 0  # 0 when `up` has just been started, and nothing was handed over.
    leaders: tuple[HandedProcess, ...] = ()
    followers: tuple[HandedFollower, ...] = ()

    @property
    def descriptors(self) -> list[int]:
        processes = [*self.leaders, *(follower.process for follower in self.followers)]
        pipes = [process.stderr for process in processes if process and process.stderr is not None]
        return [self.lock, *self.lifeline, *pipes]


def decode(data: bytes) -> Handover:
    return msgspec.json.decode(data, type=Handover)


def as_file(handover: Handover, directory: Path) -> IO[bytes]:
    """Writes it to a file with no name, ready to be read."""
    file = tempfile.TemporaryFile(buffering=0, dir=directory)  # noqa: SIM115
    data = msgspec.json.encode(handover)
    while data:
        data = data[file.write(data) :]
    file.seek(0)
    return file


def execute_next_build(handover: Handover, directory: Path, variables: Mapping[str, str]) -> None:
    """Replaces this process. Returns only if it is being stopped, and raises `OSError` if `exec` fails."""
    with as_file(handover, directory) as file:
        signal.pthread_sigmask(signal.SIG_BLOCK, HELD_SIGNALS)
        try:
            if signal.getitimer(signal.ITIMER_REAL)[0]:  # The deadline that a signal to stop has just set.
                return
            for descriptor in (file.fileno(), *handover.descriptors):
                os.set_inheritable(descriptor, True)
            env = {**os.environ, **variables, HANDOVER_VARIABLE: str(file.fileno())}
            os.execve(TOPICBUS_COMMAND[0], [*TOPICBUS_COMMAND, "up"], env)
        finally:
            release_signals()


def receive() -> Handover | None:
    """Reads what the previous build has handed over. Returns None if `up` was started afresh."""
    if not (number := os.environ.pop(HANDOVER_VARIABLE, "")):
        return None
    with open(int(number), "rb") as file:
        handover = decode(file.read())
    for descriptor in handover.descriptors:
        os.set_inheritable(descriptor, False)
    return handover


def release_signals() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, HELD_SIGNALS)
