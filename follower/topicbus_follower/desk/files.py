"""The files beside a journal by which `topicbus desk` and the follower keep to one writer of the session.

The rules:

1. `topicbus desk` holds the desk lock from before it asks until its program has ended.
2. It starts the program only once the follower has granted its request, or it has held the journal's lock
   itself. Either way, the agent's processes have ended.
3. From its grant, or from its start if it finds the lock held, a follower starts no agent.
4. The visit is on disk before the program starts, and so outlives any kill. Nobody starts a writer until
   `visit.finish` has ended what is left of that program, stored its session and removed the record.

None of this needs a leader.
"""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from topicbus_protocol.items import BirthIdentity
from topicbus_shared.base.files import Lock, sync_directory, write_atomically

T = TypeVar("T")

_POLL_S = 1.0  # Where there can be no bell.


class DeskRequest(Struct, frozen=True):
    visit_id: str
    birth: BirthIdentity
    ends_jobs: bool  # The agent may be released although it has background jobs.


class DeskAnswer(StrEnum):
    BUSY = "busy"  # As with a turn.
    JOBS = "jobs"  # Only background jobs are left.
    GRANTED = "granted"
    TAKEN_BACK = "taken back"


class DeskReply(Struct, frozen=True):
    visit_id: str
    answer: DeskAnswer
    waiting_for: str = ""


class TerminalRun(Struct, frozen=True):
    """One run of an agent's terminal program."""

    program: tuple[str, ...]  # The command, without the arguments for the session.
    cwd: str
    session: str  # The one to resume. Empty if the workspace has none yet.
    new_session: str  # A fresh id, for a program that can be told what to call a new session.
    notes: str  # A file for lines that tell which sessions the program has opened.
    started_at: float

    def read_notes(self) -> list[str]:
        try:
            return Path(self.notes).read_text(errors="replace").splitlines()
        except FileNotFoundError:
            return []


class Visit(Struct, frozen=True):
    id: str  # It is also the marker in the program's environment.
    identity: str  # These two are as in `ServedWorkspace`, when the visit began.
    acp_command: tuple[str, ...]
    run: TerminalRun
    process: BirthIdentity | None = None  # The program's, once it has started.
    last_session: str | None = None  # Set if `topicbus desk` lived to find it out.


class RecordFile(Generic[T]):
    """A file that holds one record, or is missing."""

    def __init__(self, path: Path, kind: type[T], *, durable: bool = False) -> None:
        self._path = path
        self._kind = kind
        self._durable = durable

    def read(self) -> T | None:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=self._kind)
        except (FileNotFoundError, msgspec.DecodeError):  # A power cut can empty one that is not durable.
            return None

    def write(self, record: T) -> None:
        if record != self.read():
            write_atomically(self._path, msgspec.json.encode(record), durable=self._durable)

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
        if self._durable:
            sync_directory(self._path.parent)


class DeskFiles:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.request = RecordFile(directory / "desk.request", DeskRequest)
        self.reply = RecordFile(directory / "desk.reply", DeskReply)
        self.visit = RecordFile(directory / "desk.json", Visit, durable=True)
        self.notes = directory / "desk.notes"
        self.lock_file = directory / "desk.lock"
        self._bell = directory / "desk.bell"

    def is_locked(self) -> bool:
        """Checks whether a `topicbus desk` runs. This takes the lock for a moment."""
        if not self.lock_file.exists():
            return False
        lock = Lock(self.lock_file)
        is_free = lock.try_acquire()
        lock.release()
        return not is_free

    def ring(self) -> None:
        """Makes the follower look at these files, if one runs."""
        with contextlib.suppress(OSError):
            descriptor = os.open(self._bell, os.O_WRONLY | os.O_NONBLOCK)
            try:
                os.write(descriptor, b".")
            finally:
                os.close(descriptor)

    @contextlib.contextmanager
    def listening(self, on_ring: Callable[[], None]) -> Iterator[float | None]:
        """Calls `on_ring` during the block. If the disk can have no pipe, it gives how often to poll."""
        try:
            self._bell.unlink(missing_ok=True)
            os.mkfifo(self._bell, 0o600)
            descriptor = os.open(self._bell, os.O_RDWR | os.O_NONBLOCK)  # As a writer too, it sees no EOF.
        except OSError:
            descriptor = -1
        if descriptor < 0:
            yield _POLL_S
            return

        def answer() -> None:
            with contextlib.suppress(BlockingIOError):
                os.read(descriptor, 4096)
            on_ring()

        loop = asyncio.get_running_loop()
        loop.add_reader(descriptor, answer)
        try:
            yield None
        finally:
            loop.remove_reader(descriptor)
            os.close(descriptor)
            self._bell.unlink(missing_ok=True)
