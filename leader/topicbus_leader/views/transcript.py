"""A workspace's transcript, read from the events. It outlives the workspace's topic."""

from collections.abc import Iterator

from msgspec import Struct

from topicbus_leader.model.events import TurnEnded, TurnQueued
from topicbus_leader.store import event_log, records
from topicbus_shared.db.transaction import Reader


class Exchange(Struct):
    """One prompt and how it ended. These fields are the JSON of `topicbus history`."""

    id: str
    prompt: str
    state: str
    sent_at: float = 0.0
    ended_at: float | None = None
    answer: str = ""
    detail: str = ""


def exchanges(db: Reader, workspace_id: str) -> Iterator[Exchange]:
    for turn in records.all_turns(db, workspace_id):
        exchange = Exchange(turn.id, turn.text, turn.state)
        for entry in event_log.of_turn(db, turn.id):
            if isinstance(event := entry.event, TurnQueued):
                exchange.sent_at = entry.at
            elif isinstance(event, TurnEnded):
                exchange.ended_at, exchange.answer, exchange.detail = entry.at, event.answer, event.detail
        yield exchange
