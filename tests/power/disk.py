"""A directory that stands for a disk, and forgets what was not synced when its power is cut.

Processes use the directory as usual, and shim.c tells this module of each sync. The rules:

- A sync of a file keeps its bytes, mode and time, and not its name. That is all that SQLite's WAL needs:
  the WAL is a file like any other, and its index is mapped memory that nobody syncs.
- A sync of a directory keeps its entries, and not what they name. So a new file, a rename, a link, an unlink
  and a new directory each last only once the directory that holds the name is synced.
- A write-out (`sync_file_range` of a whole file, as in git's batch mode) puts the file in the drive's cache.
  The next sync of any file keeps it.
- `sync` and `syncfs` keep everything. `O_SYNC` and `msync` keep nothing.
- A file that was never synced is empty, and so is such a directory.

What becomes of the rest is the cut's `Loss`.

This is harsher than ext4 or XFS, which keep changes of names in order, commit them with a sync of the file,
and keep both ends of a rename when one of its directories is synced. POSIX promises none of that.

It is kinder than a real disk in that a sync is whole and never lies, a write-out includes the file's length,
synced bytes never rot, nothing tears within a page, no file shows another's old bytes, and a name or a page
comes back only as it was last synced or as it was at the cut, never as it was in between.
"""

import enum
import fcntl
import os
import re
import resource
import shutil
import socket
import stat
import subprocess
import sys
import tempfile
import threading
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

PAGE_BYTES = 4096
_FIRST_PIN = 1024  # `select` takes only descriptors below this, so those are left for others.


class Loss(enum.Enum):
    ALL = "all"  # Only what was synced is left.
    DATA = "data"  # Every change of a name reached the disk, and no unsynced byte did.
    SOME = (
        "some"  # By chance, each file has its old or new names, and its old or new bytes, or pages of both.
    )


@dataclass(frozen=True)
class File:
    data: bytes
    mode: int
    mtime_ns: int


def why_unavailable():
    """Says what this machine lacks for the shim, or returns None."""
    if sys.platform != "linux":
        return "the power-loss shim needs Linux, for LD_PRELOAD and /proc"
    if not shutil.which("cc"):
        return "the power-loss shim needs a C compiler as `cc` (on Debian: apt-get install gcc libc6-dev)"
    return None


def build_shim(directory):
    library, source = directory / "shim.so", Path(__file__).with_name("shim.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-Wall", "-o", library, source, "-ldl"], check=True)
    return library


