"""One prompt's path, from its update to its answer's send, read from the events and the steps."""

from collections.abc import Iterator
from typing import assert_never

from msgspec import Struct

from topicbus_leader.model import events
from topicbus_leader.model.state import TurnRecord, TurnState
from topicbus_leader.store import approval_records, event_log, followers, outbox, records, steps
from topicbus_leader.store.snapshot import read_snapshot
from topicbus_leader.store.steps import StepKind
from topicbus_protocol.items import is_self_started
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import excerpt, plural
from topicbus_shared.bus.remote import require_local
from topicbus_shared.config.home import Home
from topicbus_shared.db.transaction import Reader


class TraceStep(Struct, frozen=True):
    time: float
    turn_id: str  # After a handoff or a retry, the prompt goes on under another id.
    step: str
    detail: str


class Trace(Struct, frozen=True):
    """These fields are the JSON of `topicbus trace`."""

    id: str
    workspace: str | None  # None if it never reached one.
    state: str | None
    waiting_for: str | None  # Why the path stops where it does, if it is not at its end.
    steps: list[TraceStep]


def read_trace(home: Home, prompt_id: str) -> Trace:
    with read_snapshot(home) as db:
        if db is None:
            require_local(home)
        elif found := trace(db, prompt_id.strip().strip("`.").lower()) or trace(db, prompt_id):
            return found
    raise Rejected(
        f"No prompt has the id {prompt_id}. `topicbus history NAME` shows the ids that are still kept. "
        "A command has no trace, nor has a message from someone who is not allowed."
    )


def trace(db: Reader, prompt_id: str) -> Trace | None:
    path = list(_steps_of(db, prompt_id))
    if (turn := records.turn(db, prompt_id)) is None:
        return Trace(prompt_id, None, None, None, path) if path else None
    unsent = outbox.count_for_turn(db, turn.id)
    while turn.successor_id and (successor := records.turn(db, turn.successor_id)):
        turn = successor
        path += _steps_of(db, turn.id)
        unsent += outbox.count_for_turn(db, turn.id)
    path.sort(key=lambda step: step.time)
    name = records.name_of(db, turn.workspace_id)
    return Trace(prompt_id, name, turn.state, _waiting_for(db, turn, unsent), path)


def _steps_of(db: Reader, turn_id: str) -> Iterator[TraceStep]:
    """Lists a turn's steps. Those that have the same time come in the right order."""
    entries, recorded = list(event_log.of_turn(db, turn_id)), steps.of_turn(db, turn_id)
    starts = [entry.at for entry in entries if isinstance(entry.event, events.TurnStarted)]
    for step in recorded:
        if step.kind is StepKind.DELIVERY:
            # The report of a start can overtake the acknowledgement, and proves the delivery as well.
            yield TraceStep(min([step.at, *starts]), turn_id, step.kind, "its follower has it on disk")
    for entry in entries:
        if isinstance(entry.event, events.TurnEvent):
            yield TraceStep(entry.at, turn_id, *_describe(db, entry.event))
    for step in recorded:
        if step.kind is not StepKind.DELIVERY:
            yield TraceStep(step.at, turn_id, step.kind, step.detail)


def _describe(db: Reader, event: events.TurnEvent) -> tuple[str, str]:
    match event:
        case events.TurnQueued():
            name = records.name_of(db, event.workspace_id)
            if is_self_started(event.turn_id):
                return "queued", f"by the agent of {name} itself"
            if event.origin is None:
                return "queued", f"for {name}: {excerpt(event.text)}"
            return "update", f"message {event.origin.message_id}, queued for {name}: {excerpt(event.text)}"
        case events.TurnStarted():
            return "start", f"it joined the turn {event.joins}" if event.joins else ""
        case events.TurnEdited():
            return "edit", excerpt(event.text)
        case events.TurnMovedAhead():
            return "move", "ahead in the queue"
        case events.ApprovalOpened():
            return "request", excerpt(event.asked.title)
        case events.ApprovalClosed():
            return "verdict", excerpt(event.verdict)
        case events.TurnEnded():
            return "end", f"{event.state}: {excerpt(event.detail)}" if event.detail else event.state
        case _:
            assert_never(event)


def _waiting_for(db: Reader, turn: TurnRecord, unsent: int) -> str | None:
    if unsent:
        return f"{plural(unsent, 'message')} to reach Telegram; `topicbus status` shows any problem"
    if turn.state is TurnState.PARKED:
        return "you, in `topicbus parked`"
    if not turn.is_open:
        return None
    if any(approval.turn_id == turn.id for approval in approval_records.open_in(db, turn.workspace_id)):
        return "an answer to its request"
    if not (follower := followers.get(db, turn.workspace_id)).online:
        return f"its follower, which is {'starting' if follower.is_on_call else 'offline'}"
    if turn.state is TurnState.RUNNING:
        return "the agent"
    workspace = records.workspace(db, turn.workspace_id)
    if workspace.archived or workspace.pause:
        return f"its workspace, which is {'archived' if workspace.archived else 'paused'}"
    return "its place in the queue"
