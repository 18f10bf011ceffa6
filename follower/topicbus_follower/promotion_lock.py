"""The promotion lock, which lets one follower at a time start a leader.

The rules:

1. It is a kernel lock, and the follower hands it to the leader that it starts. So it is held from before
   that start until that leader's end, whatever becomes of the follower.
2. Its file names its holder. A holder that is suspended, or that is waited for too long, is passed over.
3. Nobody can take a lock from its holder. So passing over means competing for the next one:
   `promotion.lock.1`, and so on. A follower may start a leader if all that are held have been passed over.
"""

import contextlib
import fcntl
import itertools
import os
import time
from pathlib import Path
from typing import BinaryIO

import msgspec
import psutil

from topicbus_protocol.items import BirthIdentity
from topicbus_shared.base.errors import TopicbusError
from topicbus_shared.process.birth import Liveness, birth_of, liveness

PATIENCE_S = 30.0  # For a holder that shows no sign of being frozen.
SUSPENDED_PATIENCE_S = 1.0


class PromotionLock:
    """Owns the time for which this follower has waited for each holder."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._waits: dict[Path, tuple[bytes, float]] = {}  # The file's content, and since when.

    def try_acquire(self) -> BinaryIO | None:
        """Returns the locked file, or None if it is another's turn. Closing every copy releases the lock."""
        with contextlib.ExitStack() as opened:
            acquired = None
            for number in itertools.count():
                path = Path(f"{self._path}.{number}") if number else self._path
                if acquired is not None and not path.exists():
                    break
                file = opened.enter_context(_open(path))
                if _try_lock(file):
                    self._waits.pop(path, None)
                    acquired = acquired or file
                elif not self._may_pass_over(path, file.read()):
                    return None
            assert acquired is not None
            name_holder(acquired, os.getpid())
            return open(os.dup(acquired.fileno()), "r+b", 0)

    def forget_waits(self) -> None:
        self._waits.clear()

    def _may_pass_over(self, path: Path, holder: bytes) -> bool:
        now = time.monotonic()
        if path not in self._waits or self._waits[path][0] != holder:
            self._waits[path] = (holder, now)
        waited_s = now - self._waits[path][1]
        return waited_s >= PATIENCE_S or (waited_s >= SUSPENDED_PATIENCE_S and _is_suspended(holder))


def name_holder(lock: BinaryIO, pid: int) -> None:
    """Writes who holds the lock. If that fails, as on a full disk, a frozen holder is only noticed later."""
    with contextlib.suppress(OSError, psutil.Error):
        lock.truncate(os.pwrite(lock.fileno(), msgspec.json.encode(birth_of(pid)), 0))


def _open(path: Path) -> BinaryIO:
    try:
        return open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", 0)
    except OSError as error:
        raise TopicbusError(
            f"Cannot lock {path}: {error.strerror}. TOPICBUS_HOME must be on a local, writable disk."
        ) from None


def _try_lock(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_suspended(holder: bytes) -> bool:
    try:
        birth = msgspec.json.decode(holder, type=BirthIdentity)
        status = psutil.Process(birth.pid).status()
    except (msgspec.DecodeError, psutil.Error):
        return False
    return status in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP) and liveness(birth) is Liveness.ALIVE
