"""Which workspace a follower serves, and which project that belongs to."""

import subprocess
from pathlib import Path

import msgspec

from topicbus_follower.git.command import is_in_repository
from topicbus_follower.git.layout import find_checkout, is_marked, layout_of
from topicbus_shared.base.errors import ConfigError
from topicbus_shared.base.ids import workspace_id
from topicbus_shared.base.naming import workspace_name
from topicbus_shared.base.text import encodable


class LocalWorkspace(msgspec.Struct, frozen=True):
    path: Path
    name: str
    project_root: Path

    @property
    def id(self) -> str:
        return workspace_id(str(self.path), self.name)


def locate_workspace(directory: Path, name: str | None) -> LocalWorkspace:
    """Resolves a directory and a name to a workspace. Raises `ConfigError` if either is unusable."""
    try:
        path = directory.expanduser().resolve(strict=True)
    except (OSError, RuntimeError):
        raise ConfigError(
            f"There is no directory {directory}. Name the one that the agent works in."
        ) from None
    if not path.is_dir():
        raise ConfigError(f"{directory} is a file. Name the directory that the agent works in.")
    if encodable(str(path)) != str(path):
        raise ConfigError(f"The path {path} is not UTF-8. Rename the directory.")
    try:
        name = workspace_name(str(path), name)
    except ValueError as error:
        raise ConfigError(f"{error} Pass another with --name.") from None
    return LocalWorkspace(path, name, main_checkout(path) or path)


def checkout_root(path: Path) -> Path:
    """Finds the top of the checkout or worktree that holds `path`. Outside of any, it is `path`."""
    return find_checkout(path) or path


def main_checkout(path: Path) -> Path | None:
    """Finds the root of the repository's main checkout, which all of its worktrees share as their project."""
    if not is_in_repository(path):
        return None
    if (layout := layout_of(path)) and is_marked(layout.top):
        # A sandboxed agent could mislead git's search, or have put a `git` on the PATH.
        return layout.common.parent if layout.common.name == ".git" else layout.top
    command = ["git", "rev-parse", "--git-common-dir", "--show-toplevel"]
    try:
        output = subprocess.run(
            command, cwd=path, capture_output=True, text=True, timeout=5, check=True
        ).stdout
        git_directory, top_level = ((path / line).resolve() for line in output.splitlines())
    except (OSError, ValueError, subprocess.SubprocessError):
        return None
    return git_directory.parent if git_directory.name == ".git" else top_level
