"""The lock that keeps a merge and a turn apart, although they run in different processes.

Each workspace in a checkout shares it while its agent may work, and a merge into that checkout takes it
alone. It is a kernel lock on the checkout's git directory itself, so it writes nothing and no kill leaves it.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from topicbus_follower.git.layout import git_directory


@contextlib.contextmanager
def locked(checkout: Path, *, alone: bool) -> Iterator[int]:
    """Gives the lock's descriptor. Raises `BlockingIOError` at once if the lock cannot be had."""
    descriptor = os.open(git_directory(checkout), os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        try:
            yield descriptor
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # A hook's daemon may have inherited the descriptor.
    finally:
        os.close(descriptor)
