"""Finds and ends the processes that a follower's agent has started.

Tools leave the agent's process group and outlive it. So a process is the agent's if:

1. it carries the follower's marker in its environment;
2. it is known from an earlier look, by its birth identity, so a reused pid is not mistaken for it;
3. its parent is the agent's; or
4. it is in a process session, and so in a process group, that one of the agent's processes began. A session
   id is a pid and may be reused too, so it counts only while a process known to be in it is still there.

macOS hides the environment of system programs. There the follower also notes each agent as it starts and
exits, and looks at intervals, so that rules 2 to 4 have something to start from.
"""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

import psutil

from topicbus_protocol.items import BirthIdentity
from topicbus_shared.process.birth import Liveness, birth_of, liveness, process_clock_s

MARKER_VARIABLE = "TOPICBUS_RUN"
HIDES_ENVIRONMENTS = sys.platform != "linux"

_GRACE_S = 1.0
_GIVE_UP_S = 5.0
_IMPORTED_S = process_clock_s()


class KnownProcess(NamedTuple):
    birth: BirthIdentity
    session: int  # Its process session, if the agent or a tool began that. Otherwise 0.


class FoundProcess(NamedTuple):
    process: psutil.Process
    parent: int
    session: int


class ProcessTree:
    """Owns what is known of one agent's processes."""

    def __init__(self, known: Iterable[KnownProcess] = ()) -> None:
        self._known = set(known)

    @property
    def known(self) -> frozenset[KnownProcess]:
        return frozenset(self._known)

    def note_session(self, leader_pid: int) -> None:
        """Notes a child that leads a session, and its members. Call it as the child starts or is reaped."""
        if HIDES_ENVIRONMENTS:
            for pid in psutil.pids():
                with contextlib.suppress(psutil.Error, OSError):
                    if os.getsid(pid) == leader_pid:
                        self._known.add(KnownProcess(birth_of(pid), leader_pid))

    def find(self, marker: str = "") -> dict[int, FoundProcess]:
        """Finds the processes by pid, and knows them from then on. No marker skips rule 1."""
        earlier, table = self.known, _read_process_table()
        alive = [
            known for known in earlier if known.birth.pid in table and liveness(known.birth) is Liveness.ALIVE
        ]
        pids = {known.birth.pid for known in alive}
        pids |= {pid for pid, found in table.items() if marker and _is_marked(found, marker)}
        sessions = {known.session for known in alive if known.session == table[known.birth.pid].session}
        while more := {
            pid
            for pid, found in table.items()
            if pid not in pids
            and (found.parent in pids or found.session in pids or found.session in sessions)
        }:
            pids |= more
        latest = set()
        for pid in pids:
            process, _, session = table[pid]
            with contextlib.suppress(psutil.Error, OSError):
                birth = birth_of(pid)
                if process.is_running():  # Otherwise that birth may be another process's.
                    latest.add(KnownProcess(birth, session if session in pids | sessions else 0))
        # In place, since this runs in a thread and `note_session` may have added to it meanwhile.
        self._known |= latest
        self._known -= earlier - latest
        return {pid: table[pid] for pid in pids}


own_tree = ProcessTree()  # Of the agent that this process runs. Like the marker, there is one per process.


def end_marked(marker: str, known: Iterable[KnownProcess] = ()) -> list[str]:
    """Ends every process of the agent that has this marker. Returns their programs' names."""
    if not marker:
        return []
    tree = own_tree if _is_own(marker) else ProcessTree(known)
    return end_processes(lambda: {found.process for found in tree.find(marker).values()})


def end_processes(find: Callable[[], set[psutil.Process]]) -> list[str]:
    """Sends SIGTERM, then SIGKILL, to all that `find` returns. Returns their programs' names, sorted.

    Blocks until none is left, or for at most `_GIVE_UP_S`. psutil signals no pid that has been reused.
    """
    started_at = time.monotonic()
    signalled: set[psutil.Process] = set()
    names: set[str] = set()
    while (waited_s := time.monotonic() - started_at) < _GIVE_UP_S:
        # Look again each round, since a dying tool may have started another.
        found = {process for process in signalled | find() if is_live(process)}
        if not found:
            break
        # All names first: the end of one process may end the next.
        new_names = {process: program_name(process) for process in found - signalled}
        for process in found:
            with contextlib.suppress(psutil.Error):
                if waited_s > _GRACE_S:
                    process.kill()
                elif process not in signalled:
                    process.terminate()
                names.add(new_names.get(process, ""))
        signalled = found
        time.sleep(0.02)
    return sorted(names - {""})


def _read_process_table() -> dict[int, FoundProcess]:
    """Reads every process but this one."""
    table = {}
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            # Session 0 is the kernel's, or began outside this PID namespace. No rule may match it.
            table[pid] = FoundProcess(process, process.ppid() or -1, os.getsid(pid) or -1)
    table.pop(os.getpid(), None)
    return table


def _is_marked(found: FoundProcess, marker: str) -> bool:
    with contextlib.suppress(psutil.Error, OSError):
        if environment := found.process.environ():
            return environment.get(MARKER_VARIABLE) == marker
    # A handler's child inherits the marker, whether or not it shows. A leader or a follower that this one
    # starts has a session of its own, and an older child was left by a script that ran `exec topicbus`.
    with contextlib.suppress(psutil.Error, OSError):
        is_child = found.parent == os.getpid() and found.session == os.getsid(0)
        return is_child and _is_own(marker) and birth_of(found.process.pid).started_s > _IMPORTED_S
    return False


def _is_own(marker: str) -> bool:
    return os.environ.get(MARKER_VARIABLE) == marker


def program_name(process: psutil.Process) -> str:
    """Names the program alone. Some put their arguments in their name, and one may be a secret."""
    with contextlib.suppress(psutil.Error, OSError):
        name = process.name().partition(" ")[0]
        return os.path.basename(process.exe()) if name == "MainThread" else name  # Node 24 has that name.
    return ""


def is_live(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
