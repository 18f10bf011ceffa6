"""`up.lock`, which one supervisor holds. Unlike a `Lock`, it is a descriptor that outlasts an `exec`."""

import fcntl
import os
import time

from topicbus_shared.base.errors import Rejected, TopicbusError
from topicbus_shared.config.home import Home


def acquire_lock(home: Home) -> int:
    """Takes the lock for the rest of this process's life, and returns its descriptor."""
    descriptor = _open(home)
    for _ in range(10):  # `is_up_running` takes the lock for a moment.
        if _try_lock(home, descriptor, fcntl.LOCK_EX):
            return descriptor
        time.sleep(0.02)
    raise Rejected("`topicbus up` is already running for this home. `topicbus restart` restarts it.")


def is_up_running(home: Home) -> bool:
    """Checks for a supervisor of any version."""
    if not home.state.is_dir():
        return False
    descriptor = _open(home)
    try:
        return not _try_lock(home, descriptor, fcntl.LOCK_SH)
    finally:
        os.close(descriptor)


def _open(home: Home) -> int:
    try:
        return os.open(home.state / "up.lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise _cannot_lock(home, error) from None


def _try_lock(home: Home, descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:
        raise _cannot_lock(home, error) from None
    return True


def _cannot_lock(home: Home, error: OSError) -> TopicbusError:
    return TopicbusError(
        f"Cannot lock {home.state / 'up.lock'}: {error.strerror}. "
        "TOPICBUS_HOME must be on a local, writable disk."
    )
