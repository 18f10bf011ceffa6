"""Signals to a child's process group, and the words for a death by signal."""

import contextlib
import os
import signal


def signal_group(pid: int, number: signal.Signals) -> None:
    """Signals the process group that `pid` leads, unless it has ended."""
    with contextlib.suppress(ProcessLookupError, PermissionError):  # macOS refuses a group of zombies.
        os.killpg(pid, number)


def describe_kill(number: int) -> str:
    """Words a death by this signal, as a sentence without its subject or full stop."""
    return f"was killed by signal {number} ({signal.strsignal(number)})"
