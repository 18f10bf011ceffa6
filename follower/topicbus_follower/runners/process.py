"""An agent's process: started with no shell, its stderr drained, and its exit explained."""

import asyncio
import os
import shlex
import shutil
import signal
from asyncio.subprocess import SubprocessStreamProtocol
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from topicbus_follower.runners.directory import describe_missing
from topicbus_follower.sandbox import Sandbox, SandboxError
from topicbus_shared.base.crash import crash_point
from topicbus_shared.base.errors import ConfigError
from topicbus_shared.base.sizes import MIB, show_mib
from topicbus_shared.base.text import without_colours
from topicbus_shared.base.waiting import wait_for_event
from topicbus_shared.process.markers import own_tree
from topicbus_shared.process.signals import describe_kill, signal_group

MAX_STDERR_BYTES = 256 * MIB  # In one turn.
SHOWN_PAST_LIMIT_CHARS = 4000  # How much of its answer a turn that passed a limit keeps.

_STDERR_BYTES = 1200
_READ_LIMIT_BYTES = 64 * 1024  # Small, so that a full buffer does not hold up the event loop for long.


class StartError(Exception):
    """The program could not be started. The message is for the user."""


class AgentProcess(SubprocessStreamProtocol):
    """Owns one child process, its pipes and the end of its stderr.

    It is not an asyncio `Process`, whose wait() lasts as long as any tool keeps one of the pipes open.
    """

    def __init__(self) -> None:
        super().__init__(limit=_READ_LIMIT_BYTES, loop=asyncio.get_running_loop())
        self.exited = asyncio.Event()
        self.is_finished = asyncio.Event()  # It has exited, or has passed a limit and must be ended.
        self.passed_limit = ""  # In words, such as "16 MiB of output".
        self.on_passed_limit: Callable[[], None] = lambda: None
        self.is_outdated: Callable[[], bool] = lambda: False  # Its sandbox is, so it must start again.
        self.stderr_bytes = 0
        self._stderr_ended = asyncio.Event()
        self._stderr_buffer = b""
        self._subprocess: asyncio.SubprocessTransport

    @classmethod
    async def start(
        cls, command: Sequence[str], cwd: Path, extra_env: Mapping[str, str], sandbox: Sandbox | None = None
    ) -> "AgentProcess":
        crash_point("agent.spawn", "before")
        line, env, confined = command, {**os.environ, **extra_env, "PWD": str(cwd)}, None
        try:
            if sandbox is not None:
                if not is_installed(command, cwd, env.get("PATH")):  # bubblewrap would only exit with 1.
                    raise FileNotFoundError
                confined = sandbox.wrap_agent(command, cwd, env)
                line, env = confined.wrapped
            # In a process session of its own, so that Ctrl-C reaches only the follower, which ends the agent.
            _, process = await asyncio.get_running_loop().subprocess_exec(
                cls, *line, cwd=cwd, env=env, start_new_session=True
            )
        except SandboxError as error:
            raise StartError(str(error)) from None
        except OSError as error:
            if not cwd.is_dir():
                raise StartError(describe_missing(cwd)) from None
            if isinstance(error, FileNotFoundError):
                raise StartError(
                    f"The program {command[0]} was not found. Install it, or fix PATH."
                ) from None
            raise StartError(f"The program {command[0]} cannot be run: {error.strerror}.") from None
        crash_point("agent.spawn", "after")
        if confined is not None:
            process.is_outdated = confined.is_outdated
        return process

    @property
    def pipes(self) -> tuple[asyncio.StreamWriter, asyncio.StreamReader]:
        assert self.stdin is not None and self.stdout is not None
        return self.stdin, self.stdout

    @property
    def pid(self) -> int:
        return self._subprocess.get_pid()

    @property
    def status(self) -> int | None:
        return self._subprocess.get_returncode()

    async def stderr_tail(self) -> str:
        """Formats the end of stderr as a paragraph to add to a message. It is empty if stderr was."""
        await wait_for_event(self._stderr_ended, 0.5 if self.exited.is_set() else 0)
        stderr = without_colours(self._stderr_buffer.decode(errors="replace")).strip()
        return f"\n\nIts last words on stderr:\n{stderr}" if stderr else ""

    async def describe_exit(self) -> str:
        """Describes the exit as a sentence without its subject, such as `exited with status 4`."""
        await wait_for_event(self.is_finished, 1)
        if self.passed_limit:
            how = f"was ended after {self.passed_limit}, which is the limit. Check why it prints so much"
        elif self.status is None:
            how = "closed its output"
        elif self.status < 0:
            how = describe_kill(-self.status)
        else:
            how = f"exited with status {self.status}"
        return f"{how}.{await self.stderr_tail()}"

    def stop_reading(self, passed_limit: str) -> None:
        """Leaves a process that has printed too much blocked on its pipes, until its owner ends it.

        While it lives, the processes that it has started can be found.
        """
        if self.passed_limit:
            return
        self.passed_limit = passed_limit
        for fd in (1, 2):
            if isinstance(pipe := self._subprocess.get_pipe_transport(fd), asyncio.ReadTransport):
                pipe.pause_reading()
        self.is_finished.set()
        self.on_passed_limit()

    async def stop(self) -> None:
        """Ends the process group with SIGTERM, and then with SIGKILL if the process is still running."""
        for number in (signal.SIGTERM, signal.SIGKILL):
            if not self.exited.is_set():
                signal_group(self.pid, number)
                await wait_for_event(self.exited, 2)
        self._subprocess.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        assert isinstance(transport, asyncio.SubprocessTransport)
        self._subprocess = transport
        own_tree.note_session(self.pid)

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        if fd == 2 and isinstance(data, bytes):  # An unread stderr would fill up and hang the agent.
            self._stderr_buffer = (self._stderr_buffer + data)[-_STDERR_BYTES:]
            self.stderr_bytes += len(data)
            if self.stderr_bytes > MAX_STDERR_BYTES:
                self.stop_reading(f"{show_mib(MAX_STDERR_BYTES)} of output on stderr")
        else:
            super().pipe_data_received(fd, data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 2:
            self._stderr_ended.set()
        super().pipe_connection_lost(fd, exc)

    def process_exited(self) -> None:
        super().process_exited()
        own_tree.note_session(self.pid)  # What it leaves behind. Later, the pid could be another's.
        self.exited.set()
        self.is_finished.set()


def is_installed(command: Sequence[str], cwd: Path, search_path: str | None = None) -> bool:
    program = str(cwd / command[0]) if os.sep in command[0] else command[0]
    return bool(shutil.which(program, path=search_path))


def command_label(command: Sequence[str]) -> str:
    """Names a command by its program or Python module. The arguments are left out: one may be a secret."""
    return (
        command[command.index("-m") + 1]
        if "-m" in command[1:-1] and "python" in command[0]
        else Path(command[0]).name
    )


def parse_command(line: str, flag: str, start: Path = Path()) -> list[str]:
    """Splits a command line as a shell would. `flag` names the line's source in a `ConfigError`."""
    try:
        command = shlex.split(line)
    except ValueError as error:
        raise ConfigError(f"Cannot read the command after {flag}: {error}. Check its quotes.") from None
    if not command:
        raise ConfigError(f"{flag} needs a command.")
    program = os.path.expanduser(command[0])
    # A relative program is looked for from `start` first, and else in the workspace's directory.
    is_there = os.sep in program and os.path.isfile(start / program)
    return [os.path.abspath(start / program) if is_there else program, *command[1:]]
