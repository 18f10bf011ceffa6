"""A store in use: one thread commits writes in groups, so the event loop never waits for the disk."""

import asyncio
import contextlib
import logging
import queue
import sqlite3
import threading
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from topicbus_shared.base.crash import crash_point
from topicbus_shared.base.errors import StoreError
from topicbus_shared.db import sqlite
from topicbus_shared.db.transaction import DISK_TROUBLE, Reader, Tx, is_store_fault

log = logging.getLogger(__name__)

T = TypeVar("T")

_RETRY_S = 0.25
_DEFER_S = 0.05
_MAX_GROUP = 128  # Hand-overs in one commit.


class _Job(NamedTuple):
    step: str
    work: Callable[[Tx], Any]
    future: asyncio.Future[Any]


class Database:
    def __init__(self, path: Path, writer: sqlite3.Connection) -> None:
        self.path = path
        self.read: Reader = sqlite.connect(path, readonly=True)  # Sees only what is committed.
        self.id = sqlite.store_id(self.read)
        self.write_error: str | None = None  # Why writes wait, while they do.
        self.guard: Callable[[Reader], None] = lambda db: None  # Runs first in every commit.
        self._writer = writer
        self._loop = asyncio.get_running_loop()
        self._signals: dict[Hashable, asyncio.Event] = {}
        self._watchers: dict[Hashable, set[asyncio.Event]] = {}
        self._gathered: list[_Job] = []  # Not yet handed to the thread.
        self._handing: asyncio.Handle | None = None
        self._jobs: queue.SimpleQueue[list[_Job] | None] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="store", daemon=True)
        self._thread.start()

    @classmethod
    async def open(cls, path: Path, layout: sqlite.Schema, *, check: bool = True) -> "Database":
        # In a thread, so that a leader answers probes throughout a long migration.
        return cls(path, await asyncio.to_thread(sqlite.open_for_writing, path, layout, check=check))

    def write(self, step: str, work: Callable[[Tx], T]) -> asyncio.Future[T]:
        """Runs `work` in a transaction, after all earlier writes. The result comes once it is on disk.

        While the disk is full the write waits and `work` is run again, so it must touch only the store.
        Cancelling the wait does not cancel the write. `step` names its two crash points. Writes that are
        made with no `await` between them share a commit.
        """
        return self._gather(step, work, 0)

    def submit(self, step: str, work: Callable[[Tx], object], *, can_wait: bool = False) -> None:
        """A write that nobody waits for, because a crash that loses it does no harm.

        One that `can_wait` shares the next write's commit, if that comes soon, and so costs no sync.
        """

        def log_failure(done: asyncio.Future[object]) -> None:
            if error := done.exception():
                log.error("Could not commit %s: %s", step, error)

        self._gather(step, work, _DEFER_S if can_wait else 0).add_done_callback(log_failure)

    def signal(self, name: Hashable) -> asyncio.Event:
        """An event that `Tx.wake` sets. Each has one waiter, which clears it before it reads."""
        return self._signals.setdefault(name, asyncio.Event())

    @contextlib.contextmanager
    def watching(self, name: Hashable) -> Iterator[asyncio.Event]:
        """The same for a further waiter, which gets an event of its own."""
        watchers = self._watchers.setdefault(name, set())
        watchers.add(event := asyncio.Event())
        try:
            yield event
        finally:
            watchers.remove(event)

    async def close(self) -> None:
        self._hand_over()
        self._closing.set()
        self._jobs.put(None)
        await asyncio.to_thread(self._thread.join)
        self.read.close()
        self._writer.close()

    def _gather(self, step: str, work: Callable[[Tx], T], delay_s: float) -> asyncio.Future[T]:
        if self._closing.is_set():
            raise StoreError(f"{self.path} is closed.")
        future: asyncio.Future[T] = self._loop.create_future()
        self._gathered.append(_Job(step, work, future))
        if not delay_s:
            self._loop.call_soon(self._hand_over)
        elif self._handing is None:
            self._handing = self._loop.call_later(delay_s, self._hand_over)
        return future

    def _hand_over(self) -> None:
        if self._handing is not None:
            self._handing.cancel()
        if self._gathered:
            self._jobs.put(self._gathered)
        self._gathered, self._handing = [], None

    def _serve(self) -> None:
        while True:
            taken = [self._jobs.get()]
            while len(taken) < _MAX_GROUP and not self._jobs.empty():
                taken.append(self._jobs.get())
            if jobs := [job for some in taken if some for job in some]:
                wakes: set[Hashable] = set()
                results = self._commit_patiently(jobs, wakes)
                self._loop.call_soon_threadsafe(self._deliver, jobs, results, wakes)
            if taken[-1] is None:
                return

    def _commit_patiently(self, jobs: list[_Job], wakes: set[Hashable]) -> list[Any]:
        while True:
            try:
                changes = self._writer.total_changes
                results = self._commit(jobs, wakes)
            except Exception as error:
                with contextlib.suppress(sqlite3.Error):
                    self._writer.rollback()
                if sqlite.primary_code(error) not in DISK_TROUBLE or self._closing.is_set():
                    return [sqlite.explain(self.path, error)] * len(jobs)
                if self.write_error is None:
                    is_locked = sqlite.primary_code(error) == sqlite3.SQLITE_BUSY
                    fix = "End the other process that is writing it" if is_locked else "Free some disk space"
                    self.write_error = (
                        f"Cannot write {self.path}: {error}. {fix}; "
                        "nothing is lost, and work resumes by itself."
                    )
                    log.error("%s", self.write_error)
                self._closing.wait(_RETRY_S)
                with contextlib.suppress(sqlite3.Error):
                    self._writer.execute("PRAGMA wal_checkpoint(PASSIVE)")  # Lets the log be reused.
            else:
                if self.write_error is not None and self._writer.total_changes != changes:
                    self.write_error = None
                    log.info("%s can be written again", self.path)
                return results

    def _commit(self, jobs: list[_Job], wakes: set[Hashable]) -> list[Any]:
        self._writer.execute("BEGIN IMMEDIATE")
        self.guard(self._writer)
        results: list[Any] = []
        for job in jobs:
            tx = Tx(self._writer)
            try:
                with tx.attempt():
                    results.append(job.work(tx))
                wakes |= tx.wakes
            except Exception as error:
                if is_store_fault(error):
                    raise
                results.append(error)
        for job in jobs:
            crash_point(job.step, "before")
        self._writer.execute("COMMIT")
        for job in jobs:
            crash_point(job.step, "after")
        return results

    def _deliver(self, jobs: list[_Job], results: list[Any], wakes: set[Hashable]) -> None:
        for name in wakes:
            for event in (self.signal(name), *self._watchers.get(name, ())):
                event.set()
        for job, result in zip(jobs, results, strict=True):
            if job.future.cancelled():
                continue
            if isinstance(result, Exception):
                job.future.set_exception(result)
            else:
                job.future.set_result(result)
