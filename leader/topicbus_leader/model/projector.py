"""Applies one event to the state, and returns the new state."""

from typing import assert_never

from msgspec.structs import replace

from topicbus_leader.model import events
from topicbus_leader.model.state import (
    ApprovalRecord,
    ApprovalState,
    ModelState,
    ProjectRecord,
    TurnRecord,
    TurnState,
    WorkspaceRecord,
)


def apply_event(state: ModelState, event: events.ModelEvent) -> ModelState:
    if isinstance(event, events.TurnEvent):
        return _apply_turn_event(state, event)
    if isinstance(event, events.WorkspaceEvent):
        return replace(
            state, workspaces=state.workspaces | {event.workspace_id: _workspace_after(state, event)}
        )
    return replace(state, projects=state.projects | {event.project_id: _project_after(state, event)})


def _project_after(state: ModelState, event: events.ProjectEvent) -> ProjectRecord:
    match event:
        case events.ProjectCreated(project_id, root, title, machine):
            return ProjectRecord(project_id, root, title, machine)
        case events.ProjectUpdated(project_id, root, title, agent, model):
            return replace(state.projects[project_id], root=root, title=title, agent=agent, model=model)
        case events.ProjectDeleted(project_id):
            return replace(state.projects[project_id], deleted=True)
        case _:
            assert_never(event)


def _workspace_after(state: ModelState, event: events.WorkspaceEvent) -> WorkspaceRecord:
    if isinstance(event, events.WorkspaceCreated):
        created = WorkspaceRecord(event.workspace_id, event.project_id, event.path, event.name, event.machine)
        # A deleted workspace that is created again keeps its turns: its last one may still run.
        deleted = state.workspaces.get(event.workspace_id)
        return replace(created, waiting=deleted.waiting, running=deleted.running) if deleted else created
    workspace = state.workspaces[event.workspace_id]
    match event:
        case events.WorkspaceUpdated():
            return replace(workspace, project_id=event.project_id, title=event.title)
        case events.WorkspaceDeleted():
            return replace(workspace, deleted=True)
        case events.Archived() | events.Unarchived():
            return replace(workspace, archived=isinstance(event, events.Archived))
        case events.Pinned() | events.Unpinned():
            return replace(workspace, pinned=isinstance(event, events.Pinned))
        case events.Settled():
            return replace(workspace, settled_at=event.at)
        case events.Unsettled():
            return replace(workspace, settled_at=None)
        case events.Snoozed():
            return replace(workspace, snoozed_until=event.until)
        case events.Woken():
            return replace(workspace, snoozed_until=None)
        case events.Paused():
            return replace(workspace, pause=event.pause)
        case events.Resumed():
            return replace(workspace, pause=None)
        case _:
            assert_never(event)


def _apply_turn_event(state: ModelState, event: events.TurnEvent) -> ModelState:
    match event:
        case events.TurnQueued():
            turn = TurnRecord(
                event.turn_id, event.workspace_id, event.text, event.origin, event.files, event.hops
            )
            return _with_turn(state, turn, queued_at=event.at)
        case events.TurnStarted():
            return _with_turn(
                state, replace(state.turns[event.turn_id], state=TurnState.RUNNING, joins=event.joins)
            )
        case events.TurnEnded():
            return _with_turn(state, replace(state.turns[event.turn_id], state=event.state))
        case events.TurnEdited():
            return _with_turn(state, replace(state.turns[event.turn_id], text=event.text))
        case events.TurnMovedAhead():
            return _with_turn(state, replace(state.turns[event.turn_id], moved_at=event.moved_at))
        case events.ApprovalOpened(workspace_id, turn_id, approval_id, asked):
            details = (asked.request_id, asked.options, asked.takes_text)
            return _with_approval(state, ApprovalRecord(approval_id, workspace_id, turn_id, *details))
        case events.ApprovalClosed(expired=expired):
            closed_as = ApprovalState.EXPIRED if expired else ApprovalState.ANSWERED
            verdict = "" if expired else event.verdict
            return _with_approval(
                state, replace(state.approvals[event.approval_id], state=closed_as, verdict=verdict)
            )
        case _:
            assert_never(event)


def _with_approval(state: ModelState, approval: ApprovalRecord) -> ModelState:
    return replace(state, approvals=state.approvals | {approval.id: approval})


def _with_turn(state: ModelState, turn: TurnRecord, queued_at: float | None = None) -> ModelState:
    """Stores the turn, and updates its workspace's counts to match."""
    before = state.turns[turn.id].state if turn.id in state.turns else None
    workspace = state.workspaces[turn.workspace_id]
    waiting = workspace.waiting + (turn.state is TurnState.WAITING) - (before is TurnState.WAITING)
    last_queued_at = workspace.last_queued_at if queued_at is None else queued_at
    workspace = replace(
        workspace,
        waiting=waiting,
        running=workspace.running + (turn.state is TurnState.RUNNING) - (before is TurnState.RUNNING),
        last_queued_at=last_queued_at if waiting and turn.state is not TurnState.FAILED else None,
    )
    workspaces, turns = state.workspaces | {workspace.id: workspace}, state.turns | {turn.id: turn}
    return ModelState(state.projects, workspaces, turns, state.approvals)
