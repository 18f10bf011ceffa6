"""Birth identity: who a process is, and whether it is alive, dead or unverifiable."""

import contextlib
import functools
import os
import socket
import sys
import time
from enum import StrEnum
from pathlib import Path

import psutil

from topicbus_protocol.items import BirthIdentity

_TICK_S = 0.005  # Half of the kernel's clock tick: below it, two start times are the same one.
_BOOT_TIME_AT_IMPORT = psutil.boot_time()


class Liveness(StrEnum):
    ALIVE = "alive"
    DEAD = "dead"
    UNVERIFIABLE = "unverifiable"


def own_birth() -> BirthIdentity:
    return birth_of(os.getpid())


def birth_of(pid: int) -> BirthIdentity:
    """Reads the identity of a process in this PID namespace."""
    return BirthIdentity(*_host_boot_namespace(), pid=pid, started_s=_started_s(pid))


def liveness(birth: BirthIdentity) -> Liveness:
    """Checks whether a process still runs.

    Only DEAD lets anyone take what the process held, so every doubt is UNVERIFIABLE.
    """
    host, boot, namespace = _host_boot_namespace()
    if not boot or not birth.boot:
        return Liveness.UNVERIFIABLE
    if birth.boot != boot:
        return Liveness.DEAD if birth.host == host else Liveness.UNVERIFIABLE
    if birth.namespace != namespace:  # The same boot is the same host, whatever it is called now.
        return Liveness.UNVERIFIABLE
    try:
        if abs(_started_s(birth.pid) - birth.started_s) > _TICK_S:
            return Liveness.DEAD if _start_times_are_comparable() else Liveness.UNVERIFIABLE
        # is_running() is true for a zombie, so ask for the status.
        has_exited = psutil.Process(birth.pid).status() in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
    except psutil.NoSuchProcess:
        return Liveness.UNVERIFIABLE if _is_hidden(birth.pid) else Liveness.DEAD
    except (psutil.AccessDenied, OSError):
        return Liveness.UNVERIFIABLE
    return Liveness.DEAD if has_exited else Liveness.ALIVE


def process_clock_s() -> float:
    """Reads the clock that `BirthIdentity.started_s` is on.

    On Linux that is the time since boot. `time.time()` would not do: psutil's start times rest on a boot
    time in whole seconds, and move when the clock is set.
    """
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    return time.time()


def started_before(started_s: float, moment_s: float) -> bool:
    """Checks that a process surely started before a moment. Start times are rounded down to a tick."""
    return started_s + 2 * _TICK_S <= moment_s


def _started_s(pid: int) -> float:
    """Reads a process's start time, in a form that setting the clock does not change."""
    if sys.platform != "linux":
        return psutil.Process(pid).create_time()  # Fixed when the process starts.
    while True:
        # On Linux both move when the clock is set; their difference does not, unless it is set right now.
        boot_time = psutil.boot_time()
        created = psutil.Process(pid).create_time()
        if psutil.boot_time() == boot_time:
            return round(created - boot_time, 3)


def _start_times_are_comparable() -> bool:
    """Checks that the clock was not set since psutil's import, which shifts start times on macOS."""
    return sys.platform == "linux" or psutil.boot_time() == _BOOT_TIME_AT_IMPORT


def _is_hidden(pid: int) -> bool:
    """Checks for another user's process that `hidepid` hides in /proc. It still refuses signals."""
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


@functools.cache
def _host_boot_namespace() -> tuple[str, str, str]:
    """Reads this process's host, boot id and namespaces."""
    if sys.platform != "linux":
        import subprocess

        sysctl = subprocess.run(["/usr/sbin/sysctl", "-n", "kern.bootsessionuuid"], capture_output=True)
        return socket.gethostname(), sysctl.stdout.decode().strip(), ""
    namespaces = []
    for kind in ("pid", "time"):  # A time namespace shifts the start times that /proc shows.
        with contextlib.suppress(OSError):
            namespaces.append(os.readlink(f"/proc/self/ns/{kind}"))
    host = f"{socket.gethostname()} {_read_or_empty('/etc/machine-id')}".strip()
    return host, _read_or_empty("/proc/sys/kernel/random/boot_id"), " ".join(namespaces)


def _read_or_empty(path: str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""
