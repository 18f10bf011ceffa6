"""Makes a workspace's sandbox from its options, tries it, and clears up after it."""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from topicbus_follower.sandbox import agent_files, machine
from topicbus_follower.sandbox.layout import route_to
from topicbus_follower.sandbox.mounts import FOLDER, Access, Mount, SandboxError
from topicbus_follower.sandbox.project_settings import ProjectSettings, holding_placeholders
from topicbus_follower.sandbox.wrapper import Sandbox
from topicbus_follower.workspace import LocalWorkspace
from topicbus_shared.config.follow_options import FollowOptions
from topicbus_shared.config.home import Home, find_home, make_private

_TRIAL_S = 30


def make_sandbox(
    home: Home, workspace: LocalWorkspace, options: FollowOptions, agent_command: Sequence[str] = ()
) -> Sandbox:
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
        *(Mount(path, Access.HIDE) for path in (*secrets, home.config_file, home.service_env)),
        *(Mount(path, Access.HIDE, placeholder=FOLDER) for path in own_files),
        *(Mount(path, Access.GUARD) for path in machine.own_code() if sandbox.can_write(path)),
    ]
    sandbox.add_mounts(lambda: rules)
    sandbox.add_mounts(ProjectSettings(sandbox, agent_command).mounts)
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


def _own_files(home: Home) -> list[Path]:
    """Lists topicbus's folders: this home's, the default ones, and those that hold their profiles."""
    homes = (home, find_home({}), find_home({"TOPICBUS_HOME": os.environ.get("TOPICBUS_HOME", "")}))
    folders = [folder for each in homes for folder in (each.config_file.parent, each.state)]
    return list(dict.fromkeys([*folders, home.socket.parent]))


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
    for path in (Path(entry).absolute() for entry in sys.path):
        if sandbox.can_write(path) and not any(map(path.is_relative_to, machine.own_code())):
            raise SandboxError(
                f"topicbus would import Python modules from {path}, where the agent can write. "
                "Install topicbus apart from this project, and start it without that folder in PYTHONPATH."
            )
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
