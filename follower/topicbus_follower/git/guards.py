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

from topicbus_follower.git.layout import GitLayout, layout_of, recorded_top, set_own_files_apart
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
    stamps: dict[Path, tuple[int, ...]]  # Of every file that has settings, or could have.


_configs: dict[Path, GitConfig] = {}


def workspace_mounts(workspace: Path, writable: Sequence[Path]) -> list[Mount]:
    """Lists the rules for everything that runs in this workspace's sandbox. Raises `SandboxError`."""
    if not workspace.is_dir():
        return []
    layout, mounts = layout_of(workspace), []
    if layout and Path.home().resolve().is_relative_to(layout.top):
        raise SandboxError(
            f"{workspace} is in the repository {layout.top}, so its sandbox would show all of your home. "
            "Run `git init` in the workspace, to give it a repository of its own."
        )
    if layout is None or layout.top != workspace:  # Or we would take the agent's repository for the user's.
        mounts.append(Mount(workspace / ".git", Access.GUARD, placeholder=FOLDER))
    return mounts + (checkout_mounts(layout, writable) if layout else [])


def checkout_mounts(layout: GitLayout, writable: Sequence[Path]) -> list[Mount]:
    """Shows a checkout and its repository. `writable` are the folders that other rules let change."""
    top, private, common = layout
    roots = [common, *writable]
    mounts = [Mount(top, Access.READ), *_repository_mounts(common)]
    if private != common:
        mounts += [Mount(private, Access.WRITE), *_git_directory_guards(private)]
        mounts += [Mount(private / name, Access.GUARD) for name in ("commondir", "gitdir")]
        # Git refuses to remove a worktree that has this folder, so only one with submodules gets it.
        has_submodules = (top / ".gitmodules").exists()
        mounts.append(
            Mount(private / "modules", Access.GUARD, placeholder=FOLDER if has_submodules else None)
        )
    links = [link for link in _submodule_links(private) if link.is_relative_to(top)]
    links += [link for link in _worktree_links(common) if is_within(link, roots)]
    if top / ".git" != private:
        links.append(top / ".git")
    mounts += [Mount(link, Access.GUARD) for link in links]
    for path, placeholder in _named_by_config(layout):
        if (real := Path(os.path.realpath(path))) not in roots:
            mounts.append(
                Mount(path, Access.GUARD, placeholder=placeholder if is_within(real, roots) else None)
            )
    return mounts


def _repository_mounts(common: Path) -> list[Mount]:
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


def leads_through(path: Path, roots: Sequence[Path]) -> bool:
    """Checks whether the path is in one of these folders, by its name or once its links are followed."""
    return any(is_within(Path(form(path)), roots) for form in (os.path.normpath, os.path.realpath))


def paths_in(command: str, top: Path) -> list[Path]:
    """Finds the existing files that a setting's command names. Git runs it at the top of the checkout."""
    try:
        words = shlex.split(command.removeprefix("!"))
    except ValueError:
        words = command.split()
    return [path for word in words if os.path.isfile(path := _path(word, top))]


def trusted_path(roots: Sequence[Path]) -> str:
    """Gives PATH without the folders that an agent can fill, such as a workspace's virtual environment."""
    folders = filter(os.path.isabs, os.get_exec_path())
    return os.pathsep.join(folder for folder in folders if not leads_through(Path(folder), roots))


def read_config(layout: GitLayout) -> GitConfig:
    """Reads all settings that could apply. It runs git only when one of their files has changed."""
    known = _configs.get(layout.private)
    if known and all(_stamp(file) == stamp for file, stamp in known.stamps.items()):
        return known
    users = (Path.home() / ".gitconfig", Path.home() / ".config/git/config")
    stamps = {
        file: _stamp(file) for file in (layout.common / "config", layout.private / "config.worktree", *users)
    }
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
    yield from ((file, None) for file in config.stamps if file.is_file())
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
        # A link among the checkout's own files may come from the agent's commit, and must show no secret.
        is_tracked = folder.is_relative_to(layout.top) and not folder.is_relative_to(layout.common)
        with contextlib.suppress(OSError):
            for link in filter(Path.is_symlink, folder.iterdir()):
                if not is_tracked or is_within(Path(os.path.realpath(link)), layout):
                    yield link, None


def _worktree_links(common: Path) -> Iterator[Path]:
    """Lists each linked worktree's .git file. A worktree may lie inside another workspace."""
    for record in common.glob("worktrees/*"):
        with contextlib.suppress(OSError, ValueError):
            if top := recorded_top(record, common):
                yield top / ".git"


def _submodule_links(git_directory: Path) -> Iterator[Path]:
    """Lists each submodule's .git file, by the records in `modules`."""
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
