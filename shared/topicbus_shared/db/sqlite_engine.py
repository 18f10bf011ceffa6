"""Commits on SQLite. One that meets a full disk or a locked file waits, and is run again."""

import contextlib
import logging
import sqlite3
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from topicbus_shared.db import sqlite
from topicbus_shared.db.transaction import DISK_TROUBLE

log = logging.getLogger(__name__)

T = TypeVar("T")

_RETRY_S = 0.25


class SqliteEngine:
    """Owns a store's two connections, and the reason why its writes wait."""

    def __init__(self, path: Path, schema: sqlite.Schema, *, check: bool) -> None:
        self.path = path
        self.writer = sqlite.open_for_writing(path, schema, check=check)
        self.reader = sqlite.connect(path, readonly=True)
        self.write_error: str | None = None

    def begin(self) -> None:
        self.writer.execute("BEGIN IMMEDIATE")

    def run(self, commit: Callable[[], T], closing: threading.Event) -> T:
        while True:
            try:
                changes_before = self.writer.total_changes
                result = commit()
            except Exception as error:
                with contextlib.suppress(sqlite3.Error):
                    self.writer.rollback()
                if sqlite.primary_code(error) not in DISK_TROUBLE or closing.is_set():
                    raise sqlite.explain(self.path, error) from None
                self._report(error)
                closing.wait(_RETRY_S)
                with contextlib.suppress(sqlite3.Error):
                    self.writer.execute("PRAGMA wal_checkpoint(PASSIVE)")  # Lets the WAL's space be reused.
            else:
                # A commit that changed nothing does not show that the disk has room again.
                if self.write_error is not None and self.writer.total_changes != changes_before:
                    self.write_error = None
                    log.info("%s can be written again", self.path)
                return result

    def _report(self, error: Exception) -> None:
        if self.write_error is None:
            is_locked = sqlite.primary_code(error) == sqlite3.SQLITE_BUSY
            fix = "End the other process that is writing it" if is_locked else "Free some disk space"
            self.write_error = (
                f"Cannot write {self.path}: {error}. {fix}; nothing is lost, and work resumes by itself."
            )
            log.error("%s", self.write_error)