class Disk:
    """Owns the record of what is synced under `root`, and the socket that the shim reports to."""

    def __init__(self, root, shim, *, syncs=True):
        self.root = root
        self.steps = Counter()  # The calls that it has let through, by kind.
        self.is_cut = threading.Event()
        self.cut_at = ""  # The call that the last cut came before.
        self._sockets = Path(tempfile.mkdtemp(prefix="disk-", dir="/tmp"))  # $TMPDIR may be too long.
        self.env = {
            "LD_PRELOAD": str(shim),
            "POWER_DISK": str(self._sockets / "socket"),
            "POWER_SYNCS": "on" if syncs else "off",
        }
        # By inode. A pin is an open descriptor: it keeps a deleted file readable, and its number unused.
        self._pins, self._synced, self._cached = {}, {}, {}
        self._fuse = None  # How many more steps pass, and which ones count.
        self._held = []  # The callers since the cut, which get no answer.
        self._lock = threading.Lock()
        self._listener = self._server = self._error = None
        hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))

    def switch_on(self):
        """Takes all that is there now as synced, and starts to answer."""
        self._forget()
        self._sync_tree(self._pin(self.root))
        self.is_cut.clear()
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(self.env["POWER_DISK"])
        self._listener.listen(128)
        self._server = threading.Thread(target=self._serve, daemon=True)
        self._server.start()

    def cut_after(self, steps, matching=""):
        """Lets this many more steps through, and cuts before the next.

        A step is a sync or a change of a name, such as "rename repo/a". Only those count in which the
        regular expression is found.
        """
        with self._lock:
            self._fuse = steps, matching

    def disarm(self):
        with self._lock:
            self._fuse = None

    def cut(self):
        """From now on nothing is kept, and a process that takes a step waits there to be killed."""
        with self._lock:
            if not self.is_cut.is_set():
                self._cut("rest")

    def lose(self, loss, rng):
        """Leaves in the directory what survives the cut. Call it once every process has ended."""
        self._stop_serving()
        if self._error:
            raise self._error
        # One toss for all the names of an inode, so that chance splits no rename.
        keeps_new_name = defaultdict(lambda: rng.random() < 0.5 if loss is Loss.SOME else loss is Loss.DATA)
        _put_back(self.root, self._survivor(self._pin(self.root), loss, rng, keeps_new_name))

    def close(self):
        self.cut()
        self._stop_serving()
        self._forget()
        shutil.rmtree(self._sockets)

    def _cut(self, moment):
        self.cut_at, self._fuse = moment, None
        self.is_cut.set()

    def _stop_serving(self):
        if self._listener:
            self._listener.shutdown(socket.SHUT_RDWR)
            self._server.join()
            for each in (self._listener, *self._held):
                each.close()
            self._held.clear()
            os.unlink(self.env["POWER_DISK"])
            self._listener = None

    def _serve(self):
        while True:
            try:
                caller, _ = self._listener.accept()
            except OSError:
                return
            message = b"" if self.is_cut.is_set() else caller.recv(8192)
            with self._lock:
                try:
                    if message and self._step(*os.fsdecode(message).split("\0")):
                        caller.send(b".")
                except (FileNotFoundError, ProcessLookupError, ConnectionError):
                    pass  # The caller was killed meanwhile.
                except OSError as error:
                    self._error = error
                    self._cut("a failure of the test's disk")
                if self.is_cut.is_set():
                    self._held.append(caller)  # Were it to die now, its parent would see that and react.
                else:
                    caller.close()

    def _step(self, call, place, name):
        """Carries out one call. Returns whether its caller may go on."""
        if self.is_cut.is_set():
            return False
        path = os.path.normpath(os.path.join(os.readlink(place), name))
        if call != "syncfs" and not Path(path).is_relative_to(self.root):
            return True
        step = f"{call} {os.path.relpath(path, self.root)}"
        if self._fuse and re.search(self._fuse[1], step):
            if not self._fuse[0]:
                self._cut(step)
                return False
            self._fuse = self._fuse[0] - 1, self._fuse[1]
        self.steps[call] += 1
        if call in ("write-out", "fsync"):
            inode = self._pin(place, follow=True)
            self._cached[inode] = self._read(inode)
        if call in ("fsync", "syncfs"):
            self._synced |= self._cached
            self._cached.clear()
        if call == "syncfs":
            self._sync_tree(self._pin(self.root))
        return True

    def _pin(self, path, follow=False):
        descriptor = os.open(path, os.O_PATH | (0 if follow else os.O_NOFOLLOW))
        try:
            if (inode := os.fstat(descriptor).st_ino) not in self._pins:
                self._pins[inode] = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _FIRST_PIN)
            return inode
        finally:
            os.close(descriptor)

    def _forget(self):
        for descriptor in self._pins.values():
            os.close(descriptor)
        self._pins, self._synced, self._cached = {}, {}, {}

    def _read(self, inode):
        """Reads an inode as it is now: a `File`, a directory's inodes by name, a link's target, or None."""
        status, path = os.fstat(self._pins[inode]), Path(f"/proc/self/fd/{self._pins[inode]}")
        if stat.S_ISREG(status.st_mode):
            return File(path.read_bytes(), stat.S_IMODE(status.st_mode), status.st_mtime_ns)
        if stat.S_ISLNK(status.st_mode):
            return os.readlink("", dir_fd=self._pins[inode])
        if not stat.S_ISDIR(status.st_mode):
            return None  # A socket.
        entries = {}
        for name in os.listdir(path) if status.st_nlink else ():
            try:
                entries[name] = self._pin(path / name)
            except FileNotFoundError:
                continue  # A call that was let through earlier has just removed it.
        return entries

    def _sync_tree(self, inode):
        self._synced[inode] = now = self._read(inode)
        for child in now.values() if isinstance(now, dict) else ():
            self._sync_tree(child)

    def _survivor(self, inode, loss, rng, keeps_new_name):
        """Works out what is left of an inode. Returns it with its content, which nests for a directory."""
        now = self._read(inode)
        if isinstance(now, File):
            synced = self._synced.get(inode, File(b"", now.mode, now.mtime_ns))
            if loss is Loss.SOME and synced != now:
                return inode, rng.choice([synced, now, _torn(synced, now, rng)])
            return inode, synced
        if not isinstance(now, dict):
            return inode, now
        synced, entries = self._synced.get(inode, {}), {}
        for name, newest in sorted((synced | now).items()):
            if child := (now if keeps_new_name[newest] else synced).get(name):
                entries[name] = self._survivor(child, loss, rng, keeps_new_name)
        return inode, entries


def _torn(old, new, rng):
    """Has the length of either version, and each page from either. A page that one lacks is zeros."""
    size = len(rng.choice([old, new]).data)
    pages = (
        rng.choice([old, new]).data[start : start + PAGE_BYTES].ljust(PAGE_BYTES, b"\0")
        for start in range(0, size, PAGE_BYTES)
    )
    return File(b"".join(pages)[:size], new.mode, new.mtime_ns)


def _put_back(path, survivor):
    """Changes only what differs, so that the rest keeps its inode and times, as after a real restart."""
    inode, content = survivor
    if os.path.lexists(path) and path.lstat().st_ino != inode:
        _remove(path)
    if isinstance(content, dict):
        path.mkdir(exist_ok=True)
        for name in set(os.listdir(path)) - content.keys():
            _remove(path / name)
        for name, child in content.items():
            _put_back(path / name, child)
    elif isinstance(content, File):
        if path.exists():
            status = path.stat()
            if content == File(path.read_bytes(), stat.S_IMODE(status.st_mode), status.st_mtime_ns):
                return
            path.chmod(0o600)  # Git's objects are read-only.
        path.write_bytes(content.data)
        path.chmod(content.mode)
        os.utime(path, ns=(content.mtime_ns, content.mtime_ns))
    elif content and not path.is_symlink():
        path.symlink_to(content)


def _remove(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()
