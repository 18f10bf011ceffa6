"""The rules: a command and the state give events, or a named refusal. Pure."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from topicbus_leader.orchestration.commands import (
    AmendTurn,
    Command,
    EndTurn,
    HastenTurn,
    OpenWorkspace,
    Refusal,
    RequestTurn,
    Rule,
    StartTurn,
)
from topicbus_leader.orchestration.events import (
    Event,
    ProjectCreated,
    TurnAmended,
    TurnEnded,
    TurnHastened,
    TurnRequested,
    TurnStarted,
    WorkspaceCreated,
)
from topicbus_leader.orchestration.projector import project
from topicbus_leader.orchestration.state import State, TurnState

MAX_WAITING = 100_000

Decision = list[Event] | Refusal


def decide(state: State, command: Command) -> Decision:
    match command:
        case OpenWorkspace():
            return _open_workspace(state, command)
        case RequestTurn():
            return _request_turn(state, command)
        case StartTurn(workspace_id, turn_id):
            return _require_waiting_turn(state, command) or [TurnStarted(workspace_id, turn_id)]
        case AmendTurn(workspace_id, turn_id, text):
            return _require_waiting_turn(state, command) or [TurnAmended(workspace_id, turn_id, text)]
        case HastenTurn(workspace_id, turn_id, rank):
            return _require_waiting_turn(state, command) or [TurnHastened(workspace_id, turn_id, rank)]
        case EndTurn(workspace_id, turn_id, ended_as, answer, detail):
            ended = TurnEnded(workspace_id, turn_id, ended_as, answer, detail)
            return _require_open_turn(state, command) or [ended]


def decide_all(state: State, commands: Sequence[Command]) -> tuple[list[Event], State] | Refusal:
    """Decides each step against what the steps before it would do. One refusal refuses them all."""
    events: list[Event] = []
    for command in commands:
        decision = decide(state, command)
        if isinstance(decision, Refusal):
            return decision
        for event in decision:
            state = project(state, event)
        events += decision
    return events, state


def _open_workspace(state: State, command: OpenWorkspace) -> Decision:
    if command.workspace_id in state.workspaces:
        return []
    created = WorkspaceCreated(command.workspace_id, command.project_id, command.path, command.name)
    if command.project_id in state.projects:
        return [created]
    title = PurePosixPath(command.project_root).name or command.project_root
    return [ProjectCreated(command.project_id, command.project_root, title), created]


def _request_turn(state: State, command: RequestTurn) -> Decision:
    workspace = state.workspaces.get(command.workspace_id)
    if workspace is None:
        return Refusal(Rule.UNKNOWN_WORKSPACE, "There is no such workspace.")
    if command.turn_id in state.turns:
        return Refusal(Rule.TURN_EXISTS, "This prompt was already taken.")
    if workspace.waiting >= MAX_WAITING and not command.inherited:
        text = f"{MAX_WAITING:,} prompts already wait here, so this one was not taken. Send it again later."
        return Refusal(Rule.QUEUE_FULL, text)
    return [
        TurnRequested(
            command.workspace_id, command.turn_id, command.text, command.origin, command.files, command.hops
        )
    ]


def _require_waiting_turn(state: State, command: StartTurn | AmendTurn | HastenTurn) -> Refusal | None:
    if refusal := _require_open_turn(state, command):
        return refusal
    if state.turns[command.turn_id].state is TurnState.RUNNING:
        return Refusal(Rule.TURN_STARTED, "This turn has already started.")
    return None


def _require_open_turn(state: State, command: StartTurn | AmendTurn | HastenTurn | EndTurn) -> Refusal | None:
    turn = state.turns.get(command.turn_id)
    if turn is None:
        return Refusal(Rule.UNKNOWN_TURN, "There is no such turn.")
    if turn.workspace_id != command.workspace_id:  # A follower acts only in its own topic.
        return Refusal(Rule.FOREIGN_TURN, "This turn belongs to another workspace.")
    if not turn.is_open:
        return Refusal(Rule.TURN_ENDED, f"This turn has already ended as {turn.state}.")
    return None
