"""Decides where each git call, hook and shell command runs: in a sandbox, or outside.

The rules:

1. For a sandboxed workspace, everything runs in its sandbox. A call in another checkout of the repository,
   as for /merge or a race, also sees that checkout.
2. A git directory that a sandbox could write is marked. Any other process of ours confines its own git calls
   in that checkout too, since git runs the settings of any nested repository that the index names.
3. A step that needs the user's logins runs outside. It is told where the repository is, runs no hook, reads
   no index, and is refused if it would run or follow something that the agent can write.
4. We write no guarded file for the agent, which can forge the objects that an undo or a merge reads.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from enum import Enum, auto
from pathlib import Path

from topicbus_follower.git import guards
from topicbus_follower.git.layout import (
    GitLayout,
    checkouts_around,
    find_checkout,
    is_marked,
    layout_of,
    own_files,
)
from topicbus_follower.sandbox import Access, Mount, Sandbox, SandboxError, Wrapped

# Inside there is no key to sign with, and git would fail on recording an upstream in its guarded config.
_INSIDE_SETTINGS = {
    "commit.gpgSign": "false",
    "tag.gpgSign": "false",
    "tag.forceSignAnnotated": "false",
    "branch.autoSetupMerge": "false",
}
_OUTSIDE_SETTINGS = {"core.hooksPath": os.devnull, "core.fsmonitor": "false", "submodule.recurse": "false"}
_WRITTEN_BY_GIT = ("refs", "logs", "info", "reftable")
_OUR_LINKS = ("index.lock",)  # See `landing.py`.

_sandbox: ContextVar[Sandbox | None] = ContextVar("sandbox", default=None)
_lent: ContextVar[tuple[Mount, ...]] = ContextVar("lent", default=())


class Purpose(Enum):
    BOOKKEEPING = auto()  # Our own git call. It runs no hook, but may run a filter.
    USER = auto()  # A hook, a shell command, or git with its hooks.
    OUTSIDE = auto()


def add_guards(sandbox: Sandbox) -> Sandbox:
    """Gives the sandbox its workspace's repository, with the guards. Returns the same sandbox."""
    sandbox.add_mounts(lambda: guards.workspace_mounts(sandbox.workspace, sandbox.writable))
    sandbox.variables |= _as_variables(_INSIDE_SETTINGS, os.environ)
    return sandbox


def sandbox_for_new_worktree(origin: Path) -> Sandbox:
    """For a follower that can have its own sandbox only once its worktree exists. `origin` is read-only."""
    sandbox = add_guards(Sandbox(find_checkout(origin) or origin))
    sandbox.add_mounts(lambda: [Mount(sandbox.workspace, Access.GUARD)])
    return sandbox


@contextlib.contextmanager
def confined_to(sandbox: Sandbox | None) -> Iterator[None]:
    """Runs the commands of the block, and of the tasks that it starts, in a sandbox that has its guards."""
    token = _sandbox.set(sandbox)
    try:
        yield
    finally:
        _sandbox.reset(token)


@contextlib.contextmanager
def lending(path: Path, access: Access) -> Iterator[None]:
    """Gives the block's commands a further path, which must be where no agent can replace it."""
    token = _lent.set((*_lent.get(), Mount(path, access)))
    try:
        yield
    finally:
        _lent.reset(token)


def applies(directory: Path) -> bool:
    """Checks whether a sandboxed agent can write this checkout or its git directory, or once could."""
    return bool(_sandbox.get() or _marked_around(directory))


def prepare(command: Sequence[str], cwd: Path, env: Mapping[str, str], purpose: Purpose) -> Wrapped:
    """Gives what to start in place of `command` and its whole `env`. Raises `SandboxError`."""
    sandbox = _sandbox.get()
    if sandbox is None and purpose is not Purpose.USER and (top := _marked_around(cwd)):
        sandbox = add_guards(Sandbox(top))
    if sandbox is None:
        return Wrapped(list(command), dict(env))
    try:
        if purpose is Purpose.OUTSIDE:
            return Wrapped(list(command), _outside_environment(cwd, env))
        return _wrap(sandbox, command, cwd, env, purpose)
    except OSError as error:
        raise SandboxError(f"Cannot guard the repository of {cwd}: {error}") from None


def find_guarded(directory: Path, paths: Iterable[str]) -> list[str]:
    """Lists those of these paths that the workspace's sandbox keeps its agent from changing."""
    sandbox = _sandbox.get()
    guarded = sandbox.guarded_paths() if sandbox else []
    return [path for path in paths if guards.is_within(directory / path, guarded)] if guarded else []


def own_checkout() -> Path | None:
    """Finds the top of the sandboxed workspace's checkout. Returns None if there is no sandbox."""
    sandbox = _sandbox.get()
    return find_checkout(sandbox.workspace) if sandbox else None


