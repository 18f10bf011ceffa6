"""Small files and locks that must be right after a crash."""

import os
from pathlib import Path

from topicbus_shared.base.errors import TopicbusError


def write_atomically(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Readers see the old content or the new, never a part. Only this user can read it."""
    scratch = path.with_name(f"{path.name}.{os.getpid()}.new")
    try:
        with open(os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
    if durable:
        sync_directory(path.parent)


def sync_directory(path: Path) -> None:
    directory = os.open(path, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


def inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None


class Lock:
    """A kernel lock, so it ends with its holder. A soft lock would outlive a killed one."""

    def __init__(self, path: Path) -> None:
        from filelock import FileLock  # It imports asyncio, which `status` can do without.

        self._path = path
        self._lock = FileLock(
            path, mode=0o600, thread_local=False, fallback_to_soft=False, preserve_lock_file=True
        )

    def try_acquire(self) -> bool:
        from filelock import Timeout

        try:
            self._lock.acquire(blocking=False)
        except Timeout:
            return False
        except (OSError, NotImplementedError) as error:
            raise TopicbusError(
                f"Cannot lock {self._path}: {error}. TOPICBUS_HOME must be on a local, writable disk."
            ) from None
        return True

    def release(self) -> None:
        self._lock.release(force=True)
