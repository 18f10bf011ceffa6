"""A workspace's transcript, read from the events. It outlives the workspace's topic."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec import Struct

from topicbus_leader.model.events import ApprovalClosed, ApprovalOpened, TurnEnded, TurnQueued
from topicbus_leader.model.search import Search
from topicbus_leader.model.state import TurnRecord
from topicbus_leader.store import event_log, history, records
from topicbus_leader.store.event_log import LogEntry
from topicbus_leader.store.history import HistoryQuery
from topicbus_shared.db.transaction import Reader

# A page always gets this far, so that a stall of the machine cannot cut a small search short.
_MIN_PAGE_CHARS = 200_000
_CHARS_PER_TURN = 500  # What reading a turn costs beside its text.


class PastApproval(Struct):
    """What the agent asked, and what became of it."""

    id: str
    title: str
    detail: str
    reason: str
    options: list[str]
    asked_at: float
    state: str = "open"  # And then "answered" or "expired".
    answer: str = ""  # As the chat shows it.
    closed_at: float | None = None
    unasked: bool = False  # It was allowed without asking the user.


class Exchange(Struct):
    """One prompt and how it ended. These fields are the JSON of `topicbus history`."""

    id: str
    prompt: str
    state: str
    sent_at: float = 0.0
    ended_at: float | None = None
    answer: str = ""
    detail: str = ""
    approvals: list[PastApproval] = []

    def texts(self) -> list[str]:
        """Lists all that a search looks at."""
        texts = [self.prompt, self.answer, self.detail]
        for approval in self.approvals:
            texts += (approval.title, approval.detail, approval.reason, approval.answer)
        return texts


class HistoryPage(NamedTuple):
    exchanges: list[Exchange]  # Newest first.
    next_before: int | None  # Where the next page begins, unless this one reached the end.
    cut_at: float | None = None  # If it ran out of time: when the oldest turn that it read was sent.


def exchanges(db: Reader, workspace_id: str, since: float = 0.0, words: str = "") -> Iterator[Exchange]:
    """Reads the turns that match, oldest first. No statement stays open between two of them.

    A turn is from `since` on unless it had ended by then.
    """
    search = Search(words)
    if since or words:
        ended = history.ended_turns(db, workspace_id, since)
        numbers = [n for n, turn, entries in ended if search.matches(_exchange(turn, entries).texts())]
        numbers += records.open_numbers(db, workspace_id)
        turns = records.numbered_turns(db, workspace_id, sorted(numbers))
    else:
        turns = records.all_turns(db, workspace_id)
    for turn in turns:
        if search.matches((exchange := exchange_of(db, turn)).texts()):
            yield exchange


def exchange_of(db: Reader, turn: TurnRecord) -> Exchange:
    return _exchange(turn, event_log.of_turn(db, turn.id))


def page(db: Reader, query: HistoryQuery, before: int, limit_s: float) -> HistoryPage:
    """Finds the newest ended turns that match, below the number `before`. It gives up after `limit_s`."""
    search, deadline, read = Search(query.words), time.monotonic() + limit_s, 0
    found: list[Exchange] = []
    with contextlib.closing(history.ended_turns(db, query.workspace_id, query.since, before)) as turns:
        cut_at = None
        for number, turn, entries in turns:
            if cut_at is not None:
                return HistoryPage(found, number + 1, cut_at if len(found) < query.count else None)
            exchange = _exchange(turn, entries)
            if search.matches(texts := exchange.texts()):
                if len(found) == query.count:
                    return HistoryPage(found, number + 1)
                found.append(exchange)
            read += _CHARS_PER_TURN + sum(map(len, texts))
            if read > _MIN_PAGE_CHARS and time.monotonic() > deadline:
                cut_at = exchange.sent_at
    return HistoryPage(found, None)


def _exchange(turn: TurnRecord, entries: Iterable[LogEntry]) -> Exchange:
    exchange = Exchange(turn.id, turn.text, turn.state)
    approvals: dict[str, PastApproval] = {}
    for entry in entries:
        match event := entry.event:
            case TurnQueued():
                exchange.sent_at = entry.at
            case TurnEnded():
                exchange.ended_at, exchange.answer, exchange.detail = entry.at, event.answer, event.detail
            case ApprovalOpened(asked=asked):
                options = [option.name for option in asked.options]
                approvals[event.approval_id] = PastApproval(
                    event.approval_id, asked.title, asked.detail, asked.reason, options, entry.at
                )
            case ApprovalClosed() if approval := approvals.get(event.approval_id):
                approval.state = "expired" if event.expired else "answered"
                approval.answer, approval.closed_at = "" if event.expired else event.verdict, entry.at
                approval.unasked = event.unasked
    exchange.approvals = list(approvals.values())
    return exchange
