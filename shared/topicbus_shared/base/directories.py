"""Making directories that survive a power cut."""

import contextlib
from pathlib import Path

from topicbus_shared.base.files import sync_directory


def make_directory(path: Path, mode: int = 0o777) -> None:
    """Makes a directory and its parents, and puts their names on disk.

    A synced file is still lost with a directory whose own name was not synced. Names that exist are synced
    too, since another process may have made them a moment ago.
    """
    path.mkdir(mode, parents=True, exist_ok=True)
    for parent in path.parents:
        # A parent may be unreadable, or on a file system that cannot sync a directory.
        with contextlib.suppress(OSError):
            sync_directory(parent)
