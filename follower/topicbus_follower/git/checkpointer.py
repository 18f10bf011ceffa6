"""Takes snapshots of the working directory before and after each turn.

A snapshot is a git tree, written through an index file of our own so that the user's index is untouched.
"""

import asyncio
import contextlib
import logging
import os
import shutil
import time
from collections.abc import AsyncIterator
from pathlib import Path

from topicbus_follower.git import changes, refs
from topicbus_follower.git.command import GitError, git, git_text, is_in_repository, join_nul, split_nul
from topicbus_follower.workspace import LocalWorkspace
from topicbus_shared.base.waiting import Backoff
from topicbus_shared.db.database import Database
from topicbus_shared.journal.checkpoints import Snapshot

log = logging.getLogger(__name__)

_TIMEOUT_S = 3.0  # For each of a turn's two snapshots. After that, the turn goes on without a checkpoint.
_MAX_UNTRACKED_BYTES = 10 * 1024 * 1024  # A larger file that git does not track is left out.
_LIST_UNTRACKED = ("ls-files", "-z", "--others", "--exclude-standard")


class Checkpointer:
    """Owns the turns' index file, the checkpoints' refs, and the back-off for a slow repository."""

    def __init__(self, db: Database, workspace: LocalWorkspace, *, enabled: bool) -> None:
        self._db = db
        self._workspace = workspace
        self._directory = workspace.path
        self._enabled = enabled
        self._index = db.path.with_name("turn.index")
        self._refs_outdated = asyncio.Event()
        self.last_failure: str | None = None  # Why a snapshot last failed, to show to the user.
        # A git that is killed leaves temporary files in the repository, so a slow one is tried less often.
        self._backoff = Backoff(5, 3600)
        self._skip_until = 0.0

    @property
    def is_on(self) -> bool:
        return self._enabled and is_in_repository(self._directory)

    async def before_turn(self) -> Snapshot:
        """Takes the snapshot before a turn. If that fails or is skipped, the snapshot's tree is empty."""
        if time.monotonic() >= self._skip_until:
            async with self._best_effort():
                return await self.snapshot(self._index)
        return Snapshot("")

    async def after_turn(self, before: str) -> tuple[str | None, str]:
        """Takes the snapshot after a turn. Returns its tree, or None, and a summary of the changes."""
        async with self._best_effort():
            # With the index of `before_turn`, a file that the turn added to .gitignore does not look deleted.
            after, _, _ = await self._write_tree(self._index)
            changed = await changes.between(self._directory, before, after)
            self._backoff.reset()
            return after, changes.summary(changed) if changed else ""
        return None, ""

    async def snapshot(self, index: Path) -> Snapshot:
        """Takes a snapshot through this index file, which it overwrites. Raises `GitError` if it cannot."""
        taken_at = time.time()
        user_index = self._directory / await git_text(self._directory, "rev-parse", "--git-path", "index")
        for stale in (index, index.with_suffix(".index.lock")):
            stale.unlink(missing_ok=True)
        with contextlib.suppress(FileNotFoundError):
            # The copy keeps the index's modification time, which saves git from reading most files.
            await asyncio.to_thread(shutil.copy2, user_index, index)
        ignored = await self._list_ignored(index)
        if "./" in ignored and not await git(
            self._directory, *_LIST_UNTRACKED, "--cached", index=index, max_bytes=1
        ):
            raise GitError("its repository ignores this directory.")
        untracked = split_nul(await git(self._directory, *_LIST_UNTRACKED, "--directory", index=index))
        folders = [path for path in untracked if path.endswith("/")]
        tree, left_out, private = await self._write_tree(index)
        return Snapshot(tree, taken_at, (*ignored, *left_out), tuple(folders), tuple(private))

    def update_refs_soon(self) -> None:
        """Wakes `keep_refs_updated`. Call it when the journal's checkpoints have changed."""
        self._refs_outdated.set()

    async def keep_refs_updated(self) -> None:
        """Updates the refs in the background. No turn need wait: git keeps a new object for two weeks."""
        while True:
            await self._refs_outdated.wait()
            self._refs_outdated.clear()
            try:
                await refs.replace_all(self._directory, self._workspace.id, refs.wanted(self._db.read))
            except GitError as error:
                log.warning("Cannot update the checkpoints' refs: %s", error)

    async def _write_tree(self, index: Path) -> tuple[str, list[str], list[str]]:
        """Writes the directory as a tree. Returns the tree, then the two lists of `_classify_untracked`."""
        untracked = split_nul(await git(self._directory, *_LIST_UNTRACKED, index=index))
        left_out, private = await asyncio.to_thread(self._classify_untracked, untracked)
        pathspecs = join_nul([".", *(f":(exclude,literal){path}" for path in left_out)])
        add_all = ("add", "--all", "--ignore-errors", "--pathspec-from-file=-", "--pathspec-file-nul")
        # Status 1 means that git skipped a file that it cannot add, and added the others.
        await git(self._directory, *add_all, index=index, stdin=pathspecs, ok_statuses=(0, 1))
        return await git_text(self._directory, "write-tree", index=index), left_out, private

    async def _list_ignored(self, index: Path) -> list[str]:
        output = await git(self._directory, *_LIST_UNTRACKED, "--ignored", "--directory", index=index)
        listed = split_nul(output)
        # Git also lists a directory that is not ignored but holds only ignored files, just before them.
        return [
            path
            for path, following in zip(listed, [*listed[1:], ""], strict=False)
            if not (path.endswith("/") and following.startswith(path))
        ]

    def _classify_untracked(self, untracked: list[str]) -> tuple[list[str], list[str]]:
        """Finds the paths to leave out of a snapshot, and the files that only their owner can read.

        It leaves out nested repositories, which git lists as directories, and large or unreadable files.
        """
        left_out, private = [], []
        for path in untracked:
            with contextlib.suppress(FileNotFoundError):
                status = (file := self._directory / path).lstat()
                if (
                    path.endswith("/")
                    or status.st_size > _MAX_UNTRACKED_BYTES
                    or not (file.is_symlink() or os.access(file, os.R_OK))
                ):
                    left_out.append(path)
                elif not status.st_mode & 0o044:
                    private.append(path)
        return left_out, private

    @contextlib.asynccontextmanager
    async def _best_effort(self) -> AsyncIterator[None]:
        """Limits the block's time and swallows its failure, so that no turn fails over a checkpoint."""
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                yield
        except (GitError, OSError) as error:
            self.last_failure = str(error) or f"it took over {_TIMEOUT_S:g} s"
            if isinstance(error, TimeoutError):
                self._skip_until = time.monotonic() + self._backoff.next()
            log.warning("This turn has no checkpoint: %s", self.last_failure)
