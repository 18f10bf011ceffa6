"""The rules for workspaces. Asking for what already holds succeeds, but for archive, unarchive and resume."""

from typing import assert_never

from topicbus_leader.model import commands, events, project_rules
from topicbus_leader.model.commands import Decision, Refusal, Rule
from topicbus_leader.model.state import ApprovalState, ModelState, WorkspaceRecord

FRESH_PROMPT_S = 120  # For this long, a waiting prompt keeps even an offline workspace from being settled.
UNKNOWN_WORKSPACE = Refusal(Rule.UNKNOWN_WORKSPACE, "There is no such workspace, or it was deleted.")


def decide(state: ModelState, command: commands.WorkspaceCommand, now: float) -> Decision:
    if isinstance(command, commands.CreateWorkspace):
        return _create(state, command)
    workspace = state.workspaces.get(command.workspace_id)
    if workspace is None or workspace.deleted:
        return UNKNOWN_WORKSPACE
    match command:
        case commands.UpdateWorkspace():
            return _update(state, workspace, command)
        case commands.DeleteWorkspace():
            return [events.WorkspaceDeleted(workspace.id)]
        case commands.Archive() if workspace.archived:
            return Refusal(Rule.ALREADY_ARCHIVED, f"{workspace.shown_name} is already archived.")
        case commands.Archive():
            return [events.Archived(workspace.id)]
        case commands.Unarchive() if not workspace.archived:
            return Refusal(Rule.NOT_ARCHIVED, f"{workspace.shown_name} is not archived.")
        case commands.Unarchive():
            return [events.Unarchived(workspace.id)]
        case commands.Unsettle():
            return unsettle(workspace)
        case commands.Wake():
            return wake(workspace)
        case commands.Unpin():
            return _unpin(workspace)
        case commands.PauseWorkspace(_, pause):
            return [events.Paused(workspace.id, pause)]
        case commands.Resume() if workspace.pause is not None:
            return [events.Resumed(workspace.id, workspace.pause)]
        case commands.Resume():
            return Refusal(Rule.NOT_PAUSED, f"{workspace.shown_name} is not paused.")
        case _ if workspace.archived:
            return Refusal(Rule.ARCHIVED, f"{workspace.shown_name} is archived. Unarchive it first.")
        case commands.Settle():
            return _check_no_open_approval(state, workspace) or _settle(workspace, command, now)
        case commands.Snooze(_, until) if not until > now:
            return Refusal(
                Rule.TIME_PAST, "That time has passed. Snoozing needs one in the future, such as 2h."
            )
        case commands.Snooze(_, until):
            snoozed = [events.Snoozed(workspace.id, until), *unsettle(workspace)]
            return _check_no_open_approval(state, workspace) or snoozed
        case commands.Pin():
            pinned = [] if workspace.pinned else [events.Pinned(workspace.id)]
            return [*pinned, *unsettle(workspace), *wake(workspace)]
        case _:
            assert_never(command)


def unsettle(workspace: WorkspaceRecord) -> list[events.ModelEvent]:
    return [] if workspace.settled_at is None else [events.Unsettled(workspace.id)]


def wake(workspace: WorkspaceRecord) -> list[events.ModelEvent]:
    return [] if workspace.snoozed_until is None else [events.Woken(workspace.id)]


def _unpin(workspace: WorkspaceRecord) -> list[events.ModelEvent]:
    return [events.Unpinned(workspace.id)] if workspace.pinned else []


def _create(state: ModelState, command: commands.CreateWorkspace) -> Decision:
    known = state.workspaces.get(command.workspace_id)
    if known is not None and not known.deleted:
        return Refusal(Rule.WORKSPACE_EXISTS, f"{command.path} already has a workspace named {command.name}.")
    if (project := project_rules.rooted_at(state, command.machine, command.root)) is None:
        return project_rules.UNKNOWN_PROJECT
    return [
        events.WorkspaceCreated(command.workspace_id, project.id, command.path, command.name, command.machine)
    ]


def _update(state: ModelState, workspace: WorkspaceRecord, command: commands.UpdateWorkspace) -> Decision:
    project = state.projects.get(command.project_id or workspace.project_id)
    if project is None or project.deleted:
        return project_rules.UNKNOWN_PROJECT
    title = workspace.title if command.title is None else command.title or None
    return [events.WorkspaceUpdated(workspace.id, project.id, title)]


def _settle(workspace: WorkspaceRecord, command: commands.Settle, now: float) -> Decision:
    if workspace.running:
        return Refusal(
            Rule.TURN_RUNNING, f"A turn is running in {workspace.shown_name}. Wait for it, or stop it."
        )
    # abs(), so that a prompt stamped by a clock that ran ahead does not block until that time comes.
    is_fresh = workspace.last_queued_at is not None and abs(now - workspace.last_queued_at) <= FRESH_PROMPT_S
    if workspace.waiting and workspace.pause is None and (command.online or is_fresh):
        advice = "Let it run, clear it, or try again in two minutes."
        return Refusal(Rule.PROMPT_WAITING, f"A prompt is waiting in {workspace.shown_name}. {advice}")
    settled = [events.Settled(workspace.id, now)] if workspace.settled_at is None else []
    return [*settled, *_unpin(workspace), *wake(workspace)]


def _check_no_open_approval(state: ModelState, workspace: WorkspaceRecord) -> Refusal | None:
    for approval in state.approvals.values():
        if approval.workspace_id == workspace.id and approval.state is ApprovalState.OPEN:
            text = f"An approval or a question is open in {workspace.shown_name}. Answer it first."
            return Refusal(Rule.APPROVAL_OPEN, text)
    return None
