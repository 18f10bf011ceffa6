"""Small files and locks that must be right after a crash."""

import os
from pathlib import Path

from topicbus_shared.base.errors import TopicbusError


def write_atomically(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Replaces a file, so that readers see the old content or the new, never a part.

    Only this user can read it. With `durable`, it also survives a power cut.
    """
    temporary = path.with_name(f"{path.name}.{os.getpid()}.new")
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
            file.write(data)
            file.flush()
            if durable:
                os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    if durable:
        sync_directory(path.parent)


def sync_directory(path: Path) -> None:
    """Puts a directory's entries on disk, so that a rename in it survives a power cut."""
    directory = os.open(path, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)


def inode(path: Path) -> int | None:
    """Reads a file's inode number, which changes if the file is replaced. Returns None if it is missing."""
    try:
        return path.stat().st_ino
    except FileNotFoundError:
        return None


class Lock:
    """Owns a kernel lock on one file. Unlike a marker file, it is released when its holder is killed."""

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
