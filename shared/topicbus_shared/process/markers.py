"""Ending an agent's whole process tree.

Tools leave the agent's process group and outlive it, so they are found by a marker in their environment.
"""

import contextlib
import os
import time

import psutil

MARKER_VARIABLE = "TOPICBUS_RUN"

_GRACE_S = 1.0
_GIVE_UP_S = 5.0


def end_marked(marker: str) -> None:
    """Sends SIGTERM, then SIGKILL, to every process that carries `marker`.

    Blocks until none is left, or for at most `_GIVE_UP_S`.
    """
    started_at = time.monotonic()
    signalled: set[psutil.Process] = set()
    while marker and (waited_s := time.monotonic() - started_at) < _GIVE_UP_S:
        # Look again each round, since a dying tool may have started another.
        found = {process for process in signalled | _find_marked(marker) if _is_live(process)}
        if not found:
            return
        for process in found:
            with contextlib.suppress(psutil.Error):
                if waited_s > _GRACE_S:
                    process.kill()
                elif process not in signalled:
                    process.terminate()
        signalled = found
        time.sleep(0.02)


def _find_marked(marker: str) -> set[psutil.Process]:
    found: set[psutil.Process] = set()
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.environ().get(MARKER_VARIABLE) == marker:
                # Children too: some tools are started with a cleared environment.
                found |= {process, *process.children(recursive=True)}
    return {process for process in found if process.pid != os.getpid()}


def _is_live(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
