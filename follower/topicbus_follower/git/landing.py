"""Lands a merge: moves a branch to a later commit, and its checkout with it, wholly or not at all.

The rules:

1. Only a file that is exactly as the branch has it is replaced, and by a rename. So nothing is lost, and
   a landing can always be taken back.
2. The order is: intent, files, branch, index. The move of the branch alone decides whether it happened.
3. The intent is a file in the checkout's git directory. Whoever next has the checkout's lock alone, be it
   the worktree's follower or the parent's, finishes a landing whose branch has moved, or else takes it back.
4. Git's index is locked meanwhile, so nobody commits half a merge. That lock is a link with our name in
   it, so it is never mistaken for the lock of a git that still runs.

Every function that changes a checkout needs its lock: see `checkout_lock.py`.
"""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec
from msgspec import Struct

from topicbus_follower.git import confinement, queries, restore, unfinished
from topicbus_follower.git.changes import format_paths
from topicbus_follower.git.command import GitError, git, split_nul
from topicbus_follower.git.layout import git_directory, open_plain, own_files, read_plain
from topicbus_follower.git.repository import SUBMODULE_MODE, Change, Repository, copy_index
from topicbus_follower.git.status import list_flagged
from topicbus_shared.base.crash import crash_point
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.files import remove_leftovers, scratch_folder, sync_directory, write_atomically

_OUR_NAME = "topicbus-merge"
_INTENT = f"{_OUR_NAME}.json"
_TIMEOUT_S = 60.0  # For each of a landing and its settling. A filter may wait for the network.


class Landing(Struct, frozen=True):
    branch: str
    old: str
    new: str
    reason: str  # For the reflog.


class _LandingIntent(Struct, frozen=True):
    landing: Landing
    # Until this is set, a file that looks merged is the user's own, and there is nothing to take back.
    may_have_changed_files: bool = False


def is_unsettled(checkout: Path) -> bool:
    return (own_files(git_directory(checkout)) / _INTENT).exists()


def is_cut_short(checkout: Path, landing: Landing) -> bool:
    intent = _read_intent(checkout)
    return intent is not None and intent.landing == landing


async def has_landed(directory: Path, landing: Landing) -> bool:
    """Checks that the branch has the new commit. It may have moved on since."""
    try:
        await git(directory, "merge-base", "--is-ancestor", landing.new, f"refs/heads/{landing.branch}")
    except GitError:
        return False
    return True


async def require_clear(checkout: Path, old: str, new: str) -> None:
    """Raises `Rejected`, with their names, if going from one tree to the other would lose any files."""
    async with _opened(checkout) as repository:
        await _plan(repository, old, new)


async def land(checkout: Path, landing: Landing, lock: int) -> None:
    """Raises `Rejected` or `OSError` if the landing failed. `has_landed` then tells which way it ended."""
    _write_intent(checkout, _LandingIntent(landing))
    try:
        async with asyncio.timeout(_TIMEOUT_S), _opened(checkout) as repository:
            crash_point("merge.lock", "before")
            _lock_index(checkout)
            crash_point("merge.lock", "after")
            if await _head(checkout) != (landing.branch, landing.old):
                raise Rejected(f"{checkout} has just changed its branch or its commit.")
            moves = await _plan(repository, landing.old, landing.new)
            await _stage_in_copy(repository, landing)  # Only to fail now, if it is going to.
            _write_intent(checkout, _LandingIntent(landing, may_have_changed_files=True))
            if edited := await _restorer(repository).move(moves):
                raise Rejected(f"Just edited in {checkout}: {format_paths(edited)}.")
            await move_branch(checkout, landing, lock)
    finally:
        await settle(checkout, after_kill=False)


async def move_branch(directory: Path, landing: Landing, *locks: int) -> None:
    """Moves the branch, unless it has moved. It is all that a branch needs which is checked out nowhere."""
    ref = f"refs/heads/{landing.branch}"
    crash_point("merge.branch", "before")
    # A git that outlives this process inherits the lock, so nobody settles under it.
    await git(
        directory,
        "update-ref",
        "-m",
        landing.reason,
        ref,
        landing.new,
        landing.old,
        hooks=True,
        pass_fds=locks,
    )
    crash_point("merge.branch", "after")


async def settle(checkout: Path, *, after_kill: bool = True) -> None:
    """Finishes or takes back the checkout's landing, if it has one. Safe to repeat after a kill.

    If this fails, the checkout is unlocked all the same, and `git status` shows what is left.
    """
    try:
        if (intent := _read_intent(checkout)) and intent.may_have_changed_files:
            landing = intent.landing
            if after_kill:
                await remove_stale_locks(checkout, landing, "HEAD", "ORIG_HEAD")
            async with asyncio.timeout(_TIMEOUT_S), _opened(checkout) as repository:
                head = await _head(checkout)
                # With any other HEAD, the user has removed our lock and taken over.
                if head == (landing.branch, landing.new):
                    await _finish(repository, landing)
                elif head == (landing.branch, landing.old):
                    await _restorer(repository).move(await _file_moves(repository, landing.new, landing.old))
    except (Rejected, OSError):
        _unlock(checkout)
        raise
    _unlock(checkout)


