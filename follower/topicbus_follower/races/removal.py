"""Removes an entrant's worktree, with its uncommitted work, and its branch.

The rules:

1. Only a worktree that this race made is removed.
2. Its follower must have exited, and what its agent left running is ended. Any other program in it is the
   user's, so the worktree stays.
3. The agent's commits go with the branch. A commit is the agent's only if the entrant's checkpoints show
   that a turn made it. A branch with any other commit stays, and so does one that was pushed.
4. The worktree goes in one rename, and the branch after it. So a repeat after a crash finishes the job.
"""

import asyncio
import contextlib
import sqlite3
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import psutil

from topicbus_follower.git import queries, worktree_changes, worktrees
from topicbus_follower.git.command import GitError, git, git_text
from topicbus_follower.races.base import EntrantPlace, RaceBase
from topicbus_shared.base.errors import Rejected, StoreError
from topicbus_shared.config.home import Home
from topicbus_shared.db.database import Database
from topicbus_shared.journal import checkpoints, ownership
from topicbus_shared.journal.checkpoints import Checkpoint
from topicbus_shared.journal.schema import JOURNAL_SCHEMA, journal_file
from topicbus_shared.process.markers import is_live, program_name

_FOLLOWER_EXIT_S = 30.0
_PROGRAMS_EXIT_S = 1.0
_POLL_S = 0.1


async def remove(home: Home, base: RaceBase, place: EntrantPlace) -> str:
    """Returns what the user must know of the branch, if anything. Raises `Rejected` if the worktree stays."""
    directory, worktree, start = base.workspace.path, Path(place.worktree), base.read().commit
    await worktree_changes.settle(await queries.common_directory(directory), wait=True)
    if worktree.exists() and not await base.has_made(worktree):
        raise Rejected(f"{worktree} stays: it is not the worktree that this race made.")
    async with _without_follower(home.workspace(place.workspace_id), place) as turns:
        by_agent = await _commits_of_turns(directory, turns)
        if worktree.exists():
            await worktrees.require_plain(worktree)
            elsewhere = ("--not", start, "--branches", "--tags", "--remotes")
            if await _commits(worktree, "--ignore-missing", "HEAD", *elsewhere) - by_agent:
                raise Rejected("The worktree stays: it has commits on no branch. Make one for them first.")
            await _require_no_programs(worktree)
            await worktree_changes.remove(worktree)
        else:
            with contextlib.suppress(GitError):  # If it was deleted by hand, git still lists it.
                await git(directory, "worktree", "remove", str(worktree), outside=True)
    return await _remove_branch(directory, place.branch, start, by_agent)


async def branch_tip(directory: Path, branch: str) -> str:
    """Reads the branch's commit. It is empty if there is no such branch."""
    return await git_text(directory, "for-each-ref", "--format=%(objectname)", f"refs/heads/{branch}")


@contextlib.asynccontextmanager
async def _without_follower(state_directory: Path, place: EntrantPlace) -> AsyncIterator[list[Checkpoint]]:
    """Keeps any follower of the entrant out during the block, and ends its agent. Gives its checkpoints."""
    if not state_directory.exists():
        yield []
        return
    lock = ownership.journal_lock(state_directory)
    for _ in range(int(_FOLLOWER_EXIT_S / _POLL_S)):
        if lock.try_acquire():
            break
        await asyncio.sleep(_POLL_S)
    else:
        raise Rejected(f"The worktree stays: {place.name} is still served. /delete it, and try again.")
    try:
        yield await _end_agent(journal_file(state_directory))
    finally:
        lock.release()


async def _end_agent(journal: Path) -> list[Checkpoint]:
    with contextlib.suppress(StoreError, sqlite3.Error):  # Then rules 2 and 3 take all for the user's.
        if journal.exists():
            db = await Database.open(journal, JOURNAL_SCHEMA)
            try:
                await ownership.end_agent(db)
                return checkpoints.newest_first(db.read)
            finally:
                await db.close()
    return []


async def _require_no_programs(worktree: Path) -> None:
    def find() -> list[str]:
        names = set()
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if Path(process.cwd()).is_relative_to(worktree) and is_live(process):
                    names.add(f"{program_name(process)} (pid {process.pid})")
        return sorted(names)

    for _ in range(int(_PROGRAMS_EXIT_S / _POLL_S)):
        if not (programs := await asyncio.to_thread(find)):
            return
        await asyncio.sleep(_POLL_S)
    raise Rejected(f"The worktree stays: it is in use by {', '.join(programs[:5])}. End that, and try again.")


async def _commits_of_turns(directory: Path, turns: Sequence[Checkpoint]) -> set[str]:
    found: set[str] = set()
    for turn in turns:
        before, _, branch_before = turn.head_before.partition(" on ")
        after, _, branch_after = turn.head_after.partition(" on ")
        # A turn that changes branches reaches commits that it did not make.
        if turn.exact and before and after and before != after and branch_before == branch_after:
            with contextlib.suppress(GitError):  # They may have been pruned.
                found |= await _commits(directory, after, f"^{before}")
    return found


async def _remove_branch(directory: Path, branch: str, start: str, by_agent: set[str]) -> str:
    if not (tip := await branch_tip(directory, branch)):
        return ""
    commits = await _commits(directory, tip, f"^{start}")
    is_pushed = await git_text(directory, "for-each-ref", f"refs/remotes/*/{branch}")
    if is_pushed or commits != await _commits(directory, tip, "--not", start, "--remotes"):
        return f"The branch {branch} stays, since it was pushed."
    if commits - by_agent:
        return f"The branch {branch} stays, since it has commits that may be yours."
    try:
        await git(directory, "branch", "--delete", "--force", branch)
    except GitError as error:  # As when it is checked out elsewhere.
        return f"The branch {branch} stays: {error}"
    return ""


async def _commits(directory: Path, *revisions: str) -> set[str]:
    return set((await git_text(directory, "rev-list", *revisions, "--")).split())
