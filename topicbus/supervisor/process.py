"""The supervisor's child processes: starting one, passing its output on, and noticing its exit.

asyncio's subprocesses would not do, since they cannot take over a child from before an `exec`.
"""

import asyncio
import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from topicbus.supervisor.handover import HandedProcess
from topicbus_follower.launch import TOPICBUS_COMMAND
from topicbus_shared.base.text import clip, printable, redact
from topicbus_shared.base.waiting import wait_for_event
from topicbus_shared.process.logs import write_to_stderr
from topicbus_shared.process.supervision import LIFELINE_VARIABLE, STARTED_VARIABLE

_STOP_TIMEOUT_S = 9.0  # From SIGTERM to SIGKILL: once for the followers, and again for the leader.
_READ_BYTES = 64 * 1024  # What a pipe holds. A longer line is passed on in parts.
_CAUSE_CHARACTERS = 500


class ChildProcess:
    """Owns one child process, and the pipe from its stderr."""

    def __init__(self, pid: int, stderr: int | None, popen: subprocess.Popen[bytes] | None = None) -> None:
        self.pid = pid
        self.stderr = stderr  # None once it is closed.
        self.status: int | None = None
        self.started = (
            asyncio.Event()
        )  # Set once it has imported its code and handles signals, or has exited.
        self.exited = asyncio.Event()
        self._popen = popen  # Kept, or `subprocess` would reap the process itself.
        self._began = time.monotonic()
        self._partial_line = self._error_start = self.last_line = b""
        if stderr is not None:
            os.set_blocking(stderr, False)
            asyncio.get_running_loop().add_reader(stderr, self._pass_output_on)

    @property
    def age_s(self) -> float:
        return time.monotonic() - self._began

    @property
    def cause(self) -> str:
        """Says why it failed: by its last line of stderr, unless a signal ended it."""
        if self.status is not None and self.status < 0:
            return f"It was ended by signal {-self.status} ({signal.strsignal(-self.status)})."
        line = self.last_line.decode(errors="replace").strip().removeprefix("topicbus: ")
        return clip(printable(redact(line)), _CAUSE_CHARACTERS) or f"It ended with status {self.status}."

    def hand_over(self) -> HandedProcess:
        return HandedProcess(self.pid, self.stderr)

    def send_signal(self, number: int) -> None:
        if self.status is None:  # Until it is reaped, no other process can get its pid.
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    async def stop(self) -> None:
        self.send_signal(signal.SIGTERM)
        if not await wait_for_event(self.exited, _STOP_TIMEOUT_S):
            self.send_signal(signal.SIGKILL)
            await wait_for_event(self.exited, 1)

    def reap(self) -> bool:
        """Collects the exit status, if the process has exited. Returns whether it has."""
        pid, status = os.waitpid(self.pid, os.WNOHANG)
        if pid:
            self.status = os.waitstatus_to_exitcode(status)
            if self._popen:
                self._popen.returncode = self.status
            self._pass_output_on()
            self.flush()
            self.started.set()
            self.exited.set()
        return bool(pid)

    def flush(self) -> None:
        """Passes on a line that has no end yet."""
        if self._partial_line:
            self._write(self._partial_line + b"\n")
            self._partial_line = b""

    def _pass_output_on(self) -> None:
        """Copies whole lines to this process's stderr, so that those of two children never mix."""
        if self.stderr is None:
            return
        try:
            data = os.read(self.stderr, _READ_BYTES)
        except BlockingIOError:
            return
        lines, newline, self._partial_line = (self._partial_line + data).rpartition(b"\n")
        self._write(lines + newline)
        if not data or len(self._partial_line) >= _READ_BYTES:
            self.flush()
        if not data:  # Not at the exit already: a program that it started may still write here.
            asyncio.get_running_loop().remove_reader(self.stderr)
            os.close(self.stderr)
            self.stderr = None

    def _write(self, lines: bytes) -> None:
        if lines:
            write_to_stderr(lines)
            for line in filter(None, lines.splitlines()):
                if line.startswith(b"topicbus: "):
                    self._error_start = self.last_line = line
                else:  # An error of several lines has its cause in the first, and its advice in the last.
                    self.last_line = b" ".join(filter(None, (self._error_start, line)))


class Launcher:
    """Starts topicbus commands as children, and reaps them.

    `lifeline` is both ends of a pipe that closes only when the supervisor dies. Each child watches it and
    then stops. One that outlived a killed `up` would hold the locks that the next `up` needs.
    """

    def __init__(self, lifeline: tuple[int, int]) -> None:
        self.changed = asyncio.Event()  # Set when a child starts or exits, or its owner has news of it.
        self._lifeline = lifeline[0]
        self._running: list[ChildProcess] = []
        asyncio.get_running_loop().add_signal_handler(signal.SIGCHLD, self._reap)

    def start(self, arguments: Sequence[str], cwd: Path, stdin: int = subprocess.DEVNULL) -> ChildProcess:
        """Raises `OSError` if the process cannot be made."""
        with contextlib.ExitStack() as write_ends, contextlib.ExitStack() as read_ends:
            stderr, stderr_end = _pipe(read_ends, write_ends)
            started, started_end = _pipe(read_ends, write_ends)
            # A session of its own, so that Ctrl-C reaches only `up`, which stops the children in order.
            popen = subprocess.Popen(
                [*TOPICBUS_COMMAND, *arguments],
                cwd=cwd,
                stdin=stdin,
                stderr=stderr_end,
                start_new_session=True,
                env=os.environ | {LIFELINE_VARIABLE: str(self._lifeline), STARTED_VARIABLE: str(started_end)},
                pass_fds=[self._lifeline, started_end],
            )
            read_ends.pop_all()
        self._running.append(process := ChildProcess(popen.pid, stderr, popen))
        self.changed.set()
        loop = asyncio.get_running_loop()

        def on_started() -> None:
            if os.read(started, 1):  # With no byte it has died, and `reap` follows.
                process.started.set()
            loop.remove_reader(started)
            os.close(started)

        loop.add_reader(started, on_started)
        return process

    def adopt(self, handed: HandedProcess) -> ChildProcess:
        """Takes over a child from before the `exec`."""
        self._running.append(process := ChildProcess(handed.pid, handed.stderr))
        process.started.set()
        return process

    def adopt_the_rest(self) -> None:
        """Reaps the children that exited during the `exec`, and later any that nobody handed over."""
        known = {process.pid for process in self._running}
        for child in psutil.Process().children():
            if child.pid not in known:
                self.adopt(HandedProcess(child.pid, None))
        self._reap()

    def flush(self) -> None:
        for process in self._running:
            process.flush()

    def _reap(self) -> None:
        self._running = [process for process in self._running if not process.reap()]
        self.changed.set()


def _pipe(read_ends: contextlib.ExitStack, write_ends: contextlib.ExitStack) -> tuple[int, int]:
    read_end, write_end = os.pipe()
    read_ends.callback(os.close, read_end)
    write_ends.callback(os.close, write_end)
    return read_end, write_end
