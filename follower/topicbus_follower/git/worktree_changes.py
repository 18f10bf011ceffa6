"""Makes and removes a worktree so that, after any fault, it is either whole or absent.

A new worktree is checked out in a hidden directory, synced, and renamed into place. One that is removed is
first renamed to a hidden name. Each change has an intent file in the repository's git directory, which is
locked while the change runs. `settle` finds one that is unlocked, and clears up by where the worktree is.
"""

import asyncio
import contextlib
import fcntl
import os
import secrets
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

import msgspec
from msgspec import Struct

from topicbus_follower.git import config_writes, confinement, parents, queries
from topicbus_follower.git.command import GitError, git, git_text, run
from topicbus_follower.git.confinement import Purpose
from topicbus_follower.git.layout import own_files
from topicbus_follower.sandbox import Access
from topicbus_shared.base.crash import crash_point
from topicbus_shared.base.files import sync_directory
from topicbus_shared.base.ids import digest

SETUP_DUE = "topicbus-setup"  # This file is in a worktree's git directory until its setup begins.

_INTENTS = "topicbus-worktree-*.json"
_LOCK_WAIT_S = 60.0
_POLL_S = 0.05


class _Making(Struct, frozen=True, tag="make"):
    path: str
    hidden: str
    new_branch: str  # Empty if the branch was there before.
    other_records: tuple[str, ...]  # The names in git's `worktrees` directory before the change.


class _Removing(Struct, frozen=True, tag="remove"):
    path: str
    hidden: str
    record: str  # The worktree's directory in git's `worktrees`.


_Intent = _Making | _Removing


async def make(
    directory: Path,
    path: Path,
    branch: str,
    *,
    is_new: bool,
    is_local: bool,
    start: str = "",
    prepare: Callable[[Path], Awaitable[None]] | None = None,
) -> None:
    """Makes a worktree at `path`, and runs the repository's post-checkout hook in it, as git would.

    A new branch begins at the commit `start`, or at HEAD. `prepare` gets the checkout while it is hidden.
    """
    common = await queries.common_directory(directory)
    # At the same depth as the worktree, for a git that links them by relative paths.
    hidden = path.parent.with_name(f".{path.parent.name}.new") / path.name
    async with _locked(common, path) as lock:
        if path.exists() and any(path.iterdir()):
            raise GitError(f"{path} exists, and is not on {branch} now. Check that out there, or move it.")
        records = tuple(record.name for record in common.glob("worktrees/*"))
        intent = _Making(str(path), str(hidden), "" if is_local else branch, records)
        _record(lock, common, intent)
        try:
            await _add_record(directory, intent, branch, (start or "HEAD") if is_new else "", lock)
            crash_point("worktree.checkout", "before")
            with confinement.lending(hidden, Access.WRITE):
                await git(hidden, "reset", "--quiet", "--hard", "--no-recurse-submodules", pass_fds=[lock])
            crash_point("worktree.checkout", "after")
            if prepare:
                await prepare(hidden)
            # As `git worktree move` would, but first: so the rename is all that makes the worktree exist.
            record = await queries.git_directory(hidden)
            (record / "gitdir").write_bytes(os.fsencode(f"{path}/.git\n"))
            (own_files(record) / SETUP_DUE).touch()
            await parents.record(directory, record)
            await _sync_file_systems(hidden, common)
            path.parent.mkdir(exist_ok=True)
            crash_point("worktree.rename", "before")
            hidden.rename(path)
            crash_point("worktree.rename", "after")
        except (GitError, OSError):
            await _settle(lock, common, intent)
            raise
        await _settle(lock, common, intent)


async def _add_record(directory: Path, intent: _Making, branch: str, start: str, lock: int) -> None:
    """Has git register the worktree. That runs nothing, and writes what a sandbox guards, so it is outside.

    With no `start`, the branch exists here or on a remote.
    """
    arguments, remote = ["-b", branch, intent.hidden, start] if start else [intent.hidden, branch], ""
    common = await queries.common_directory(directory)
    if intent.new_branch and own_files(common) != common:  # Git must not write a guarded config itself.
        if not start:
            found = await git_text(
                directory, "for-each-ref", "--format=%(refname)", f"refs/remotes/*/{branch}"
            )
            if len(found.splitlines()) != 1:
                raise GitError(f"Several remotes have {branch}. Make a local branch from one of them first.")
            start, remote = found, found.removeprefix("refs/remotes/").removesuffix(f"/{branch}")
        arguments = ["--no-track", "-b", branch, intent.hidden, start]
    elif start == "HEAD":  # Named, it would keep a newer git from beginning a repository's first branch.
        arguments.pop()
    # A git that outlives this process inherits the lock, so nobody clears up under it.
    await git(directory, "worktree", "add", "--no-checkout", *arguments, outside=True, pass_fds=[lock])
    if remote:
        await config_writes.set_upstream(directory, branch, remote)


async def remove(path: Path) -> None:
    """Removes a worktree with all that is in it. The caller has checked that this loses no work."""
    common = await queries.common_directory(path)
    record = await queries.git_directory(path)
    hidden = path.with_name(f".{path.name}.removed-{secrets.token_hex(4)}")
    intent = _Removing(str(path), str(hidden), str(record))
    async with _locked(common, path) as lock:
        _record(lock, common, intent)
        try:
            crash_point("worktree.rename", "before")
            path.rename(hidden)
            crash_point("worktree.rename", "after")
        finally:
            await _settle(lock, common, intent)
    if hidden.exists():
        raise GitError(
            f"The worktree is removed, but some of its files cannot be deleted. They are in {hidden}."
        )


