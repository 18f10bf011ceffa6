"""Gives each turn a checkpoint if it can, and keeps the checkpoints within their bound on disk."""

import asyncio
import contextlib
import functools
import logging
import time
from collections.abc import AsyncIterator

from topicbus_follower.git import changes, objects, refs
from topicbus_follower.git.command import GitError, is_in_repository
from topicbus_follower.git.objects import Root
from topicbus_follower.git.repository import Repository, discard_index
from topicbus_follower.git.snapshots import Snapshots
from topicbus_follower.workspace import LocalWorkspace
from topicbus_shared.base.waiting import Backoff
from topicbus_shared.db.database import Database
from topicbus_shared.journal import checkpoints, git_actions
from topicbus_shared.journal.checkpoints import Checkpoint, Snapshot, TurnEnd

log = logging.getLogger(__name__)

_TIMEOUT_S = 3.0  # For each of a turn's two snapshots. After that, the turn goes on without a checkpoint.
_TIDY_TIMEOUT_S = 60.0
_SPARE_FILES = 1000  # How many more objects than after the last collection bring on the next.


class Checkpointer:
    """Owns the checkpoints' directory beside the journal, and the back-off for a slow repository."""

    def __init__(self, db: Database, workspace: LocalWorkspace, *, enabled: bool) -> None:
        self._db = db
        self._workspace = workspace
        self._directory = workspace.path
        self._enabled = enabled
        self._store = db.path.with_name("checkpoints")
        discard_index(self._store)
        self.snapshots = Snapshots(self._directory, self._store, on_write=self.tidy_soon)
        self._lock = asyncio.Lock()  # Held by whoever writes or removes objects, or uses the scratch index.
        self._is_untidy = asyncio.Event()
        self._pinned: tuple[str, ...] = ()
        self._copied_through = 0  # The newest checkpoint whose borrowed objects have been copied.
        self._files_kept = 0
        self._may_have_refs = True
        self.last_failure: str | None = None  # Why a snapshot last failed, to show to the user.
        self._backoff = Backoff(5, 3600)
        self._skip_until = 0.0

    @property
    def is_on(self) -> bool:
        return self._enabled and is_in_repository(self._directory)

    def expect_turn(self) -> None:
        """Begins the work of `before_turn` while the turn's prompt is being committed."""
        if time.monotonic() >= self._skip_until:
            self.snapshots.read_ahead()

    async def before_turn(self) -> Snapshot:
        """Takes the snapshot before a turn. If that fails or is skipped, the snapshot's tree is empty."""
        if time.monotonic() >= self._skip_until:
            async with self._best_effort(), self._lock:
                await self.complete_open()
                snapshot = await self.snapshots.take()
                self.pin(snapshot.tree)
                return snapshot
        return Snapshot("")

    async def after_turn(self, before: Snapshot) -> tuple[TurnEnd | None, str]:
        """Takes the snapshot after a turn. Returns it, or None, and a summary of the changes."""
        async with self._best_effort(), self._lock:
            end = await self.snapshots.end_of_turn(before)
            self.pin(end.tree)
            changed = []
            if end.tree != before.tree:
                changed = await changes.between(await self.snapshots.repository(), before.tree, end.tree)
            self._backoff.reset()
            self._skip_until = 0.0
            return end, changes.summary_of_turn(changed, end)
        return None, ""

    @contextlib.asynccontextmanager
    async def using(self) -> AsyncIterator[Repository]:
        """Lends the repository and `snapshots` for the block."""
        async with self._lock:
            self.snapshots.discard_read_ahead()  # The block may change files.
            try:
                yield await Repository.open(self._directory, self._store)
            finally:
                self.snapshots.discard_read_ahead()

    async def complete_open(self) -> None:
        """Lets the directory as it is stand for the end of an interrupted turn. The caller has the lock."""
        for number in checkpoints.without_end(self._db.read):
            try:
                end = await self.snapshots.end_of_turn(checkpoints.snapshot_before(self._db.read, number))
            except GitError:  # The tree before it may be gone, which must not fail every later snapshot.
                end = TurnEnd((await self.snapshots.take()).tree)
            complete = functools.partial(checkpoints.complete, number=number, end=end, exact=False)
            await self._db.write("checkpoint.complete", complete)
            self.tidy_soon()

    def pin(self, *trees: str) -> None:
        """Keeps trees that the journal does not have yet, until the next call. The caller has the lock."""
        self._pinned = trees

    def tidy_soon(self) -> None:
        """Wakes `keep_tidy`. Call it after new objects, or a new checkpoint that changed files."""
        self._is_untidy.set()

    async def keep_tidy(self) -> None:
        """Copies borrowed objects and removes unneeded ones, in the background."""
        with contextlib.suppress(OSError):
            await asyncio.to_thread(objects.recover, self._store / "objects")
        if recent := checkpoints.newest_first(self._db.read):
            # The last follower may have died before it copied for the newest checkpoint or the one before.
            self._copied_through = recent[0].number - 2
            self.tidy_soon()
        while True:
            await self._is_untidy.wait()
            self._is_untidy.clear()
            try:
                async with asyncio.timeout(_TIDY_TIMEOUT_S):
                    await self._tidy()
            except (GitError, OSError) as error:
                log.warning("Cannot tidy the checkpoints: %s", str(error) or "it took too long")

    async def _tidy(self) -> None:
        if not is_in_repository(self._directory):
            return
        repository = await Repository.open(self._directory, self._store)
        for each in reversed(checkpoints.newest_first(self._db.read)):
            if each.after and each.changed_files and each.number > self._copied_through:
                with contextlib.suppress(GitError):  # /undo says so if they are already gone.
                    await objects.copy_borrowed(repository, each.number, each.before, each.after)
                self._copied_through = each.number
        files = await asyncio.to_thread(objects.measure, repository.objects)
        # The objects of a snapshot that ran out of time give the next one a head start.
        has_many_more = len(files) > self._files_kept + _SPARE_FILES and not self._skip_until
        if has_many_more or sum(files.values()) > objects.MAX_BYTES:
            async with self._lock:
                await self._collect(repository)
        if self._may_have_refs:
            self._may_have_refs = await refs.keep_only(self._directory, self._workspace.id, self._ref_trees())

    async def _collect(self, repository: Repository) -> None:
        if git_actions.intent(self._db.read):  # Its trees are in no checkpoint yet.
            return
        changed = [_root(each) for each in checkpoints.newest_first(self._db.read) if each.changed_files]
        in_use = Root([tree for tree in (self.snapshots.latest_tree, *self._pinned) if tree])
        session = Root([tree for tree in (checkpoints.session_tree(self._db.read),) if tree])
        # The last change stays whatever its size, so that /undo always has a turn.
        must_stay = [in_use, *changed[:1]]
        roots = [*must_stay, session, *changed[1:]]
        count, needed = await objects.collect(repository, roots, at_least=len(must_stay))
        if count < len(roots):
            newest_dropped = max(root.number for root in roots[count:])
            await self._db.write("checkpoint.drop", lambda tx: checkpoints.drop_through(tx, newest_dropped))
        await asyncio.to_thread(objects.remove_all_but, repository.objects, needed)
        self._files_kept = len(needed)

    def _ref_trees(self) -> dict[str, str | None]:
        trees: dict[str, str | None] = {"session": checkpoints.session_tree(self._db.read)}
        for each in checkpoints.newest_first(self._db.read):
            trees |= {f"{each.number}/before": each.before, f"{each.number}/after": each.after}
        return trees

    @contextlib.asynccontextmanager
    async def _best_effort(self) -> AsyncIterator[None]:
        """Limits the block's time and swallows its failure, so that no turn fails over a checkpoint."""
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                yield
        except (GitError, OSError) as error:
            self.snapshots.forget()
            self.tidy_soon()
            self.last_failure = str(error) or f"it took over {_TIMEOUT_S:g} s."
            if isinstance(error, TimeoutError):  # The first time, the machine may only have stalled.
                self._skip_until = time.monotonic() + (self._backoff.next() if self._skip_until else 0)
            log.warning("This turn has no checkpoint: %s", self.last_failure)


def _root(checkpoint: Checkpoint) -> Root:
    return Root([tree for tree in (checkpoint.after, checkpoint.before) if tree], checkpoint.number)
