"""A store in use: one thread commits writes in groups, so the event loop never waits for the disk.

Rules:

1. A write is a plain function of a `Tx`. Writes run one at a time, in the order that they were made.
2. A write's result and its signals come only once it is on disk, and `Database.read` sees only commits.
3. A write that raises is undone alone. The others in its group still commit.
4. While SQLite's disk is full or its file is locked, the whole group is rolled back and run again. So a
   write must change nothing but the store.
5. If the file is damaged, PostgreSQL is lost, or `Database.guard` raises, every write in the group fails
   with `StoreError`.

How it works: `write` and `submit` add a job to a pending list on the event loop. When the loop next runs
its callbacks, the list goes to the writer thread. That thread takes every list that waits, runs each job in
a savepoint of one transaction, and commits with one sync. It then calls back into the loop, which sets the
signals and resolves the futures. The busier the store is, the more writes share a sync.
"""

import asyncio
import contextlib
import functools
import logging
import queue
import threading
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from topicbus_shared.base.crash import crash_point
from topicbus_shared.base.errors import StoreError, StoreLost
from topicbus_shared.db import sqlite
from topicbus_shared.db.sqlite_engine import SqliteEngine
from topicbus_shared.db.transaction import Reader, Tx, is_store_fault

log = logging.getLogger(__name__)

T = TypeVar("T")

_DEFER_S = 0.05
_MAX_FLUSHES_PER_COMMIT = 128


class _Write(NamedTuple):
    step: str
    work: Callable[[Tx], Any]
    future: asyncio.Future[Any]


class Engine(Protocol):
    """A store's two connections, and what its kind of database needs around a commit."""

    @property
    def reader(self) -> Reader: ...
    @property
    def writer(self) -> Reader: ...
    @property
    def write_error(self) -> str | None: ...

    def begin(self) -> None: ...

    def run(self, commit: Callable[[], T], closing: threading.Event) -> T:
        """Runs one transaction, again if that is safe and may help. Raises only `StoreError`."""


