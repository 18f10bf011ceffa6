"""How a worktree's follower merges into a checkout that other followers serve.

The rules:

1. A workspace's agent works only inside `MergeGate.entered`, and a merge changes files only inside
   `keep_others_out`. The two never overlap in one checkout: see `git/checkout_lock.py`.
2. A follower that finds half a merge in its checkout settles it first. So its agent never sees one, even if
   the worktree's follower stays dead.
3. The merge leaves a note beside each workspace's journal, which its follower takes in before its next turn.

None of this needs a leader.
"""

import asyncio
import contextlib
import functools
import logging
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from topicbus_follower.desk.files import DeskFiles
from topicbus_follower.git import checkout_lock, landing
from topicbus_follower.git.layout import find_checkout
from topicbus_shared.base.errors import Rejected, StoreError
from topicbus_shared.base.files import write_atomically
from topicbus_shared.base.ids import workspace_id
from topicbus_shared.base.naming import workspace_name
from topicbus_shared.base.text import encodable
from topicbus_shared.config.home import Home
from topicbus_shared.db.database import Database
from topicbus_shared.journal import checkpoints, desk, turn_queue
from topicbus_shared.journal.ownership import recorded_owner
from topicbus_shared.journal.schema import journal_file, journal_files, open_read_only
from topicbus_shared.process.birth import Liveness, liveness

log = logging.getLogger(__name__)

NOTES_KEPT = 10
_NOTES = "merge-notes"
_POLL_S = 0.05
_WAIT_S = 2.0  # An idle follower has the lock for a moment whenever it looks at its queue.


class CheckoutWorkspace(NamedTuple):
    """A workspace of this machine that is in the checkout."""

    name: str
    state_directory: Path


class MergeGate:
    """Owns this follower's share of its checkout's lock."""

    def __init__(self, db: Database, directory: Path, notify: Callable[[str], None]) -> None:
        self._db = db
        self._directory = directory
        self._notify = notify
        self._notes = db.path.with_name(_NOTES)

    @contextlib.asynccontextmanager
    async def entered(self) -> AsyncIterator[None]:
        """Waits for any merge into this checkout to end, and lets none begin during the block."""
        with contextlib.ExitStack() as held:
            while not await self._try_to_enter(held):
                await asyncio.sleep(_POLL_S)
            if self._notes.exists():
                await self._take_in_notes()
            yield

    async def _try_to_enter(self, held: contextlib.ExitStack) -> bool:
        if (checkout := find_checkout(self._directory)) is None:
            return True
        try:
            held.enter_context(checkout_lock.locked(checkout, alone=False))
            if not landing.is_unsettled(checkout):
                return True
            held.close()
            with checkout_lock.locked(checkout, alone=True):
                await self._settle(checkout)
                is_stuck = landing.is_unsettled(checkout)  # As on a disk that has become read-only.
        except BlockingIOError:
            return False
        except OSError:  # No merge can take a lock on such a file system either.
            return True
        return is_stuck

    async def _settle(self, checkout: Path) -> None:
        try:
            await landing.settle(checkout)
        except (Rejected, OSError) as error:
            self._notify(
                "⚠️ A merge into this checkout was cut short, and could not be cleared up. "
                f"See `git status`. {error}"
            )

    async def _take_in_notes(self) -> None:
        try:
            for file in _oldest_first(self._notes):
                note = file.read_text(errors="replace")
                await self._db.write("session.save", functools.partial(checkpoints.add_note, note=note))
                file.unlink()
        except OSError as error:
            log.warning("Cannot read the note of a merge: %s", error)


@contextlib.asynccontextmanager
async def keep_others_out(home: Home, checkout: Path) -> AsyncIterator[int]:
    """Takes the checkout's lock alone, and gives its descriptor. Raises `Rejected` if someone is at work."""
    workspaces = await asyncio.to_thread(workspaces_in, home, checkout)
    deadline = time.monotonic() + _WAIT_S
    with contextlib.ExitStack() as held:
        while True:
            try:
                lock = held.enter_context(checkout_lock.locked(checkout, alone=True))
                break
            except BlockingIOError:
                await asyncio.to_thread(_require_idle, workspaces)
                if time.monotonic() > deadline:
                    raise Rejected(f"A turn, a check or another merge is running in {checkout}.") from None
                await asyncio.sleep(_POLL_S)
        # Neither a visit to the desk nor a follower of an older version holds the lock.
        await asyncio.to_thread(_require_idle, workspaces)
        yield lock


def leave_note(home: Home, checkout: Path, commit: str, note: str) -> None:
    """Has each agent in the checkout told with its next prompt. A note that cannot be written is logged."""
    for workspace in workspaces_in(home, checkout):
        folder = workspace.state_directory / _NOTES
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
            write_atomically(folder / f"{commit}.txt", encodable(note).encode())
            for file in _oldest_first(folder)[:-NOTES_KEPT]:
                file.unlink(missing_ok=True)
        except OSError as error:
            log.warning("Cannot tell the agent of %s of the merge: %s", workspace.name, error)


def workspaces_in(home: Home, checkout: Path) -> list[CheckoutWorkspace]:
    found = {}
    with contextlib.suppress(ValueError):  # An older follower's journal does not say where it serves.
        name = workspace_name(str(checkout), None)
        if journal_file(directory := home.workspace(workspace_id(str(checkout), name))).exists():
            found[directory] = name
    for file in journal_files(home):
        with contextlib.suppress(StoreError, sqlite3.Error), open_read_only(file) as db:
            if (served := desk.served(db)) and find_checkout(Path(served.path)) == checkout:
                found[file.parent] = served.name
    return [CheckoutWorkspace(name, directory) for directory, name in found.items()]


def _require_idle(workspaces: Iterable[CheckoutWorkspace]) -> None:
    for name, directory in workspaces:
        if DeskFiles(directory).is_locked():
            raise Rejected(f"The session of {name} is at the desk. /resume in its topic takes it back.")
        with contextlib.suppress(StoreError, sqlite3.Error), open_read_only(journal_file(directory)) as db:
            owner = recorded_owner(directory) if turn_queue.has_running(db) else None
            if owner and liveness(owner) is not Liveness.DEAD:
                raise Rejected(f"The agent of {name} is at work. Wait for it, or /stop it in its topic.")


def _oldest_first(folder: Path) -> list[Path]:
    return sorted(folder.glob("*.txt"), key=lambda file: file.stat().st_mtime_ns)
