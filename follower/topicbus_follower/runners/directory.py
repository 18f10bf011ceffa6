"""The workspace's directory, which the user may move away, delete or replace while its follower runs.

A workspace is its path. But a process stays in the directory that it entered, wherever that goes.
"""

import contextlib
import importlib
import os
from pathlib import Path


def directory_id(path: Path) -> tuple[int, int] | None:
    """Reads which directory is at this path now. Returns None if there is none."""
    with contextlib.suppress(OSError):
        if path.is_dir():
            status = path.stat()
            return status.st_dev, status.st_ino
    return None


def describe_missing(path: Path) -> str:
    return f"The directory {path} is gone. Put it back, or make a new one there, and then retry."


class WorkingDirectory:
    """Owns the follower's own working directory, if that began inside the workspace."""

    def __init__(self, workspace: Path) -> None:
        self.workspace = workspace
        self._entered = directory_id(workspace)
        start = _current()
        self._start = start if start and start.is_relative_to(workspace) else None

    def refresh(self) -> bool:
        """Moves this process into the workspace again if that was replaced. Returns False if it is gone."""
        if (current := directory_id(self.workspace)) is None:
            return False
        # A deleted directory's id can be used again.
        if current != self._entered or _current() is None:
            if self._start is not None:
                os.chdir(self._start if self._start.is_dir() else self.workspace)
                os.environ["PWD"] = os.getcwd()
            importlib.invalidate_caches()  # A handler may import more of its modules from there.
            self._entered = current
        return True


def _current() -> Path | None:
    try:
        return Path.cwd()
    except OSError:
        return None
