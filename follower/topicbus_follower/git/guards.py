"""What a sandbox sees of a repository: all that a commit needs is writable, and what git runs is not.

A mount can guard only what exists, so each file that git would obey gets a harmless placeholder. These stay,
since removing one would lift its guard in every sandbox that shares the repository.
"""

import contextlib
import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from topicbus_follower.git.layout import GitLayout, layout_of, set_own_files_apart
from topicbus_follower.sandbox import FOLDER, Access, Mount, SandboxError

_INCLUDE = re.compile(r"include(if\..*)?\.path")
# The settings that a push or a signature obeys, and all that name a program.
LOGIN_SETTING = re.compile(
    r"core\.(sshcommand|askpass|gitproxy|alternaterefscommand)|credential\.(.*\.)?helper"
    r"|gpg\.(.*\.)?(program|defaultkeycommand)|remote\..*\.(receivepack|uploadpack)"
)
_PROGRAM_SETTING = re.compile(
    r"filter\..*\.(clean|smudge|process)|diff\.(external|.*\.(textconv|command))|merge\..*\.driver"
    rf"|core\.(fsmonitor|editor|pager)|sequence\.editor|hook\..*\.command|{LOGIN_SETTING.pattern}"
)
# Git removes `worktrees` when it is empty, but never a record that is locked. It lists none without a path.
_KEEPER = "worktrees/topicbus-guard/locked"
_MAX_CONFIG_FILES = 100
_CONFIG_TIMEOUT_S = 10


class GitConfig(NamedTuple):
    settings: list[tuple[str, str]]  # Those of includes whose condition does not hold now come first.
    includes: list[Path]
    stamps: dict[Path, tuple[int, ...]]


_configs: dict[Path, GitConfig] = {}


def workspace_mounts(workspace: Path) -> list[Mount]:
    """Lists the rules for everything that runs in this workspace's sandbox."""
    if not workspace.is_dir():
        return []
    layout, mounts = layout_of(workspace), []
    if layout is None or layout.top != workspace:
        mounts.append(Mount(workspace / ".git", Access.GUARD, placeholder=FOLDER))
    return mounts + (checkout_mounts(layout, workspace) if layout else [])


def checkout_mounts(layout: GitLayout, writable: Path | None) -> list[Mount]:
    """Shows a checkout and its repository. `writable` is the part of the checkout that can be changed."""
    top, private, common = layout
    roots = [common, *filter(None, [writable])]
    mounts = [Mount(top, Access.READ), *repository_mounts(common)]
    if writable:
        mounts.append(Mount(writable, Access.WRITE))
    if private != common:
        mounts += [Mount(private, Access.WRITE), *_git_directory_guards(private)]
        mounts += [Mount(private / name, Access.GUARD) for name in ("commondir", "gitdir")]
        # Git refuses to remove a worktree that has this folder, so only one with submodules gets it.
        has_submodules = (top / ".gitmodules").exists()
        mounts.append(
            Mount(private / "modules", Access.GUARD, placeholder=FOLDER if has_submodules else None)
        )
    named = [*_named_by_config(layout), *((link, None) for link in _submodule_links(private))]
    if top / ".git" != private:
        named.append((top / ".git", None))
    for path, placeholder in named:
        if not is_within(path, roots):
            mounts.append(Mount(path, Access.READ))
        elif path not in roots:
            mounts.append(Mount(path, Access.GUARD, placeholder=placeholder))
    return mounts


def repository_mounts(common: Path) -> list[Mount]:
    alternates = common / "objects/info/alternates"
    for file in (common / _KEEPER, alternates):
        if not os.path.lexists(file):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
    lenders = [line for line in os.fsdecode(alternates.read_bytes()).splitlines() if line[:1] not in "#"]
    return [
        Mount(common, Access.WRITE),
        *_git_directory_guards(common),
        Mount(common / "commondir", Access.GUARD, placeholder=".\n"),
        Mount(common / "config", Access.GUARD, placeholder=""),
        Mount(alternates, Access.GUARD),
        *(Mount((common / "objects" / lender).resolve(), Access.READ) for lender in lenders),
        *(
            Mount(common / name, Access.GUARD, placeholder=FOLDER)
            for name in ("hooks", "modules", "worktrees")
        ),
    ]


def is_within(path: Path, roots: Sequence[Path]) -> bool:
    return any(path.is_relative_to(root) for root in roots)


def paths_in(command: str, top: Path) -> list[Path]:
    """Finds the existing files that a setting's command names. Git runs it at the top of the checkout."""
    try:
        words = shlex.split(command.removeprefix("!"))
    except ValueError:
        words = command.split()
    return [path for word in words if os.path.isfile(path := _path(word, top))]


