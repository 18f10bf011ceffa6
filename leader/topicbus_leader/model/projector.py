"""Folds one event into the state. Pure."""

from msgspec.structs import replace

from topicbus_leader.model import events
from topicbus_leader.model.events import ModelEvent
from topicbus_leader.model.state import ModelState, ProjectRecord, TurnRecord, TurnState, WorkspaceRecord


def project(state: ModelState, event: ModelEvent) -> ModelState:
    match event:
        case events.TurnRequested():
            turn = TurnRecord(
                event.turn_id, event.workspace_id, event.text, event.origin, event.files, event.hops
            )
            return _with_turn(state, turn, event.at)
        case events.TurnStarted():
            return _with_turn(state, replace(state.turns[event.turn_id], state=TurnState.RUNNING))
        case events.TurnEnded():
            return _with_turn(state, replace(state.turns[event.turn_id], state=event.state))
        case events.TurnEdited():
            return _with_turn(state, replace(state.turns[event.turn_id], text=event.text))
        case events.TurnMovedAhead():
            return _with_turn(state, replace(state.turns[event.turn_id], rank=event.rank))
        case events.ProjectCreated(project_id, root, title, machine):
            return _with_project(state, ProjectRecord(project_id, root, title, machine))
        case events.ProjectUpdated(project_id, root, title, agent, model):
            known = state.projects[project_id]
            return _with_project(state, replace(known, root=root, title=title, agent=agent, model=model))
        case events.ProjectDeleted(project_id):
            return _with_project(state, replace(state.projects[project_id], deleted=True))
        case events.WorkspaceCreated(workspace_id, project_id, path, name, machine):
            space = WorkspaceRecord(workspace_id, project_id, path, name, machine)
            if old := state.workspaces.get(workspace_id):  # It was deleted, and its last turn may still run.
                space = replace(space, waiting=old.waiting, running=old.running, requests=old.requests)
            return _with_workspace(state, space)
    return _with_workspace(state, _changed(state.workspaces[event.workspace_id], event))


def _changed(space: WorkspaceRecord, event: ModelEvent) -> WorkspaceRecord:
    match event:
        case events.WorkspaceUpdated():
            return replace(space, project_id=event.project_id, title=event.title)
        case events.WorkspaceDeleted():
            return replace(space, deleted=True)
        case events.Archived() | events.Unarchived():
            return replace(space, archived=isinstance(event, events.Archived))
        case events.Pinned() | events.Unpinned():
            return replace(space, pinned=isinstance(event, events.Pinned))
        case events.Settled():
            return replace(space, settled_at=event.at)
        case events.Unsettled():
            return replace(space, settled_at=None)
        case events.Snoozed():
            return replace(space, snoozed_until=event.until)
        case events.Woken():
            return replace(space, snoozed_until=None)
        case events.ApprovalOpened():
            return replace(space, requests=(*space.requests, event.request_id))
        case events.ApprovalClosed():
            return replace(space, requests=tuple(each for each in space.requests if each != event.request_id))
    raise TypeError(event)


def _with_project(state: ModelState, changed: ProjectRecord) -> ModelState:
    return ModelState(state.projects | {changed.id: changed}, state.workspaces, state.turns)


def _with_workspace(state: ModelState, space: WorkspaceRecord) -> ModelState:
    return ModelState(state.projects, state.workspaces | {space.id: space}, state.turns)


def _with_turn(state: ModelState, turn: TurnRecord, requested_at: float | None = None) -> ModelState:
    """Puts the turn in, and keeps what its workspace says of its turns true."""
    before = state.turns[turn.id].state if turn.id in state.turns else None
    space = state.workspaces[turn.workspace_id]
    waiting = space.waiting + (turn.state is TurnState.WAITING) - (before is TurnState.WAITING)
    since = space.unclaimed_since if requested_at is None else requested_at
    space = replace(
        space,
        waiting=waiting,
        running=space.running + (turn.state is TurnState.RUNNING) - (before is TurnState.RUNNING),
        unclaimed_since=since if waiting and turn.state is not TurnState.FAILED else None,
    )
    return ModelState(state.projects, state.workspaces | {space.id: space}, state.turns | {turn.id: turn})
