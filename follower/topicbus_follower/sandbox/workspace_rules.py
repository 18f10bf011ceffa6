"""Makes a workspace's sandbox from its options, tries it, and clears up after it."""

import contextlib
import fcntl
import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

from topicbus_follower.sandbox import agent_files, machine
from topicbus_follower.sandbox.layout import make_placeholder, route_to
from topicbus_follower.sandbox.mounts import FOLDER, Access, Mount, SandboxError
from topicbus_follower.sandbox.wrapper import Sandbox
from topicbus_follower.workspace import LocalWorkspace
from topicbus_shared.config.follow_options import FollowOptions
from topicbus_shared.config.home import Home, find_home, make_private

_TRIAL_S = 30
_INBOX = ".topicbus"  # The follower reads and writes there, so no link may be put in it.


def make_sandbox(home: Home, workspace: LocalWorkspace, options: FollowOptions) -> Sandbox:
    """Raises `SandboxError` for paths that would leave nothing confined."""
    env, own_files = os.environ, _own_files(home)
    readable, writable = (list(map(Path, paths)) for paths in (options.sandbox_read, options.sandbox_write))
    for folder in (home.state, home.workspace(workspace.id)):
        make_private(folder)
    sandbox = Sandbox(workspace.path, home.workspace(workspace.id) / "sandbox", _real(writable))
    _require_usable(sandbox, [*readable, *writable], own_files)
    listed = _real([*readable, *writable])
    # The user's own word shows a credential, but a folder above it does not.
    secrets = [*machine.credentials(env), *agent_files.all_agents_files(env)]
    secrets = [path for path in secrets if route_to(path).real not in (*listed, workspace.path)]
    rules = [
        *(Mount(path, Access.READ) for path in readable),
        *(Mount(path, Access.GUARD) for path in readable if sandbox.can_write(path)),
        *(Mount(path, Access.WRITE) for path in writable),
        *(Mount(path, Access.HIDE) for path in (*secrets, home.config_file, _service_env(home))),
        *(Mount(path, Access.HIDE, placeholder=FOLDER) for path in own_files),
        *(Mount(path, Access.GUARD) for path in machine.own_code() if sandbox.can_write(path)),
        Mount(workspace.path / _INBOX, Access.GUARD, placeholder=FOLDER),
    ]
    sandbox.add_mounts(lambda: [*rules, *_project_settings(sandbox)])
    return sandbox


