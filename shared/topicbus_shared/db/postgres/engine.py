"""Commits on PostgreSQL. None is ever run again, since one whose reply is lost may have happened."""

import contextlib
import math
import threading
from collections.abc import Callable
from typing import TypeVar

from topicbus_shared.base.errors import StoreError, StoreLost
from topicbus_shared.db.postgres.connection import PostgresConnection

T = TypeVar("T")

_READ_S = 2.0  # Reads hold up the event loop, so this stays well below the default of `frozen_after`.
_SHORTEST_WRITE_S = 5.0
# The first frees the rows of a writer that has frozen. The second undoes a server's lack of care.
_SETTINGS = (
    "SELECT set_config('idle_in_transaction_session_timeout', ?, true), set_config('synchronous_commit', "
    "CASE current_setting('synchronous_commit') WHEN 'off' THEN 'on' "
    "ELSE current_setting('synchronous_commit') END, true)"
)


def begin(db: PostgresConnection, idle_s: float) -> None:
    """Begins a write, which the server ends if this process is silent for `idle_s`."""
    db.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
    db.defer(_SETTINGS, (f"{math.ceil(idle_s * 1000)}ms",))


class PostgresEngine:
    """Owns a store's two connections. If either is lost, `on_lost` is called, from any thread."""

    write_error: str | None = None  # No write ever waits.

    def __init__(self, url: str, idle_s: float, on_lost: Callable[[StoreLost], None]) -> None:
        self._idle_s = idle_s
        self._on_lost = on_lost
        with contextlib.ExitStack() as opened:
            self.writer = PostgresConnection(url, max(idle_s, _SHORTEST_WRITE_S))
            opened.callback(self.writer.close)
            self.reader = PostgresConnection(url, _READ_S)
            opened.pop_all()
        self.writer.on_lost = self.reader.on_lost = on_lost

    def begin(self) -> None:
        begin(self.writer, self._idle_s)

    def run(self, commit: Callable[[], T], closing: threading.Event) -> T:
        try:
            return commit()
        except Exception as error:
            self.writer.interrupt()  # That rolls back, and no later write can overtake this one.
            lost = StoreLost(str(error) if isinstance(error, StoreError) else f"A commit failed: {error}")
            self._on_lost(lost)
            raise lost from None