async def settle(common: Path, *, wait: bool) -> None:
    """Finishes or takes back each change that was cut short. With `wait`, it waits for those that run."""
    for file in own_files(common).glob(_INTENTS):
        with contextlib.suppress(BlockingIOError):
            async with _locked_file(common, file, _LOCK_WAIT_S if wait else 0):
                pass


def _locked(common: Path, path: Path) -> contextlib.AbstractAsyncContextManager[int]:
    return _locked_file(common, own_files(common) / _INTENTS.replace("*", digest(path)), _LOCK_WAIT_S)


@contextlib.asynccontextmanager
async def _locked_file(common: Path, file: Path, wait_s: float) -> AsyncIterator[int]:
    """Locks an intent file, and settles what it holds. The file goes with the block if it is empty then."""
    lock = await _acquire(file, wait_s)
    try:
        try:
            intent = msgspec.json.decode(file.read_bytes(), type=_Intent)
        except msgspec.DecodeError:  # Nothing is changed before the intent is whole on disk.
            os.ftruncate(lock, 0)
        else:
            await _settle(lock, common, intent)
        yield lock
    finally:
        if not os.fstat(lock).st_size:
            file.unlink(missing_ok=True)
        os.close(lock)


async def _acquire(file: Path, wait_s: float) -> int:
    for _ in range(int(wait_s / _POLL_S) + 1):
        lock = os.open(file, os.O_RDWR | os.O_CREAT, 0o666)
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.fstat(lock).st_nlink:  # Else its last holder has just removed it.
                return lock
        os.close(lock)
        await asyncio.sleep(_POLL_S if wait_s else 0)
    raise BlockingIOError("another process is changing that worktree. Try again when it is done")


def _record(lock: int, common: Path, intent: _Intent) -> None:
    os.pwrite(lock, msgspec.json.encode(intent), 0)
    os.fsync(lock)
    sync_directory(own_files(common))


async def _settle(lock: int, common: Path, intent: _Intent) -> None:
    """Completes the change if its rename has happened, and else takes it back. Safe to repeat."""
    path, hidden = Path(intent.path), Path(intent.hidden)
    is_made = isinstance(intent, _Making) and (path / ".git").exists()
    crash_point("worktree.settle", "before")
    if isinstance(intent, _Removing):
        if hidden.exists() or not path.exists():
            sync_directory(path.parent)
            await _remove_trees(Path(intent.record), hidden)
    else:
        if not is_made:
            await _take_back(common, intent)
        with contextlib.suppress(OSError):
            hidden.parent.rmdir()
    await _sync_file_systems(common, *filter(Path.exists, [path.parent]))
    crash_point("worktree.settle", "after")
    try:
        if is_made:
            await _run_checkout_hook(path)
    except GitError as error:
        os.ftruncate(lock, 0)
        raise GitError(f"{path} was made, but {error}") from None
    os.ftruncate(lock, 0)
    os.fsync(lock)


async def _take_back(common: Path, intent: _Making) -> None:
    """Removes git's record by hand, since git cannot read one that is half written."""
    hidden = Path(intent.hidden)
    for record in common.glob("worktrees/*"):
        link = (record / "gitdir").read_text(errors="replace").strip() if (record / "gitdir").exists() else ""
        is_ours = (
            (record / link).resolve().parent in (hidden, Path(intent.path))
            if link and "\0" not in link  # A power cut can leave the file empty, or full of zeros.
            else record.name.startswith(hidden.name)
        )
        if is_ours and record.name not in intent.other_records:
            await _remove_trees(record)
    await _remove_trees(hidden)
    if intent.new_branch:
        (common / f"refs/heads/{intent.new_branch}.lock").unlink(missing_ok=True)
        with contextlib.suppress(GitError):  # It was never made, or it has commits of its own by now.
            await git(common, "branch", "--delete", intent.new_branch)


async def _run_checkout_hook(path: Path) -> None:
    asked = await git(path, "rev-parse", "HEAD", "--git-path", "hooks/post-checkout", hooks=True)
    head, hook = os.fsdecode(asked).removesuffix("\n").split("\n", 1)
    if os.access(path / hook, os.X_OK):
        # The null commit is how a hook knows a new worktree. Like git, sh also runs one with no #! line.
        command = ("sh", "-c", '"$0" "$@" >&2', str(path / hook), "0" * len(head), head, "1")
        with confinement.lending(path, Access.WRITE):
            await run(path, "its post-checkout hook", command)


async def _sync_file_systems(*paths: Path) -> None:
    """Git syncs no file that it checks out, and one call is far quicker than one for each file."""
    await run(paths[0], "sync", ("sync", "-f", *map(str, paths)), Purpose.OUTSIDE)


async def _remove_trees(*paths: Path) -> None:
    def remove(path: Path) -> None:
        shutil.rmtree(path, ignore_errors=True)
        for folder, _, _ in os.walk(path):  # What is left may be read-only, as Go's module cache is.
            with contextlib.suppress(OSError):
                os.chmod(folder, 0o700)
        shutil.rmtree(path, ignore_errors=True)

    for path in paths:
        await asyncio.to_thread(remove, path)
