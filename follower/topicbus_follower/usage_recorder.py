"""Writes what the agent uses to the journal as it is told, so that a turn which is cut short has it too."""

import functools

from topicbus_shared.db.database import Database
from topicbus_shared.journal import spending
from topicbus_shared.journal.spending import UsedSince

_MAX_WRITES = 1000  # Between two flushes. An agent may tell of its usage without end.


class UsageRecorder:
    """Owns the latest running total, which the journal may be about to get, and any usage held back."""

    def __init__(self, db: Database, agent: str) -> None:
        self._db = db
        self._agent = agent
        self._total = spending.last_total(db.read)
        self._held = UsedSince()
        self._writes = 0

    def last_total(self, session_id: str) -> float | None:
        return self._total.amount if self._total and self._total.session_id == session_id else None

    def add(self, used: UsedSince) -> None:
        self._total = used.total or self._total
        self._held = self._held.plus(used)
        if self._writes < _MAX_WRITES:
            self._write()

    def flush(self) -> None:
        """Queues any write that was held back. Call it before the write that ends a turn."""
        self._write()
        self._writes = 0

    def _write(self) -> None:
        used, self._held = self._held, UsedSince()
        if used != UsedSince():
            self._writes += 1
            add = functools.partial(spending.add, agent=self._agent, used=used)
            self._db.submit("session.save", add, can_wait=True)