async def remove_stale_locks(directory: Path, landing: Landing, *other_refs: str) -> None:
    """Removes the locks that our own `git update-ref` leaves if it is killed. Call it once that has ended."""
    for ref in (f"refs/heads/{landing.branch}", *other_refs):
        asked = await git(directory, "rev-parse", "--git-path", f"{ref}.lock")
        lock = directory / os.fsdecode(asked).removesuffix("\n")
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            if read_plain(lock).decode(errors="replace").strip() in ("", landing.old, landing.new):
                lock.unlink()


async def leftovers(checkout: Path, landing: Landing) -> list[str]:
    """Lists the landing's files that are not as the checkout's commit has them."""
    changed = await git(
        checkout, "diff-tree", "-r", "-z", "--name-only", "--ignore-submodules", landing.old, landing.new
    )
    return sorted({*split_nul(changed)} & {*await unfinished.uncommitted(checkout)})


@contextlib.asynccontextmanager
async def _opened(checkout: Path) -> AsyncIterator[Repository]:
    with scratch_folder(own_files(git_directory(checkout))) as store:
        yield await Repository.open(checkout, store)


def _restorer(repository: Repository) -> restore.Restorer:
    return restore.Restorer(repository, "merge", (), ())


async def _head(checkout: Path) -> tuple[str, str]:
    branch = await queries.current_branch(checkout)
    return branch, branch and await queries.tip_of(checkout, branch)


async def _plan(repository: Repository, old: str, new: str) -> dict[str, Change]:
    checkout = repository.directory
    if operation := unfinished.operation(git_directory(checkout)):
        raise Rejected(f"{checkout} is in the middle of a {operation}. Finish or abort that first.")
    moves = await _file_moves(repository, old, new)
    restore.require_unguarded(checkout, moves)
    if worktree := confinement.own_checkout():  # The sandbox names its guarded files by their paths there.
        restore.require_unguarded(worktree, moves)
    now = await restore.read_files(
        repository, {path: move.before or move.after for path, move in moves.items()}, store=False
    )
    staged = split_nul(await git(checkout, "diff-index", "--cached", "--name-only", "-z", old, "--"))
    lost = {path for path, move in moves.items() if now.get(path) != move.before} | (moves.keys() & staged)
    lost.update(*(await asyncio.to_thread(restore.find_blocked, repository, moves)).values())
    if lost:
        raise Rejected(
            f"It would overwrite uncommitted or ignored files in {checkout}: {format_paths(sorted(lost))}. "
            "Commit or move them first."
        )
    return moves


async def _file_moves(repository: Repository, old: str, new: str) -> dict[str, Change]:
    """Leaves out submodules, as git does, and the files that a sparse checkout does not have on disk."""
    flagged = await list_flagged(repository.directory)
    moves = {
        path: Change(*(blob if blob and blob.mode != SUBMODULE_MODE else None for blob in change))
        for path, change in (await repository.diff(old, new)).items()
        if not flagged.get(path) or repository.is_file(path)
    }
    return {path: move for path, move in moves.items() if any(move)}


async def _stage_in_copy(repository: Repository, landing: Landing) -> Path:
    """Makes the index for after the landing. What the user has staged for other files stays staged."""
    copy = repository.objects.with_name("staging") / "next-index"
    env = {"GIT_INDEX_FILE": str(copy)}
    copy_index(repository.user_index, copy)
    await git(repository.directory, "read-tree", "-m", "-i", landing.old, landing.new, env=env)
    return copy


async def _finish(repository: Repository, landing: Landing) -> None:
    checkout = repository.directory
    _lock_index(checkout)
    for path, change in (await repository.diff(landing.old, landing.new)).items():
        if change.is_submodule and not change.before:  # Without its folder, git would list it as deleted.
            (checkout / path).mkdir(parents=True, exist_ok=True)
    copy = await _stage_in_copy(repository, landing)
    await git(checkout, "update-index", "-q", "--refresh", env={"GIT_INDEX_FILE": str(copy)})
    with open_plain(copy) as file:
        os.fsync(file.fileno())
    crash_point("merge.index", "before")
    copy.replace(repository.user_index)
    sync_directory(repository.user_index.parent)
    crash_point("merge.index", "after")
    await git(checkout, "update-ref", "ORIG_HEAD", landing.old)  # A post-merge hook compares with it.


def _write_intent(checkout: Path, intent: _LandingIntent) -> None:
    write_atomically(own_files(git_directory(checkout)) / _INTENT, msgspec.json.encode(intent))


def _read_intent(checkout: Path) -> _LandingIntent | None:
    try:
        return msgspec.json.decode(
            (own_files(git_directory(checkout)) / _INTENT).read_bytes(), type=_LandingIntent
        )
    except (FileNotFoundError, msgspec.DecodeError):
        return None


def _lock_index(checkout: Path) -> None:
    lock = git_directory(checkout) / "index.lock"
    try:
        lock.symlink_to(_OUR_NAME)
    except FileExistsError:
        if not _is_ours(lock):
            raise Rejected(f"Another git is at work in {checkout}. If none is, remove {lock}.") from None


def _is_ours(lock: Path) -> bool:
    return lock.is_symlink() and os.readlink(lock) == _OUR_NAME


def _unlock(checkout: Path) -> None:
    private = git_directory(checkout)
    remove_leftovers(own_files(private))
    if _is_ours(private / "index.lock"):
        (private / "index.lock").unlink()
    (own_files(private) / _INTENT).unlink(missing_ok=True)
    for folder in {private, own_files(private)}:
        sync_directory(folder)
