"""Files and locks that must be right after a crash.

No temporary file outlives its purpose. On Linux a file has no name while it is written, so the kernel frees
it however its writer ends. Where a temporary name is needed, the writer holds a lock on it, and the next
write in that directory removes every such name that nobody holds.
"""

import contextlib
import errno
import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from topicbus_shared.base.crash import crash_point
from topicbus_shared.base.errors import TopicbusError

TEMPORARY_NAME = re.compile(r"\.topicbus-[0-9a-f]{16}\.new")
_OPEN_FILES = Path("/proc/self/fd")
# How network and FUSE file systems say that they cannot sync a directory.
_CANNOT_SYNC = (errno.EINVAL, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EBADF)


def write_atomically(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Replaces a file, so that readers see the old content or the new, never a part.

    Only this user can read it. With `durable`, it also survives a power cut.
    """
    with writing_atomically(path, durable=durable) as file:
        file.write(data)


@contextlib.contextmanager
def writing_atomically(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Does the same for content that the block writes piece by piece. If it raises, nothing changes."""
    remove_leftovers(path.parent)
    unnamed = _open_unnamed(path.parent)
    with _writing_named(path) if unnamed is None else _writing_unnamed(unnamed, path, durable) as file:
        crash_point("file.write", "before")
        yield file
        _flush(file, durable)
        crash_point("file.write", "after")
    if durable:
        sync_directory(path.parent)


@contextlib.contextmanager
def scratch_folder(directory: Path) -> Iterator[Path]:
    """Makes a private folder in `directory` for the length of the block. Git does not see what is in it."""
    remove_leftovers(directory)
    folder = temporary_path(directory)
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        stack.callback(os.close, _create_held(folder, is_folder=True))
        (folder / ".gitignore").write_text("*\n")
        yield folder


def temporary_path(directory: Path) -> Path:
    """Makes up a name that `remove_leftovers` knows as ours."""
    return directory / f".topicbus-{os.urandom(8).hex()}.new"


def remove_leftovers(directory: Path) -> None:
    """Removes the temporary files and folders that killed processes of ours have left in `directory`."""
    try:
        names = [entry.name for entry in os.scandir(directory) if TEMPORARY_NAME.fullmatch(entry.name)]
    except OSError:
        return
    for path in (directory / name for name in names):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)  # It raises while the writer lives.
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


@contextlib.contextmanager
def _writing_named(path: Path) -> Iterator[BinaryIO]:
    """Gives a file with a temporary name, and renames it `path` after the block."""
    temporary = temporary_path(path.parent)
    try:
        with open(_create_held(temporary), "wb") as file:
            yield file
            try:
                _rename(temporary, path)
            except OSError:
                file.close()  # Folders that are shared from Windows cannot rename an open file.
                _rename(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


@contextlib.contextmanager
def _writing_unnamed(descriptor: int, path: Path, durable: bool) -> Iterator[BinaryIO]:
    """Gives a file that has no name, and names it `path` after the block."""
    temporary = temporary_path(path.parent)
    try:
        with open(descriptor, "r+b") as file:
            yield file
            try:
                is_in_place = _link(descriptor, path, temporary)
            except OSError:  # Some file systems and sandboxes allow no hard link.
                with _writing_named(path) as copy:
                    file.seek(0)
                    shutil.copyfileobj(file, copy)
                    _flush(copy, durable)
                return
            if not is_in_place:
                _rename(temporary, path)
            _flush(file, durable)  # Its count of links has changed since the first sync.
    finally:
        temporary.unlink(missing_ok=True)


def _flush(file: BinaryIO, durable: bool) -> None:
    file.flush()
    if durable:
        os.fsync(file.fileno())


def _rename(temporary: Path, path: Path) -> None:
    crash_point("file.rename", "before")
    temporary.replace(path)
    crash_point("file.rename", "after")


def _open_unnamed(directory: Path) -> int | None:
    """Opens a new file that has no name yet. Returns None if this system or file system cannot."""
    if (flag := getattr(os, "O_TMPFILE", None)) is None or not _OPEN_FILES.is_dir():
        return None
    try:
        descriptor = os.open(directory, flag | os.O_RDWR, 0o600)
    except OSError:
        return None  # If the directory itself is at fault, creating a named file says so.
    _hold(descriptor)
    return descriptor


def _link(descriptor: int, path: Path, temporary: Path) -> bool:
    """Names an open file `path`. If that exists, it is named `temporary`, and the result is False."""
    source = _OPEN_FILES / str(descriptor)
    # Python follows the source's link only if it is given a `src_dir_fd`, which an absolute path ignores.
    try:
        os.link(source, path, src_dir_fd=descriptor)
    except FileExistsError:
        os.link(source, temporary, src_dir_fd=descriptor)
        return False
    return True


def _create_held(path: Path, *, is_folder: bool = False) -> int:
    """Creates and locks a temporary file or folder. Returns its descriptor."""
    while True:  # Until it is locked, another process can take it for a leftover and remove it.
        if is_folder:
            path.mkdir(mode=0o700)
            try:
                descriptor = os.open(path, os.O_RDONLY)
            except FileNotFoundError:
                continue
        else:
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        _hold(descriptor)
        if path.exists():
            return descriptor
        os.close(descriptor)


def _hold(descriptor: int) -> None:
    with contextlib.suppress(OSError):  # On a file system with no locks, `remove_leftovers` removes nothing.
        fcntl.flock(descriptor, fcntl.LOCK_EX)


def sync_directory(path: Path) -> None:
    """Puts a directory's entries on disk, so that a rename in it survives a power cut."""
    try:
        directory = os.open(path, os.O_RDONLY)
    except PermissionError:  # A drop folder can be written and not read.
        return
    try:
        os.fsync(directory)
    except OSError as error:
        if error.errno not in _CANNOT_SYNC:
            raise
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
