"""Decides where each git call, hook and shell command runs: in a sandbox, or outside.

The rules:

1. For a sandboxed workspace, everything runs in its sandbox. A call in another checkout of the repository,
   as for /merge or a race, also sees that checkout.
2. A checkout that has had a sandboxed agent is marked. Any other process of ours confines its own git calls
   there too, since git looks inside whatever repositories that agent has made.
3. A step that needs the user's logins runs outside. It is told where the repository is, runs no hook, reads
   no index, and is refused if it would run or follow something that the agent can write.
"""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from enum import Enum, auto
from pathlib import Path

from topicbus_follower.git import guards
from topicbus_follower.git.layout import (
    GitLayout,
    checkouts_around,
    find_checkout,
    layout_of,
    own_files,
    set_own_files_apart,
)
from topicbus_follower.sandbox import Access, Mount, Sandbox, SandboxError, Wrapped

_MARK = "sandboxed"
_OUTSIDE_SETTINGS = {"core.hooksPath": os.devnull, "core.fsmonitor": "false", "submodule.recurse": "false"}
_WRITTEN_BY_GIT = ("refs", "logs", "info", "reftable")
_OUR_LINKS = ("index.lock",)  # See `landing.py`.

_sandbox: ContextVar[Sandbox | None] = ContextVar("sandbox", default=None)
_is_preparing: ContextVar[bool] = ContextVar("is_preparing", default=False)
_lent: ContextVar[tuple[Mount, ...]] = ContextVar("lent", default=())


class Purpose(Enum):
    BOOKKEEPING = auto()  # Our own git call. It runs no hook, but may run a filter.
    USER = auto()  # A hook, a shell command, or git with its hooks.
    OUTSIDE = auto()


@contextlib.contextmanager
def confined_to(sandbox: Sandbox | None) -> Iterator[None]:
    """Guards the repository in this sandbox, and confines the block and its tasks. Raises `SandboxError`."""
    if sandbox:
        sandbox.add_mounts(lambda: _guard_and_mark(sandbox.workspace))
        _guard_and_mark(sandbox.workspace)
    token = _sandbox.set(sandbox)
    try:
        yield
    finally:
        _sandbox.reset(token)


@contextlib.contextmanager
def preparing(is_sandboxed: bool) -> Iterator[None]:
    """Confines the making of a worktree, for a follower that can have its own sandbox only after that."""
    token = _is_preparing.set(is_sandboxed)
    try:
        yield
    finally:
        _is_preparing.reset(token)


@contextlib.contextmanager
def lending(path: Path, access: Access) -> Iterator[None]:
    """Gives the block's commands a further path, which must be where no agent can replace it."""
    token = _lent.set((*_lent.get(), Mount(path, access)))
    try:
        yield
    finally:
        _lent.reset(token)


def applies(directory: Path) -> bool:
    """Checks whether a sandboxed agent works in this checkout, or has."""
    if _sandbox.get() or _is_preparing.get():
        return True
    layout = layout_of(directory)
    return layout is not None and (own_files(layout.private) / _MARK).exists()


def prepare(command: Sequence[str], cwd: Path, env: Mapping[str, str], purpose: Purpose) -> Wrapped:
    """Gives what to start in place of `command` and its whole `env`. Raises `SandboxError`."""
    sandbox = _sandbox.get()
    is_free = purpose is Purpose.USER and not (sandbox or _is_preparing.get())
    if is_free or not (around := cwd if sandbox else _marked_around(cwd)):
        return Wrapped(list(command), dict(env))
    try:
        if purpose is Purpose.OUTSIDE:
            return Wrapped(list(command), _outside_environment(cwd, env))
        if sandbox is None:
            sandbox = Sandbox(around)
            sandbox.add_mounts(lambda: guards.workspace_mounts(around))
        return _wrap(sandbox, command, cwd, env, purpose)
    except OSError as error:
        raise SandboxError(f"Cannot guard the repository of {cwd}: {error}") from None


def require_trusted_remote(top: Path, address: str) -> None:
    """Refuses a remote that is a folder of the agent's, since a push would run that folder's hooks."""
    path = top / os.path.expanduser(address.removeprefix("file://"))
    if path.exists() and guards.is_within(path.resolve(), _agent_roots(top)):
        raise SandboxError(f"the remote is the folder {path}, which the sandboxed agent can change.")


def _marked_around(directory: Path) -> Path | None:
    """Finds the outermost marked checkout that holds the directory. Those within are the agent's making."""
    found, top = None, find_checkout(directory)
    if _is_preparing.get():
        return top
    while top:
        found = top if applies(top) else found
        top = find_checkout(top.parent) if top != top.parent else None
    return found


def _guard_and_mark(workspace: Path) -> list[Mount]:
    try:
        if (layout := layout_of(workspace)) and workspace.is_dir():
            mark = set_own_files_apart(layout.private) / _MARK
            if not mark.exists():
                mark.touch()
        return guards.workspace_mounts(workspace)
    except OSError as error:
        raise SandboxError(f"Cannot guard the repository of {workspace}: {error}") from None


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
        is_writable = lent.get(layout.top) is Access.WRITE
        mounts += guards.checkout_mounts(layout, layout.top if is_writable else None)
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
    own = (layout_of(sandbox.workspace) or [sandbox.workspace]) if sandbox else []
    return [*own, *(layout_of(directory) or ())]


def _outside_environment(cwd: Path, given: Mapping[str, str]) -> dict[str, str]:
    roots = _agent_roots(cwd)
    env = {**given, "PATH": guards.trusted_path(roots)}
    if layout := layout_of(cwd):
        _require_no_links(layout)
        for key, value in guards.read_config(layout).settings:
            files = guards.paths_in(value, layout.top) if guards.LOGIN_SETTING.fullmatch(key) else []
            if file := next((each for each in files if guards.is_within(each, roots)), None):
                raise SandboxError(
                    f"git's setting {key} names {file}, and nothing in a sandboxed workspace may run with "
                    "your logins. Move that file elsewhere."
                )
        # Git takes a missing index for an empty one, so a `git status` of gh's enters no submodule.
        env |= _naming(layout) | {"GIT_INDEX_FILE": str(own_files(layout.private) / "no-index")}
    count = int(env.get("GIT_CONFIG_COUNT") or 0)
    for number, (key, value) in enumerate(_OUTSIDE_SETTINGS.items(), count):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return env | {"GIT_CONFIG_COUNT": str(count + len(_OUTSIDE_SETTINGS)), "GIT_OPTIONAL_LOCKS": "0"}


def _require_no_links(layout: GitLayout) -> None:
    """Git would write a ref, a log or an object through a link, to any file of the user's."""
    for directory in {layout.private, layout.common}:
        below = (path for name in _WRITTEN_BY_GIT for path in (directory / name).rglob("*"))
        for path in (*directory.iterdir(), *directory.glob("objects/*"), *below):
            if path.is_symlink() and not (path.parent == directory and path.name in _OUR_LINKS):
                raise SandboxError(f"{path} is a link, which the sandboxed agent may have made. Delete it.")
