"""A workspace's transcript, read from the events. It outlives the workspace's topic."""

from collections.abc import Iterator

from msgspec import Struct

from topicbus_leader.orchestration import eventlog, records
from topicbus_leader.orchestration.events import TurnEnded, TurnRequested
from topicbus_leader.orchestration.state import Workspace
from topicbus_leader.workspaces import bindings
from topicbus_shared.errors import Rejected
from topicbus_shared.transaction import Reader


class Exchange(Struct):
    id: str
    prompt: str
    state: str
    sent_at: float = 0.0
    ended_at: float | None = None
    answer: str = ""
    detail: str = ""


def find(db: Reader, said: str) -> Workspace:
    """By slot or name, as everywhere; or one that has been retired, by name or path."""
    try:
        return records.workspace(db, bindings.resolve(db, said).workspace_id)
    except Rejected:
        every = records.workspaces(db)
    found = [each for each in every if said in (each.name, each.path, f"{each.path}:{each.name}")]
    if len(found) == 1:
        return found[0]
    if found:
        raise Rejected(
            f"Several workspaces match. Name one of: {', '.join(f'{w.path}:{w.name}' for w in found)}."
        )
    raise Rejected(
        f"No workspace is named {said}. There are: {', '.join(w.name for w in every) or 'none yet'}."
    )


def exchanges(db: Reader, workspace_id: str) -> Iterator[Exchange]:
    for turn in records.turns(db, workspace_id):
        exchange = Exchange(turn.id, turn.text, turn.state)
        for entry in eventlog.of_turn(db, turn.id):
            at, event = entry.at, entry.event
            if isinstance(event, TurnRequested):
                exchange.sent_at = at
            elif isinstance(event, TurnEnded):
                exchange.ended_at, exchange.answer, exchange.detail = at, event.answer, event.detail
        yield exchange
