"""The rules for turns and their requests. Whatever needs the user brings its workspace back to them. Pure."""

from topicbus_leader.model.commands import (
    CloseApproval,
    Decision,
    EditTurn,
    EndTurn,
    MoveTurnAhead,
    OpenApproval,
    QueueTurn,
    Refusal,
    Rule,
    StartTurn,
    TurnCommand,
)
from topicbus_leader.model.events import (
    ApprovalClosed,
    ApprovalOpened,
    TurnEdited,
    TurnEnded,
    TurnMovedAhead,
    TurnRequested,
    TurnStarted,
)
from topicbus_leader.model.state import ModelState, TurnRecord, TurnState, WorkspaceRecord
from topicbus_leader.model.workspace_rules import UNKNOWN, unsettle, wake

MAX_WAITING = 100_000
_FINISHED = (TurnState.ANSWERED, TurnState.FAILED, TurnState.STOPPED)
_FAILURES = (TurnState.FAILED, TurnState.INTERRUPTED)


def decide(state: ModelState, command: TurnCommand, now: float) -> Decision:
    if (space := state.workspaces.get(command.workspace_id)) is None:
        return UNKNOWN
    turn = state.turns.get(command.turn_id)
    if isinstance(command, QueueTurn):
        return _request(space, turn, command, now)
    ids = (space.id, command.turn_id)
    match command:
        # A restored store may not know a request's turn, but its agent still waits for the user.
        case OpenApproval() if command.request_id not in space.requests:
            return [ApprovalOpened(*ids, command.request_id, command.asked), *unsettle(space), *wake(space)]
        case CloseApproval() if command.request_id in space.requests:
            return [ApprovalClosed(*ids, command.request_id, command.verdict)]
        case OpenApproval() | CloseApproval():
            return []
    if turn is None:
        return Refusal(Rule.UNKNOWN_TURN, "There is no such turn.")
    if turn.workspace_id != space.id:  # A follower acts only in its own topic.
        return Refusal(Rule.FOREIGN_TURN, "This turn belongs to another workspace.")
    # A turn that was parked in doubt can still turn out to have run.
    has_run = isinstance(command, EndTurn) and turn.state is TurnState.PARKED and command.state in _FINISHED
    if not turn.is_open and not has_run:
        return Refusal(Rule.TURN_ENDED, f"This turn has already ended as {turn.state}.")
    match command:
        case EndTurn():
            ended = TurnEnded(*ids, command.state, command.answer, command.detail)
            return [ended, *(wake(space) if command.state in _FAILURES else [])]
        case _ if turn.state is TurnState.RUNNING:
            return Refusal(Rule.TURN_STARTED, "This turn has already started.")
        case StartTurn():
            return [TurnStarted(*ids), *unsettle(space)]
        case EditTurn():
            return [TurnEdited(*ids, command.text)]
        case MoveTurnAhead():
            return [TurnMovedAhead(*ids, command.rank)]
    raise TypeError(command)


def _request(space: WorkspaceRecord, known: TurnRecord | None, command: QueueTurn, now: float) -> Decision:
    if known is not None:
        return Refusal(Rule.TURN_EXISTS, "This prompt was already taken.")
    if space.deleted and not command.inherited:
        return Refusal(Rule.UNKNOWN_WORKSPACE, f"{space.name} was deleted, so this prompt was not taken.")
    if space.waiting >= MAX_WAITING and not command.inherited:
        text = f"{MAX_WAITING:,} prompts already wait here, so this one was not taken. Send it again later."
        return Refusal(Rule.QUEUE_FULL, text)
    said = (command.text, command.origin, command.files, command.hops)
    return [TurnRequested(space.id, command.turn_id, *said, now), *unsettle(space), *wake(space)]