def require_trusted_remote(top: Path, address: str) -> None:
    """Refuses a remote that is a folder of the agent's, since a push would run that folder's hooks."""
    address = address.removeprefix("file://")
    is_folder = ":" not in address.partition("/")[0]
    if is_folder and guards.leads_through(path := top / os.path.expanduser(address), _agent_roots(top)):
        raise SandboxError(f"the remote is the folder {path}, which the sandboxed agent can change.")


def _marked_around(directory: Path) -> Path | None:
    """Finds the outermost marked checkout that holds the directory. Those within may be the agent's."""
    found, top = None, find_checkout(directory)
    while top:
        found = top if is_marked(top) else found
        top = find_checkout(top.parent) if top != top.parent else None
    return found


def _wrap(
    sandbox: Sandbox, command: Sequence[str], cwd: Path, env: Mapping[str, str], purpose: Purpose
) -> Wrapped:
    own, mounts = layout_of(sandbox.workspace), list[Mount]()
    layout = own
    if own and cwd == own.common:
        layout, env = None, {**env, "GIT_DIR": str(cwd)}
    elif own and not cwd.is_relative_to(sandbox.workspace) and cwd != own.top:
        layout = next(checkouts_around(cwd, own.common), None)
    lent = {mount.path: mount.access for mount in _lent.get()}
    if layout and (layout != own or layout.top in lent):
        # Our own git writes a whole checkout only when that is new. A placeholder would be in its way.
        is_changed = lent.get(layout.top) is Access.WRITE and purpose is Purpose.USER
        mounts += guards.checkout_mounts(layout, [layout.top] if is_changed else [])
    if layout and purpose is Purpose.BOOKKEEPING and find_checkout(cwd) == layout.top:
        env = {**env, **_naming(layout)}
    further = list(_lent.get())
    if index := env.get("GIT_INDEX_FILE"):
        further.append(Mount(Path(index).parent, Access.WRITE))
    if objects := env.get("GIT_OBJECT_DIRECTORY"):
        further.append(Mount(Path(objects), Access.WRITE))
    # What is in the workspace shows anyway, and mounting it would follow a link of the agent's.
    mounts += [mount for mount in further if not mount.path.is_relative_to(sandbox.workspace)]
    return sandbox.wrap(command, cwd, env, mounts)


def _naming(layout: GitLayout) -> dict[str, str]:
    """With its HEAD damaged, git would pass over the real git directory, and take one that is the agent's."""
    return {"GIT_DIR": str(layout.private), "GIT_WORK_TREE": str(layout.top)}


def _agent_roots(directory: Path) -> list[Path]:
    sandbox = _sandbox.get()
    own = [*sandbox.writable, *(layout_of(sandbox.workspace) or ())] if sandbox else []
    return [*own, *(layout_of(directory) or ())]


def _outside_environment(cwd: Path, given: Mapping[str, str]) -> dict[str, str]:
    roots = _agent_roots(cwd)
    env = {**given, "PATH": guards.trusted_path(roots), "GIT_OPTIONAL_LOCKS": "0"}
    if layout := layout_of(cwd):
        _require_no_links(layout)
        for key, value in guards.read_config(layout).settings:
            files = guards.paths_in(value, layout.top) if guards.LOGIN_SETTING.fullmatch(key) else []
            if file := next((each for each in files if guards.leads_through(each, roots)), None):
                raise SandboxError(
                    f"git's setting {key} names {file}, and nothing in a sandboxed workspace may run with "
                    "your logins. Move that file elsewhere."
                )
        # Git takes a missing index for an empty one, so a `git status` of gh's enters no submodule.
        env |= _naming(layout) | {"GIT_INDEX_FILE": str(own_files(layout.private) / "no-index")}
    return env | _as_variables(_OUTSIDE_SETTINGS, env)


def _as_variables(settings: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """Gives git these settings through its environment, after any that `env` already has."""
    given = env.get("GIT_CONFIG_COUNT", "")
    count = int(given) if given.isdecimal() else 0
    variables = {"GIT_CONFIG_COUNT": str(count + len(settings))}
    for number, (key, value) in enumerate(settings.items(), count):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return variables


def _require_no_links(layout: GitLayout) -> None:
    """Git would write a ref, a log or an object through a link, to any file of the user's."""
    for directory in {layout.private, layout.common}:
        below = (path for name in _WRITTEN_BY_GIT for path in (directory / name).rglob("*"))
        for path in (*directory.iterdir(), *directory.glob("objects/*"), *below):
            if path.is_symlink() and not (path.parent == directory and path.name in _OUR_LINKS):
                raise SandboxError(f"{path} is a link, which the sandboxed agent may have made. Delete it.")
