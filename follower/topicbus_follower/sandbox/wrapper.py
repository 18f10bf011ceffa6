"""Turns a command into one that runs in a workspace's sandbox.

What is started is bubblewrap. Its child is the first process of a new pid namespace, which starts the command
and adopts its orphans. The first exits with the command, and the second once nothing is left inside.
"""

import contextlib
import functools
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from topicbus_follower.sandbox.mounts import Access, Mount, SandboxError

PROGRAM = "bwrap"

_ISOLATION = ("--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL")
_DEVICES = ("--dev", "/dev", "--proc", "/proc")
_LOADER_VARIABLES = ("LD_", "GCONV_PATH")


class Wrapped(NamedTuple):
    command: list[str]
    env: dict[str, str]


class WrappedAgent(NamedTuple):
    wrapped: Wrapped
    is_outdated: Callable[[], bool]  # A protected file or its login was replaced, so it must start again.


class Sandbox:
    """Owns the rules that hold for every command of one workspace. A follower without one loads no more."""

    def __init__(self, workspace: Path, private: Path | None = None, writable: Sequence[Path] = ()) -> None:
        """`private` is for its /tmp and its caches. `writable` are further paths."""
        self.workspace = workspace
        self.private = private
        self.writable = (workspace, *writable)
        self.variables: dict[str, str] = {}  # Set for every command.
        self._sources: list[Callable[[], Iterable[Mount]]] = []
        self._programs: dict[str, list[Mount]] = {}  # For each value of PATH.

    def add_mounts(self, source: Callable[[], Iterable[Mount]]) -> None:
        """Adds rules for every later command. `source` is called at each start, so it must be quick."""
        self._sources.append(source)

    def can_write(self, path: Path) -> bool:
        """Checks whether the path is in, or leads through, the workspace or a path listed as writable."""
        from topicbus_follower.sandbox.layout import route_to

        real, links = route_to(path.absolute())
        return any(step.is_relative_to(top) for step in (real, *links) for top in self.writable)

    def trusted_path(self) -> str:
        """Gives PATH for what runs outside: without the folders that the agent can fill, such as its venv."""
        folders = filter(os.path.isabs, os.get_exec_path())
        return os.pathsep.join(path for path in folders if not self.can_write(Path(path))) or os.defpath

    def guarded_paths(self) -> list[Path]:
        """Lists the real paths that no command may change, with all that is below them."""
        mounts = (mount for source in self._sources for mount in source())
        return [Path(os.path.realpath(mount.path)) for mount in mounts if mount.access is Access.GUARD]

    def wrap(
        self, command: Sequence[str], cwd: Path, env: Mapping[str, str], mounts: Iterable[Mount] = ()
    ) -> Wrapped:
        """Gives what to start in place of `command` and its whole `env`. `mounts` are for it alone.

        Start it in a process session of its own, which keeps it from the terminal. Raises `SandboxError`.
        """
        return self._wrap(command, cwd, env, mounts)[0]

    def wrap_agent(self, command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> WrappedAgent:
        """Wraps an agent, with its sessions and its login, and with the files that its command names."""
        from topicbus_follower.sandbox import agent_files, machine

        programs = machine.Programs(machine.user_home(env), self.writable)
        named = [path for path in map(Path, command[1:]) if programs.can_show(path) and os.path.isfile(path)]
        self._programs.clear()  # The user may have installed the agent since.

        def mounts() -> Iterable[Mount]:
            yield from (Mount(path, Access.READ) for path in named)
            if self.private is not None:
                yield from agent_files.agent_mounts(command, self.workspace, env, self.private)

        wrapped, protected = self._wrap(
            command, cwd, agent_files.agent_variables(command, env) | {**env}, mounts()
        )
        watched = [*protected, *(Mount(path, Access.WRITE) for path in agent_files.login_files(command, env))]
        at_start = list(map(_identity, watched))
        return WrappedAgent(wrapped, lambda: list(map(_identity, watched)) != at_start)

    @functools.cached_property
    def launcher(self) -> list[str]:
        """The start of every command line. Raises `SandboxError` if this machine has no bubblewrap."""
        if sys.platform != "linux":
            raise SandboxError(
                "The sandbox needs Linux. Run this workspace on a Linux machine, or give --no-sandbox."
            )
        from topicbus_follower.sandbox import scope

        if (program := shutil.which(PROGRAM, path=self.trusted_path())) is None:
            raise SandboxError(
                "The sandbox needs bubblewrap, and bwrap is not on PATH. "
                "Install it, as with `sudo apt install bubblewrap`."
            )
        return [sys.executable, "-I", "-S", scope.__file__, program] if scope.is_supported() else [program]

    def _wrap(
        self, command: Sequence[str], cwd: Path, env: Mapping[str, str], mounts: Iterable[Mount]
    ) -> tuple[Wrapped, list[Mount]]:
        from topicbus_follower.sandbox import machine
        from topicbus_follower.sandbox.layout import MountLayout

        launcher, home = self.launcher, machine.user_home(os.environ)
        programs, search_path = machine.Programs(home, self.writable), env.get("PATH", os.defpath)
        try:
            if search_path not in self._programs:
                code = filter(programs.can_show, machine.own_code())
                shown = {*code, *programs.needed_by(Path(sys.executable)), *programs.on_path(search_path)}
                self._programs[search_path] = [Mount(path, Access.READ) for path in sorted(shown)]
            layout = MountLayout(
                [
                    *machine.system_mounts(os.environ, self.private),
                    *self._programs[search_path],
                    *(Mount(path, Access.READ) for path in programs.named_in(env)),
                    *(Mount(path, Access.READ) for path in programs.needed_by(Path(command[0]))),
                    *(Mount(path, Access.WRITE) for path in self.writable),
                    *(mount for source in self._sources for mount in source()),
                    *mounts,
                ]
            )
        except OSError as error:
            raise SandboxError(f"The sandbox cannot use {error.filename}: {error.strerror}.") from None
        # Not with --unsetenv: bubblewrap's own environment can be read from inside.
        kept = machine.environment_inside(env, home) | self.variables
        line = [*launcher, *_ISOLATION, *_DEVICES, *layout.arguments()]
        # The launcher starts outside, and must load no library from the workspace.
        for name in [name for name in kept if name.startswith(_LOADER_VARIABLES)]:
            line += ["--setenv", name, kept.pop(name)]
        return Wrapped([*line, "--chdir", str(cwd), "--", *command], kept), layout.protected


def _identity(mount: Mount) -> tuple[int, int] | None:
    """Reads which file is at a mount's path. Nothing holds a covered one, so its inode can be reused."""
    with contextlib.suppress(OSError):
        status = mount.path.stat()
        is_covered = mount.source is not None or (mount.access is Access.HIDE and not mount.path.is_dir())
        return status.st_ino, status.st_ctime_ns if is_covered else 0
    return None
