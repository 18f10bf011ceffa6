"""Runs one of this machine's own shell commands, within limits.

It has no terminal and no input, so it cannot wait on a hidden prompt. Whatever it starts ends with it. It
carries the follower's marker too, so the journal's next owner ends it if the follower is killed.
"""

import asyncio
import contextlib
import os
import re
import secrets
import subprocess
import time
from collections.abc import Mapping
from enum import Enum, auto
from pathlib import Path
from typing import assert_never

import psutil
from msgspec import Struct

from topicbus_follower.git import confinement
from topicbus_follower.sandbox import SandboxError
from topicbus_shared.base.sizes import MIB, show_mib
from topicbus_shared.base.text import last_lines, printable, redact, without_colours
from topicbus_shared.base.waiting import race, wait_for_event
from topicbus_shared.config.agents import is_named_as_secret
from topicbus_shared.process.markers import end_processes, own_tree
from topicbus_shared.process.signals import describe_kill

MAX_OUTPUT_BYTES = 256 * MIB
KEPT_OUTPUT_BYTES = MIB

_TAG_VARIABLE = "TOPICBUS_COMMAND"
_TAIL_LINES, _TAIL_CHARS = 20, 1500
_ASSIGNMENT = re.compile(r"""(?<![\w-])(\w+)=(?:"([^"$]*)"|'([^']*)'|([^\s;&|"'$]+))""")


class CommandEnd(Enum):
    EXITED = auto()
    STOPPED = auto()
    TIMED_OUT = auto()
    TOO_MUCH_OUTPUT = auto()
    NOT_STARTED = auto()


class CommandResult(Struct, frozen=True):
    end: CommandEnd
    status: int | None
    seconds: float
    output: str  # The end of stdout and stderr together, as a terminal would leave it, and with no secrets.

    @property
    def succeeded(self) -> bool:
        return self.end is CommandEnd.EXITED and self.status == 0

    @property
    def tail(self) -> str:
        """As much of the output's end as a message should show."""
        return last_lines(self.output, _TAIL_LINES, _TAIL_CHARS)

    @property
    def duration(self) -> str:
        if self.seconds < 1:
            return f"{max(self.seconds, 0.1):.1f} s"
        return f"{self.seconds:.0f} s" if self.seconds < 120 else f"{self.seconds / 60:.0f} min"

    def describe(self) -> str:
        """Says how it ended, as a sentence without its subject or full stop."""
        match self.end:
            case CommandEnd.EXITED if self.status is not None and self.status < 0:
                return describe_kill(-self.status)
            case CommandEnd.EXITED:
                return f"exited with status {self.status} after {self.duration}"
            case CommandEnd.STOPPED:
                return f"was stopped after {self.duration}"
            case CommandEnd.TIMED_OUT:
                return f"was ended after {self.duration}, which is its time limit"
            case CommandEnd.TOO_MUCH_OUTPUT:
                return f"was ended after {show_mib(MAX_OUTPUT_BYTES)} of output, which is the limit"
            case CommandEnd.NOT_STARTED:
                return "could not be started"
            case _:
                assert_never(self.end)


class _OutputKeeper(asyncio.SubprocessProtocol):
    """Owns the end of a process's output. Unlike an asyncio `Process`, it sees an exit with pipes open."""

    def __init__(self) -> None:
        self.kept = bytearray()
        self.total_bytes = 0
        self.is_over = asyncio.Event()  # It has exited, or has printed too much.
        self.is_closed = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.total_bytes += len(data)
        self.kept += data
        del self.kept[:-KEPT_OUTPUT_BYTES]
        if self.total_bytes > MAX_OUTPUT_BYTES:
            self.is_over.set()

    def process_exited(self) -> None:
        self.is_over.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.is_closed.set()


async def run_shell_command(
    command: str,
    cwd: Path,
    *,
    timeout_s: float,
    stop: asyncio.Event,
    env: Mapping[str, str] | None = None,
    token: str = "",
) -> CommandResult:
    """Runs `command` with sh until it exits, passes a limit, `stop` is set or this is cancelled."""
    if stop.is_set():
        return CommandResult(CommandEnd.STOPPED, None, 0, "")
    tag, began = secrets.token_hex(8), time.monotonic()
    env = {**os.environ, **(env or {}), "PWD": str(cwd), "GIT_TERMINAL_PROMPT": "0", _TAG_VARIABLE: tag}
    try:
        line, env = confinement.prepare(("/bin/sh", "-c", command), cwd, env, confinement.Purpose.USER)
        process, output = await asyncio.get_running_loop().subprocess_exec(
            _OutputKeeper,
            *line,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except SandboxError as error:
        return CommandResult(CommandEnd.NOT_STARTED, None, 0, str(error))
    except OSError as error:
        return CommandResult(CommandEnd.NOT_STARTED, None, 0, f"{error.filename or 'sh'}: {error.strerror}")
    except asyncio.CancelledError:  # asyncio has killed the shell, but not what that may have started.
        await asyncio.to_thread(end_processes, lambda: _started_by(None, tag))
        raise
    with contextlib.closing(process):
        own_tree.note_session(pid := process.get_pid())
        try:
            await race(output.is_over.wait(), stop.wait(), asyncio.sleep(timeout_s))
            status, seconds = process.get_returncode(), time.monotonic() - began
            if status is not None:
                end = CommandEnd.EXITED
            elif output.is_over.is_set():
                end = CommandEnd.TOO_MUCH_OUTPUT
            else:
                end = CommandEnd.STOPPED if stop.is_set() else CommandEnd.TIMED_OUT
        finally:
            await asyncio.to_thread(end_processes, lambda: _started_by(pid, tag))
        await wait_for_event(output.is_closed, 1)
    was_cut = output.total_bytes > len(output.kept)
    text = await asyncio.to_thread(readable, bytes(output.kept), token, was_cut=was_cut, command=command)
    return CommandResult(end, status, seconds, text)


def without_secrets(text: str, command: str, token: str) -> str:
    """Hides the bot's token, and the variables that are named as secrets: inherited, or set in `command`."""
    assigned = [(name, "".join(values)) for name, *values in _ASSIGNMENT.findall(command)]
    # The longest goes first, since one may be a part of another.
    for name, value in sorted([*os.environ.items(), *assigned], key=lambda variable: -len(variable[1])):
        if is_named_as_secret(name, value) and not os.path.exists(value):
            text = text.replace(value, f"<{name}>")
    return redact(text, token)


def _started_by(pid: int | None, tag: str) -> set[psutil.Process]:
    """Finds the shell's process session, the daemons that have left it, and the children of both."""
    found: set[psutil.Process] = set()
    for other in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(other)
            if process not in found and (
                os.getsid(other) == pid or process.environ().get(_TAG_VARIABLE) == tag
            ):
                found |= {process, *process.children(recursive=True)}
    return found


def readable(output: bytes, token: str, *, was_cut: bool, command: str = "") -> str:
    text = without_colours(output.decode(errors="replace"))
    if was_cut:  # The cut may have gone through a secret, whose rest would not be recognised.
        text = text[1000:]
    text = without_secrets(text, command, token)  # As after `set -x`.
    # A progress bar redraws its line after a carriage return.
    lines = (line.rstrip("\r").rpartition("\r")[2].rstrip() for line in text.split("\n"))
    return printable("\n".join(lines).strip("\n"), keep="\n\t")
