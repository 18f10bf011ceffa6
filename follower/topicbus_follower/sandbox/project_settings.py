"""Guards what makes an agent run a command when it is started in the workspace, also if that is missing.

Only what exists can be mounted on. So a missing one gets a placeholder, which stays while a sandbox uses the
directory. Most are empty folders, which git does not list. Inside, git is also told to ignore them, or
`git stash -u` would fail on removing one.
"""

import contextlib
import fcntl
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from topicbus_follower.runners.presets import program_of
from topicbus_follower.sandbox.layout import make_placeholder, route_to
from topicbus_follower.sandbox.machine import user_home
from topicbus_follower.sandbox.mounts import FOLDER, Access, Mount
from topicbus_follower.sandbox.wrapper import Sandbox
from topicbus_follower.workspace import checkout_root

# For every preset, since the user may start any. And the follower writes in the last, so it may hold no link.
GUARDED = (".claude", ".mcp.json", ".codex", ".gemini", ".opencode", ".pi", ".topicbus")
# opencode fails on a folder of such a name. Files show in git's status, so only its own workspaces get them.
OPENCODE_FILES = ("opencode.json", "opencode.jsonc")

_NOTE = "Here while a topicbus sandbox runs."
_OPENCODE_PLACEHOLDERS = {
    **dict.fromkeys(OPENCODE_FILES, f'// {_NOTE}\n{{"$schema": "https://opencode.ai/config.json"}}\n'),
    # opencode exits if this is missing and it cannot write it.
    ".opencode/.gitignore": f"# {_NOTE}\nnode_modules\npackage*.json\nbun.lock\n.gitignore\n",
}


class ProjectSettings:
    """Owns the sandbox's copy of the user's list of what git ignores."""

    def __init__(self, sandbox: Sandbox, agent_command: Sequence[str]) -> None:
        assert sandbox.private is not None
        self._sandbox = sandbox
        self._placeholders = dict.fromkeys(GUARDED, FOLDER)
        if program_of(agent_command) == "opencode":
            self._placeholders |= _OPENCODE_PLACEHOLDERS
        self._ignore_file, self._copy = _find_ignore_file(sandbox), sandbox.private / "ignore"

    def mounts(self) -> Iterator[Mount]:
        sandbox = self._sandbox
        if not sandbox.workspace.is_dir():
            return
        for name, placeholder in self._placeholders.items():
            if not (path := sandbox.workspace / name).parent.is_symlink():  # `MountLayout` refuses it.
                make_placeholder(path, placeholder)
        for path in (sandbox.workspace / name for name in (*GUARDED, *OPENCODE_FILES)):
            yield Mount(path, Access.GUARD)
            # Such as .claude/skills, which leads to a folder that other agents share.
            for link in filter(Path.is_symlink, path.iterdir() if path.is_dir() else ()):
                if sandbox.can_write(real := route_to(link).real) and real not in sandbox.writable:
                    yield Mount(link, Access.GUARD)
        if not sandbox.can_write(self._ignore_file):
            self._write_copy([*_placeholders_in(sandbox.workspace)])
            yield Mount(self._ignore_file, Access.READ, self._copy)

    def _write_copy(self, placeholders: Sequence[Path]) -> None:
        root = checkout_root(self._sandbox.workspace)
        lines = [re.sub(r"[*?[\\]", r"\\\g<0>", f"\n/{path.relative_to(root)}") for path in placeholders]
        text = _read(self._ignore_file) + "".join([*lines, "\n"]).encode()
        if text != _read(self._copy):
            self._copy.parent.mkdir(parents=True, exist_ok=True)
            self._copy.write_bytes(text)  # In place, so that a running agent sees it too.


@contextlib.contextmanager
def holding_placeholders(workspace: Path) -> Iterator[None]:
    """Removes the placeholders after the block, unless another sandbox in this directory needs them."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # Where a directory cannot be locked, they stay.
            directory = os.open(workspace, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, directory)
            fcntl.flock(directory, fcntl.LOCK_SH | fcntl.LOCK_NB)
            stack.callback(_remove_placeholders, workspace, directory)
        yield


def _remove_placeholders(workspace: Path, directory: int) -> None:
    with contextlib.suppress(OSError):
        fcntl.flock(directory, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if os.path.samestat(workspace.stat(), os.fstat(directory)):
            for path in _placeholders_in(workspace):
                path.rmdir() if path.is_dir() else path.unlink()


def _placeholders_in(workspace: Path) -> Iterator[Path]:
    """Finds the files first, since a folder may be empty once they are removed."""
    for name, text in _OPENCODE_PLACEHOLDERS.items():
        path = workspace / name
        if not route_to(path).links and path.is_file() and _read(path, len(text) + 1) == text.encode():
            yield path
    for path in (workspace / name for name in (*GUARDED, ".git")):  # The last is from `git/guards.py`.
        if not path.is_symlink() and path.is_dir() and not any(path.iterdir()):
            yield path


def _find_ignore_file(sandbox: Sandbox) -> Path:
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        command = ["git", "config", "--global", "--includes", "--path", "core.excludesFile"]
        env = {**os.environ, "PATH": sandbox.trusted_path()}
        named = subprocess.run(command, cwd="/", env=env, capture_output=True, timeout=5).stdout.strip()
        if os.path.isabs(named):
            return Path(os.fsdecode(named))
    return Path(os.environ.get("XDG_CONFIG_HOME") or user_home(os.environ) / ".config", "git", "ignore")


def _read(path: Path, size: int = -1) -> bytes:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(size)
    return b""
