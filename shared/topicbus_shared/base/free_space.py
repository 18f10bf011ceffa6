"""Keeps large files from filling a disk. A full disk stops every store on it, and so every workspace."""

import errno
import math
import os
from pathlib import Path

RESERVE_BYTES = 10_000_000  # Left for the stores' ordinary writes.


def free_bytes(directory: Path) -> float:
    try:
        status = os.statvfs(directory)
    except OSError:
        return math.inf  # If the directory itself is at fault, the write says so.
    # Some network and FUSE file systems report no size at all.
    return status.f_bavail * status.f_frsize if status.f_blocks else math.inf


def has_room(directory: Path, size: int) -> bool:
    return free_bytes(directory) >= size + RESERVE_BYTES


def require_room(directory: Path, size: int) -> None:
    """Raises `OSError`, as a full disk would, if writing `size` bytes would use up the reserve."""
    if (free := free_bytes(directory)) < size + RESERVE_BYTES:
        raise no_room(free, size)


def no_room(free: float, size: int) -> OSError:
    needed_mb = math.ceil((size + RESERVE_BYTES) / 1e6)
    return OSError(errno.ENOSPC, f"its disk has {int(free / 1e6):,} MB free, and {needed_mb:,} MB are needed")