class Database:
    """Owns one store's engine, its writer thread, its queue of writes and its signals."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.read = engine.reader  # Sees only what is committed.
        self.id = sqlite.store_id(self.read)
        self.guard: Callable[[Reader], None] = lambda db: None  # Runs first in a commit, and may raise.
        self.observe: Callable[[list[object]], None] = lambda notes: None  # Gets each commit's notes.
        self._loop = asyncio.get_running_loop()
        self._signals: dict[Hashable, asyncio.Event] = {}
        self._watchers: dict[Hashable, set[asyncio.Event]] = {}
        self._collectors: dict[int, tuple[str, set[Hashable]]] = {}
        self._pending: list[_Write] = []  # Not yet flushed to the writer thread.
        self._flush_timer: asyncio.Handle | None = None
        self._jobs: queue.SimpleQueue[list[_Write] | None] = queue.SimpleQueue()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run_writer, name="store", daemon=True)
        self._thread.start()

    @classmethod
    async def open(cls, path: Path, schema: sqlite.Schema, *, check: bool = True) -> "Database":
        """Opens a SQLite store, creating or migrating it if need be. The caller must hold its lock."""
        # In a thread, so that a leader answers probes throughout a long migration.
        return cls(await asyncio.to_thread(SqliteEngine, path, schema, check=check))

    @property
    def path(self) -> Path:
        """The file of a SQLite store, as every journal is."""
        assert isinstance(self.engine, SqliteEngine)
        return self.engine.path

    @property
    def write_error(self) -> str | None:
        """For the user: why writes are waiting, if they are."""
        return self.engine.write_error

    def write(self, step: str, work: Callable[[Tx], T]) -> asyncio.Future[T]:
        """Runs `work` in a transaction, after all earlier writes. The result comes once it is on disk.

        While the disk is full the write waits and `work` is run again, so it must touch only the store.
        Cancelling the wait does not cancel the write. `step` names its two crash points. Writes that are
        made with no `await` between them share a commit.
        """
        return self._enqueue(step, work, 0)

    def submit(self, step: str, work: Callable[[Tx], object], *, can_wait: bool = False) -> None:
        """Queues a write that nobody waits for, because a crash that loses it does no harm.

        With `can_wait`, it is held for a moment, so that it can share the next write's sync.
        """

        def log_failure(done: asyncio.Future[object]) -> None:
            # A lost store ends the epoch, which says why once.
            if (error := done.exception()) and not isinstance(error, StoreLost):
                log.error("Could not commit %s: %s", step, error)

        self._enqueue(step, work, _DEFER_S if can_wait else 0).add_done_callback(log_failure)

    def signal(self, name: Hashable) -> asyncio.Event:
        """Gets the event that `Tx.wake(name)` sets. Its one waiter clears it before reading the store."""
        return self._signals.setdefault(name, asyncio.Event())

    @contextlib.contextmanager
    def watching(self, name: Hashable) -> Iterator[asyncio.Event]:
        """Gives a further waiter its own event for a signal, so that neither clears the other's."""
        watchers = self._watchers.setdefault(name, set())
        watchers.add(event := asyncio.Event())
        try:
            yield event
        finally:
            watchers.remove(event)

    @contextlib.contextmanager
    def collecting(self, kind: str) -> Iterator[set[Hashable]]:
        """Gives a set that gets the key of each signal `(kind, key)`. Its holder empties it."""
        entry: tuple[str, set[Hashable]] = (kind, set())
        self._collectors[id(entry)] = entry
        try:
            yield entry[1]
        finally:
            del self._collectors[id(entry)]

    async def close(self) -> None:
        """Commits the queued writes and closes the store. A write that still waits for the disk fails."""
        self._flush()
        self._closing.set()
        self._jobs.put(None)
        await asyncio.to_thread(self._thread.join)
        self.read.close()
        self.engine.writer.close()

    def _enqueue(self, step: str, work: Callable[[Tx], T], delay_s: float) -> asyncio.Future[T]:
        if self._closing.is_set():
            raise StoreError("The store is closed.")
        future: asyncio.Future[T] = self._loop.create_future()
        self._pending.append(_Write(step, work, future))
        if not delay_s:
            self._loop.call_soon(self._flush)
        elif self._flush_timer is None:
            self._flush_timer = self._loop.call_later(delay_s, self._flush)
        return future

    def _flush(self) -> None:
        if self._flush_timer is not None:
            self._flush_timer.cancel()
        if self._pending:
            self._jobs.put(self._pending)
        self._pending, self._flush_timer = [], None

    def _run_writer(self) -> None:
        while True:
            flushes = [self._jobs.get()]
            while len(flushes) < _MAX_FLUSHES_PER_COMMIT and not self._jobs.empty():
                flushes.append(self._jobs.get())
            if jobs := [job for flush in flushes if flush for job in flush]:
                wakes: set[Hashable] = set()
                notes: list[object] = []
                commit = functools.partial(self._commit, jobs, wakes, notes)
                try:
                    results = self.engine.run(commit, self._closing)
                except StoreError as error:
                    results, notes = [error] * len(jobs), []
                self._loop.call_soon_threadsafe(self._publish_results, jobs, results, wakes, notes)
            if flushes[-1] is None:  # `close` puts it last.
                return

    def _commit(self, jobs: list[_Write], wakes: set[Hashable], notes: list[object]) -> list[Any]:
        """Commits a group. Returns each job's result or exception."""
        writer = self.engine.writer
        notes.clear()  # Those of a try that was rolled back.
        self.engine.begin()
        self.guard(writer)
        results: list[Any] = []
        for job in jobs:
            tx = Tx(writer)
            try:
                with tx.attempt():
                    result = job.work(tx)
            except Exception as error:
                if is_store_fault(error):
                    raise
                results.append(error)
            else:
                results.append(result)
                wakes |= tx.wakes
                notes += tx.notes
        for job in jobs:
            crash_point(job.step, "before")
        writer.execute("COMMIT")
        for job in jobs:
            crash_point(job.step, "after")
        return results

    def _publish_results(
        self, jobs: list[_Write], results: list[Any], wakes: set[Hashable], notes: list[object]
    ) -> None:
        for name in wakes:
            for event in (self.signal(name), *self._watchers.get(name, ())):
                event.set()
        for kind, keys in self._collectors.values():
            keys.update(name[1] for name in wakes if isinstance(name, tuple) and name[0] == kind)
        for job, result in zip(jobs, results, strict=True):
            if job.future.cancelled():
                continue
            if isinstance(result, Exception):
                job.future.set_exception(result)
            else:
                job.future.set_result(result)
        if notes:
            self.observe(notes)