def try_out(sandbox: Sandbox) -> None:
    """Runs an empty command inside. Raises `SandboxError` with the cause and the next step."""
    with holding_placeholders(sandbox.workspace):
        command, env = sandbox.wrap(["/bin/sh", "-c", ":"], sandbox.workspace, os.environ)
        try:
            trial = subprocess.run(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TRIAL_S,
                start_new_session=True,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            cause = error.strerror if isinstance(error, OSError) else "it hangs"
            raise SandboxError(f"bubblewrap cannot be run: {cause}. Install it again.") from None
    if trial.returncode:
        cause = " ".join(trial.stderr.decode(errors="replace").split())[:300].rstrip(".")
        raise SandboxError(f"The sandbox cannot be set up: {cause or 'bwrap failed'}. {_advice(cause)}")


@contextlib.contextmanager
def serving(sandbox: Sandbox) -> Iterator[None]:
    """For the follower that holds the journal. Leave the block only once the agent has ended."""
    assert sandbox.private is not None
    shutil.rmtree(sandbox.private / "tmp", ignore_errors=True)
    with holding_placeholders(sandbox.workspace):
        yield


@contextlib.contextmanager
def holding_placeholders(workspace: Path) -> Iterator[None]:
    """Removes the empty placeholders after the block, unless another sandbox in this directory needs them."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # Where a directory cannot be locked, they stay.
            directory = os.open(workspace, os.O_RDONLY | os.O_DIRECTORY)
            stack.callback(os.close, directory)
            fcntl.flock(directory, fcntl.LOCK_SH | fcntl.LOCK_NB)
            stack.callback(_remove_placeholders, directory)
        yield


def _remove_placeholders(directory: int) -> None:
    with contextlib.suppress(OSError):
        fcntl.flock(directory, fcntl.LOCK_EX | fcntl.LOCK_NB)
        for name in (*agent_files.PROJECT_SETTINGS, _INBOX):
            with contextlib.suppress(OSError):
                os.rmdir(name, dir_fd=directory)


def _project_settings(sandbox: Sandbox) -> Iterator[Mount]:
    """Guards them for every preset, since the user may start any of those here.

    Only what exists can be mounted on. So a missing one becomes an empty folder, which git does not list.
    Inside, that folder ignores itself, or `git stash -u` would fail on removing it.
    """
    assert sandbox.private is not None
    if not sandbox.workspace.is_dir():
        return
    ignored = sandbox.private / "placeholder"
    make_placeholder(ignored / ".gitignore", "*\n")
    for path in (sandbox.workspace / name for name in agent_files.PROJECT_SETTINGS):
        make_placeholder(path, FOLDER)
        entries = list(path.iterdir()) if path.is_dir() else [path]
        yield Mount(path, Access.GUARD, None if entries else ignored)
        for link in filter(
            Path.is_symlink, entries
        ):  # Such as .claude/skills, to a folder that others share.
            if sandbox.can_write(real := route_to(link).real) and real not in sandbox.writable:
                yield Mount(link, Access.GUARD)


def _own_files(home: Home) -> list[Path]:
    """Lists topicbus's folders: this home's, the default ones, and those that hold their profiles."""
    homes = (home, find_home({}), find_home({"TOPICBUS_HOME": os.environ.get("TOPICBUS_HOME", "")}))
    folders = [folder for each in homes for folder in (each.config_file.parent, each.state)]
    return list(dict.fromkeys([*folders, home.socket.parent]))


def _service_env(home: Home) -> Path:
    return home.config_file.with_name("service.env")  # Like the config, it may be a link to elsewhere.


def _require_usable(sandbox: Sandbox, listed: Sequence[Path], own_files: Sequence[Path]) -> None:
    user_home = route_to(machine.user_home(os.environ)).real
    for path in sandbox.writable:
        if user_home.is_relative_to(path):
            raise SandboxError(
                f"A sandbox that may write {path} confines nothing, since your shell's own files are in it. "
                "Choose a folder inside your home."
            )
        if path in _real(machine.own_code()):
            raise SandboxError(f"topicbus itself runs from {path}. Install it elsewhere for a sandbox there.")
    for path in listed:
        if not os.path.exists(path):
            raise SandboxError(
                f"{path} is listed for the sandbox, but does not exist. Make it, or unlist it."
            )
        if any(map(sandbox.can_write, (link.parent for link in route_to(path).links))):
            raise SandboxError(f"{path} is a link that the agent could change. List what it leads to.")
        if route_to(path).real in map(Path, ("/", "/proc", "/dev")):
            raise SandboxError(
                f"{path} would show the whole machine to the sandbox. List what it needs there."
            )
    for path in (sandbox.workspace, *_real(listed)):
        is_within = path.__eq__ if path == sandbox.workspace else path.is_relative_to
        if any(map(is_within, _real(own_files))):
            raise SandboxError(f"{path} holds topicbus's own files, which no sandbox sees. Choose another.")


def _real(paths: Sequence[Path]) -> list[Path]:
    return [route_to(path).real for path in paths]


def _advice(cause: str) -> str:
    if any(words in cause for words in ("namespace", "uid map", "mount proc", "not permitted")):
        return (
            "Allow unprivileged user namespaces: see the sysctl user.max_user_namespaces, on Ubuntu "
            "AppArmor's profile for bwrap, and in a container its security options."
        )
    return "Check the paths that it names, and then run `topicbus doctor`."
