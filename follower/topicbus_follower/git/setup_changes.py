"""What a worktree's setup has changed, such as a lock file. A race does not take that for an agent's work."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec

from topicbus_follower.git.checkpointer import Checkpointer
from topicbus_follower.git.command import GitError
from topicbus_follower.git.layout import own_files
from topicbus_follower.git.repository import Change
from topicbus_shared.base.files import write_atomically

# In the worktree's git directory, so it goes when the worktree does.
_FILE_NAME = "topicbus-changes-of-setup"


@contextlib.asynccontextmanager
async def recording(checkpointer: Checkpointer, git_directory: Path) -> AsyncIterator[None]:
    """Records what the block changes. If that fails, the changes only count as anyone's."""
    before = (await checkpointer.before_turn()).tree if checkpointer.is_on else ""
    yield
    if not before:
        return
    with contextlib.suppress(GitError, OSError):
        async with checkpointer.using() as repository:
            changes = await repository.diff(before, (await checkpointer.snapshots.take()).tree)
        known = load(git_directory) | {repository.prefix + path: changes[path] for path in changes}
        body = msgspec.msgpack.encode({os.fsencode(path): change for path, change in known.items()})
        await asyncio.to_thread(write_atomically, own_files(git_directory) / _FILE_NAME, body)


def load(git_directory: Path) -> dict[str, Change]:
    """Reads the changes, by their paths from the top of the worktree."""
    try:
        stored = msgspec.msgpack.decode(
            (own_files(git_directory) / _FILE_NAME).read_bytes(), type=dict[bytes, Change]
        )
    except (FileNotFoundError, msgspec.DecodeError):
        return {}
    return {os.fsdecode(path): change for path, change in stored.items()}
