"""Changes a repository's config without lifting a sandbox's guard on it."""

import os
from pathlib import Path

from topicbus_follower.git.command import git
from topicbus_follower.git.layout import layout_of, own_files
from topicbus_shared.base.files import scratch_folder


async def set_upstream(directory: Path, branch: str, remote: str) -> None:
    """Has the branch track the one of its name on the remote. Raises `GitError` or `OSError`."""
    settings = {f"branch.{branch}.remote": remote, f"branch.{branch}.merge": f"refs/heads/{branch}"}
    layout = layout_of(directory)
    if layout is None or own_files(layout.common) == layout.common:
        for key, value in settings.items():
            await git(directory, "config", key, value)
        return
    # Git replaces the file by a rename, and a mount goes with the file that it was on.
    config, lock = layout.common / "config", layout.common / "config.lock"
    with scratch_folder(own_files(layout.common)) as scratch:
        (copy := scratch / "config").write_bytes(before := config.read_bytes())
        for key, value in settings.items():
            await git(directory, "config", f"--file={copy}", key, value, outside=True)
        lock.touch(exist_ok=False)
        try:
            with config.open("r+b") as file:
                if file.read() != before:
                    raise BlockingIOError(0, "git's config has just been changed")
                os.pwrite(file.fileno(), after := copy.read_bytes(), 0)
                file.truncate(len(after))
                os.fsync(file.fileno())
        finally:
            lock.unlink(missing_ok=True)
