"""Carries out a change to the workspace's files whose intent is committed: an undo, or a race's Keep.

If the move fails, the files are moved back. After a crash it is run again, and goes on from where it was.
"""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from topicbus_follower.git.changes import format_paths
from topicbus_follower.git.checkpointer import Checkpointer
from topicbus_follower.git.command import GitError
from topicbus_follower.git.repository import Change, Repository
from topicbus_follower.git.restore import Restorer
from topicbus_follower.workspace import LocalWorkspace
from topicbus_shared.base.text import encodable
from topicbus_shared.journal.checkpoints import decode_paths

_MOVE_TIMEOUT_S = 300.0


class MoveIntent(Protocol):
    """What a move needs of its intent. `UndoIntent` explains these."""

    @property
    def before(self) -> str: ...
    @property
    def after(self) -> str: ...
    @property
    def private(self) -> bytes: ...
    @property
    def folders(self) -> bytes: ...


class MoveFailed(Exception):
    """Its message is the cause, for the user."""

    def __init__(self, cause: str, *, is_half_done: bool) -> None:
        super().__init__(cause)
        self.is_half_done = is_half_done  # The files could not be moved back either.


async def write_trees(repository: Repository, changed: Mapping[str, Change]) -> tuple[str, str]:
    """Writes the two sides as trees that hold only these files."""
    before = await repository.tree_of({path: change.before for path, change in changed.items()})
    return before, await repository.tree_of({path: change.after for path, change in changed.items()})


async def move_files(
    checkpointer: Checkpointer, workspace: LocalWorkspace, intent: MoveIntent, *, is_resumed: bool
) -> tuple[list[str], list[str]]:
    """Moves the files. Returns all of them, and those that it left alone since they were edited meanwhile."""
    is_changed = is_resumed
    try:
        async with checkpointer.using() as repository:
            restorer = Restorer(
                repository, workspace.id, *map(decode_paths, (intent.private, intent.folders))
            )
            moves = await repository.diff(intent.before, intent.after)
            try:
                async with asyncio.timeout(_MOVE_TIMEOUT_S):
                    return list(moves), await restorer.move(moves)
            except (GitError, OSError):
                if is_changed := is_changed or restorer.has_changed_files:
                    async with asyncio.timeout(_MOVE_TIMEOUT_S):
                        await restorer.move({path: Change(new, old) for path, (old, new) in moves.items()})
                    is_changed = False
                raise
    except (GitError, OSError) as error:
        raise MoveFailed(explain(error, workspace.path), is_half_done=is_changed) from None


def explain(error: Exception, directory: Path) -> str:
    """Words a refusal, a time-out, or a failure of a file, which it names relative to `directory`."""
    if not isinstance(error, OSError):
        return encodable(str(error))
    if path := error.filename2 or error.filename:
        return f"{error.strerror}: {format_paths([str(path).removeprefix(f'{directory}/')])}."
    cause = error.strerror or str(error) or "it took too long"
    return f"{cause[0].upper()}{cause[1:]}."
