"""Folds one event into the state. Pure."""

from msgspec.structs import replace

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
from topicbus_leader.orchestration.state import Project, State, Turn, TurnState, Workspace


def project(state: State, event: Event) -> State:
    match event:
        case ProjectCreated(project_id, root, title):
            return replace(state, projects=state.projects | {project_id: Project(project_id, root, title)})
        case WorkspaceCreated(workspace_id, project_id, path, name):
            workspace = Workspace(workspace_id, project_id, path, name)
            return replace(state, workspaces=state.workspaces | {workspace_id: workspace})
        case TurnRequested(workspace_id, turn_id, text, origin, files, hops):
            return _with_turn(state, Turn(turn_id, workspace_id, text, origin, files, hops))
        case TurnStarted():
            return _with_turn(state, replace(state.turns[event.turn_id], state=TurnState.RUNNING))
        case TurnAmended():
            return _with_turn(state, replace(state.turns[event.turn_id], text=event.text))
        case TurnHastened():
            return _with_turn(state, replace(state.turns[event.turn_id], rank=event.rank))
        case TurnEnded():
            return _with_turn(state, replace(state.turns[event.turn_id], state=event.state))


def _with_turn(state: State, turn: Turn) -> State:
    """Puts the turn in, and keeps its workspace's counts true."""
    before = state.turns[turn.id].state if turn.id in state.turns else None
    workspace = state.workspaces[turn.workspace_id]
    workspace = replace(
        workspace,
        waiting=workspace.waiting + (turn.state is TurnState.WAITING) - (before is TurnState.WAITING),
        running=workspace.running + (turn.state is TurnState.RUNNING) - (before is TurnState.RUNNING),
    )
    return State(state.projects, state.workspaces | {workspace.id: workspace}, state.turns | {turn.id: turn})
