"""Turns a command into one that runs in a workspace's sandbox."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from topicbus_follower.sandbox.mounts import FOLDER, Access, Mount


class Wrapped(NamedTuple):
    command: list[str]
    env: dict[str, str]


class Sandbox:
    """Owns the rules that hold for every command of one workspace."""

    def __init__(self, workspace: Path) -> None:
        self.workspace = workspace
        self.variables: dict[str, str] = {}  # Set for every command.
        self._sources: list[Callable[[], Iterable[Mount]]] = []

    def add_mounts(self, source: Callable[[], Iterable[Mount]]) -> None:
        """Adds rules for every later command. `source` is called at each start, so it must be quick."""
        self._sources.append(source)

    def wrap(
        self, command: Sequence[str], cwd: Path, env: Mapping[str, str], mounts: Iterable[Mount] = ()
    ) -> Wrapped:
        """Gives what to start in place of `command` and its whole `env`. `mounts` are for it alone.

        Start it in a process session of its own. Raises `SandboxError`.
        """
        rules = [Mount(self.workspace, Access.WRITE), *mounts]
        rules += [mount for source in self._sources for mount in source()]
        line = ["bwrap", "--unshare-user", "--unshare-pid", "--cap-drop", "ALL", "--ro-bind", "/", "/"]
        line += ["--dev", "/dev", "--proc", "/proc"]
        for path, access, given, placeholder in sorted(rules, key=lambda each: each[:2]):
            source = given or path
            if placeholder is not None and not source.exists():
                source.mkdir(parents=True) if placeholder == FOLDER else source.write_text(placeholder)
            if access is Access.HIDE and source.exists():
                line += ["--tmpfs", str(path)] if path.is_dir() else ["--ro-bind", "/dev/null", str(path)]
            elif source.exists():
                line += ["--bind" if access is Access.WRITE else "--ro-bind", str(source), str(path)]
        return Wrapped([*line, "--chdir", str(cwd), "--", *command], {**env, **self.variables})