def trusted_path(roots: Sequence[Path]) -> str:
    """Gives PATH without the folders that an agent can fill, such as a workspace's virtual environment."""
    return os.pathsep.join(
        folder
        for folder in os.get_exec_path()
        if os.path.isabs(folder)
        and not any(is_within(Path(form), roots) for form in (folder, os.path.realpath(folder)))
    )


def read_config(layout: GitLayout) -> GitConfig:
    """Reads all settings that could apply. It runs git only when one of their files has changed."""
    known = _configs.get(layout.private)
    if known and all(_stamp(file) == stamp for file, stamp in known.stamps.items()):
        return known
    stamps = {file: _stamp(file) for file in (layout.common / "config", layout.private / "config.worktree")}
    config, pending = GitConfig([], [], stamps), [("--includes",)]
    while pending and len(stamps) < _MAX_CONFIG_FILES:
        rows = _list_config(layout, pending.pop())
        config.settings[:0] = [(key, value) for _, key, value in rows]
        for origin, key, value in rows:
            stamps.setdefault(origin, _stamp(origin))
            if _INCLUDE.fullmatch(key) and (file := _path(value, origin.parent)) not in config.includes:
                config.includes.append(file)
                stamps.setdefault(file, _stamp(file))
                if file.is_file():
                    pending.append((f"--file={file}",))
    if len(_configs) >= _MAX_CONFIG_FILES:
        _configs.clear()
    _configs[layout.private] = config
    return config


def _list_config(layout: GitLayout, options: Sequence[str]) -> list[tuple[Path, str, str]]:
    """Listing runs no program of the repository's, so it needs no sandbox."""
    env = os.environ | {"PATH": trusted_path(layout), "GIT_DIR": str(layout.private)}
    command = ["git", "config", *options, "--list", "--show-origin", "-z"]
    try:
        ran = subprocess.run(command, cwd="/", env=env, capture_output=True, timeout=_CONFIG_TIMEOUT_S)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SandboxError(f"Cannot run git, to see what {layout.top} needs guarded: {error}") from None
    if ran.returncode:
        cause = ran.stderr.decode(errors="replace").strip()
        raise SandboxError(f"Cannot read git's settings for {layout.top}. Mend them: {cause}")
    parts = os.fsdecode(ran.stdout).split("\0")
    return [
        (Path("/", origin.removeprefix("file:")), *entry.partition("\n")[::2])
        for origin, entry in zip(parts[:-1:2], parts[1::2], strict=True)
    ]


def _git_directory_guards(git_directory: Path) -> list[Mount]:
    return [
        Mount(set_own_files_apart(git_directory), Access.GUARD),
        Mount(git_directory / "config.worktree", Access.GUARD, placeholder=""),
    ]


def _named_by_config(layout: GitLayout) -> Iterator[tuple[Path, str | None]]:
    """Lists the files and folders that the settings have git read or run, each with its placeholder."""
    config, hook_folders = read_config(layout), [layout.common / "hooks"]
    yield from ((file, "") for file in config.includes)
    for key, value in config.settings:
        if key == "core.hookspath" and value not in ("", os.devnull):
            hook_folders.append(folder := _path(value, layout.top))
            yield folder, FOLDER
            if folder.name == "_":  # Husky's hooks there only call the scripts in the folder above.
                yield folder.parent, FOLDER
        elif _PROGRAM_SETTING.fullmatch(key):
            files = (file.resolve() for file in paths_in(value, layout.top))
            yield from ((file, None) for file in files if is_within(file, layout))
    for folder in hook_folders:
        with contextlib.suppress(OSError), os.scandir(folder) as hooks:
            yield from ((Path(hook.path).resolve(), None) for hook in hooks if hook.is_symlink())


def _submodule_links(git_directory: Path) -> Iterator[Path]:
    """Lists each submodule's .git file, by the records in `modules`, which no agent can write."""
    for folder, below, files in os.walk(git_directory / "modules"):
        if "HEAD" in files and "config" in files:
            below[:] = {"modules"}.intersection(below)
            settings = os.fsdecode(Path(folder, "config").read_bytes())
            if found := re.search(r'(?m)^\s*worktree = "?(.*?)"?$', settings):
                yield _path(found[1], Path(folder)) / ".git"


def _path(text: str, base: Path) -> Path:
    return Path(os.path.normpath(base / os.path.expanduser(text)))


def _stamp(file: Path) -> tuple[int, ...]:
    try:
        found = file.stat()
    except OSError:
        return ()
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
