"""The rules for workspaces. Pure. Asking for what already holds succeeds, except in archiving."""

from topicbus_leader.model import project_rules
from topicbus_leader.model.commands import (
    Archive,
    CreateWorkspace,
    Decision,
    DeleteWorkspace,
    Pin,
    Refusal,
    Rule,
    SettleWorkspace,
    Snooze,
    Unarchive,
    Unpin,
    Unsettle,
    UpdateWorkspace,
    Wake,
    WorkspaceCommand,
)
from topicbus_leader.model.events import (
    Archived,
    ModelEvent,
    Pinned,
    Settled,
    Snoozed,
    Unarchived,
    Unpinned,
    Unsettled,
    Woken,
    WorkspaceCreated,
    WorkspaceDeleted,
    WorkspaceUpdated,
)
from topicbus_leader.model.state import ModelState, WorkspaceRecord

UNCLAIMED_S = 120
UNKNOWN = Refusal(Rule.UNKNOWN_WORKSPACE, "There is no such workspace, or it was deleted.")


def decide(state: ModelState, command: WorkspaceCommand, now: float) -> Decision:
    if isinstance(command, CreateWorkspace):
        return _create(state, command)
    space = state.workspaces.get(command.workspace_id)
    if space is None or space.deleted:
        return UNKNOWN
    match command:
        case UpdateWorkspace():
            return _update(state, space, command)
        case DeleteWorkspace():
            return [WorkspaceDeleted(space.id)]
        case Archive() if space.archived:
            return Refusal(Rule.ALREADY_ARCHIVED, f"{space.name} is already archived.")
        case Archive():
            return [Archived(space.id)]
        case Unarchive() if not space.archived:
            return Refusal(Rule.NOT_ARCHIVED, f"{space.name} is not archived.")
        case Unarchive():
            return [Unarchived(space.id)]
        case Unsettle():
            return unsettle(space)
        case Wake():
            return wake(space)
        case Unpin():
            return _unpin(space)
        case _ if space.archived:
            return Refusal(Rule.ARCHIVED, f"{space.name} is archived. Unarchive it first.")
        case SettleWorkspace():
            return _settle(space, command, now)
        case Snooze():
            return _snooze(space, command, now)
        case Pin():
            return [*([] if space.pinned else [Pinned(space.id)]), *unsettle(space), *wake(space)]
    raise TypeError(command)


def unsettle(space: WorkspaceRecord) -> list[ModelEvent]:
    return [] if space.settled_at is None else [Unsettled(space.id)]


def wake(space: WorkspaceRecord) -> list[ModelEvent]:
    return [] if space.snoozed_until is None else [Woken(space.id)]


def _unpin(space: WorkspaceRecord) -> list[ModelEvent]:
    return [Unpinned(space.id)] if space.pinned else []


def _create(state: ModelState, command: CreateWorkspace) -> Decision:
    known = state.workspaces.get(command.workspace_id)
    if known is not None and not known.deleted:
        return Refusal(Rule.WORKSPACE_EXISTS, f"{command.path} already has a workspace named {command.name}.")
    if (project := project_rules.rooted_at(state, command.machine, command.root)) is None:
        return project_rules.UNKNOWN
    return [WorkspaceCreated(command.workspace_id, project.id, command.path, command.name, command.machine)]


def _update(state: ModelState, space: WorkspaceRecord, command: UpdateWorkspace) -> Decision:
    project = state.projects.get(command.project_id or space.project_id)
    if project is None or project.deleted:
        return project_rules.UNKNOWN
    title = space.title if command.title is None else command.title or None
    return [WorkspaceUpdated(space.id, project.id, title)]


def _settle(space: WorkspaceRecord, command: SettleWorkspace, now: float) -> Decision:
    if refusal := _require_no_request(space):
        return refusal
    if space.running:
        return Refusal(Rule.TURN_RUNNING, f"A turn is running in {space.name}. Wait for it, or stop it.")
    # Both ways, or a prompt stamped by a clock that ran ahead would block for as long as it was off.
    is_fresh = space.unclaimed_since is not None and abs(now - space.unclaimed_since) <= UNCLAIMED_S
    if space.waiting and (command.attended or is_fresh):
        text = f"A prompt is waiting in {space.name}. Let it run, clear it, or try again in two minutes."
        return Refusal(Rule.PROMPT_WAITING, text)
    return [*([Settled(space.id, now)] if space.settled_at is None else []), *_unpin(space)]


def _snooze(space: WorkspaceRecord, command: Snooze, now: float) -> Decision:
    if not command.until > now:
        return Refusal(Rule.TIME_PAST, "That time has passed. Snoozing needs one in the future, such as 2h.")
    return _require_no_request(space) or [Snoozed(space.id, command.until)]


def _require_no_request(space: WorkspaceRecord) -> Refusal | None:
    if space.requests:
        return Refusal(
            Rule.REQUEST_OPEN, f"An approval or a question is open in {space.name}. Answer it first."
        )
    return None
