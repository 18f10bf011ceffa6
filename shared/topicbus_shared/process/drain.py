"""Draining: the supervisor asks a follower to exit as soon as that would cut nothing short.

After `DRAIN_SIGNAL`, the follower starts no further prompt. It keeps a note of what it still waits for,
and exits with `DRAINED_STATUS`. It says no goodbye, since its successor is about to start.
"""

import signal
from pathlib import Path

from topicbus_shared.base.files import write_atomically
from topicbus_shared.config.home import Home, make_private

DRAIN_SIGNAL = signal.SIGUSR1
DRAINED_STATUS = 75  # EX_TEMPFAIL


def note_waiting_for(home: Home, pid: int, what: str) -> None:
    """Records what this follower waits for, such as "a running turn". An empty text removes the note."""
    path = _note(home, pid)
    if what:
        make_private(path.parent)
        write_atomically(path, what.encode(), durable=False)
    else:
        path.unlink(missing_ok=True)


def waiting_for(home: Home, pid: int) -> str:
    try:
        return _note(home, pid).read_text()
    except OSError:
        return ""


def _note(home: Home, pid: int) -> Path:
    return home.state / "draining" / str(pid)
