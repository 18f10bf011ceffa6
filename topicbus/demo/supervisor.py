"""Keeps the demo's processes running, whichever of them is killed.

The rules:

1. Two leaders run, one of them under `topicbus up`, which serves /open. One leads, and the other is its
   standby, which also ends a frozen leader.
2. A process that was killed starts again at once. One that fails waits longer each time.
3. A follower that exits cleanly may have been disconnected in the chat. It starts again only once a prompt
   waits for it.
4. If the demo itself is killed, so is its simulated Telegram, and all its processes stop.
"""

import contextlib
import os
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from topicbus.demo.samples import isolate
from topicbus.testing import Cluster, Process
from topicbus_follower.git.command import REPOSITORY_VARIABLES
from topicbus_follower.launch import last_log_line
from topicbus_shared.base.waiting import Backoff
from topicbus_shared.process.leader_record import current_leader
from topicbus_shared.process.supervision import LIFELINE_VARIABLE

_UP = ("up",)


class DemoCluster(Cluster):
    """A cluster whose processes stop when this one dies. It owns the pipe by which they notice."""

    def __init__(self, root: Path, port: int) -> None:
        super().__init__(root, port)
        self._lifeline = os.pipe()[0]
        for name in REPOSITORY_VARIABLES:  # They would point git at a repository of the user's.
            self.env.pop(name, None)
        self.for_samples = isolate(self.root)  # The further variables of a process that serves samples.
        self.configure(activity="", dashboard="")  # Back to the defaults: a test cluster has both off.

    def _open(
        self, command: Sequence[str], env: Mapping[str, str], output: IO[bytes]
    ) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            command,
            env={**env, LIFELINE_VARIABLE: str(self._lifeline)},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,  # Ctrl-C then reaches only the demo, which stops them in order.
            pass_fds=[self._lifeline],
        )


@dataclass
class _DemoProcess:
    """One command that should be running, and its latest process."""

    arguments: Sequence[str]
    directory: Path | None  # Set only for a follower.
    env: Mapping[str, str]
    process: Process
    restart_at: float | None = None  # On the monotonic clock. It is set once the exit has been reported.
    backoff: Backoff = field(default_factory=lambda: Backoff(1, 30))


class Supervisor:
    """Owns the leader, the standby and the followers."""

    def __init__(self, cluster: DemoCluster) -> None:
        self._cluster = cluster
        self._children: list[_DemoProcess] = []
        self._leader_pid: int | None = None

    def add_leader(self) -> None:
        self._add(["leader"], None, {})

    def add_up(self) -> None:
        self._add(_UP, None, self._cluster.for_samples)

    def add_follower(self, directory: Path, runner: Sequence[str]) -> None:
        """In a directory of the user's own, git keeps the user's identity, hooks and remotes."""
        env = self._cluster.for_samples if directory.is_relative_to(self._cluster.root) else {}
        self._add(["follow", str(directory), "--no-promote", *runner], directory, env)

    def describe(self) -> list[str]:
        """Lists each process's pid and role."""
        self._note_leader()
        status = self._cluster.read_status()
        roles = {child.process.pid: self._role(child) for child in self._children}
        roles |= dict.fromkeys(status.standbys if status else (), "standby")
        return [f"{pid:>7}  {role}" for pid, role in roles.items()]

    def restart_exited(self) -> Iterator[str]:
        """Starts again what is due, and yields a line for the user about each change."""
        for child in self._children:
            if child.process.running:
                continue
            if child.restart_at is None:
                yield self._note_exit(child)
            if self._is_due(child):
                child.process, child.restart_at = self._cluster.spawn(*child.arguments, **child.env), None
                yield f"Started a new {self._role(child)}: pid {child.process.pid}."
        if self._note_leader():
            yield f"The leader is now pid {self._leader_pid}."

    def stop(self) -> None:
        followers = [child.process for child in self._children if child.directory]
        others = [child.process for child in self._children if not child.directory]
        for group in (followers, others):
            for process in group:
                process.popen.terminate()
                process.resume()  # The user may have frozen it.
            for process in group:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.exit_status()

    def _add(self, arguments: Sequence[str], directory: Path | None, env: Mapping[str, str]) -> None:
        self._children.append(_DemoProcess(arguments, directory, env, self._cluster.spawn(*arguments, **env)))

    def _note_leader(self) -> bool:
        """Reads which process leads. Returns whether that has changed."""
        record = current_leader(self._cluster.home)
        if record is None or record.birth.pid == self._leader_pid:
            return False
        self._leader_pid = record.birth.pid
        return True

    def _note_exit(self, child: _DemoProcess) -> str:
        who, status = f"The {self._role(child)} (pid {child.process.pid})", child.process.exit_status()
        child.restart_at = time.monotonic()
        if status > 0:
            child.restart_at += child.backoff.next()
            return f"{who} failed: {last_log_line(child.process.log_file)}"
        child.backoff.reset()
        if status < 0:
            return f"{who} was killed by signal {-status}."
        return f"{who} has stopped." + " A prompt in its topic starts it again." * bool(child.directory)

    def _is_due(self, child: _DemoProcess) -> bool:
        if child.restart_at is None or time.monotonic() < child.restart_at:
            return False
        if child.directory is None or child.process.exit_status() != 0:
            return True
        status = self._cluster.read_status()
        workspaces = status.workspaces if status else ()
        own = (workspace for workspace in workspaces if Path(workspace.path) == child.directory)
        return any(workspace.waiting and workspace.state == "offline" for workspace in own)

    def _role(self, child: _DemoProcess) -> str:
        if child.directory:
            return f"follower of {child.directory.name}"
        if child.arguments == _UP:
            return "supervisor"
        return "leader" if child.process.pid == self._leader_pid else "standby"
