"""The rules for projects. Pure."""

from pathlib import PurePosixPath

from topicbus_leader.model.commands import (
    CreateProject,
    Decision,
    ProjectCommand,
    Refusal,
    Rule,
    UpdateProject,
)
from topicbus_leader.model.events import ProjectCreated, ProjectDeleted, ProjectUpdated
from topicbus_leader.model.state import ModelState, ProjectRecord, WorkspaceRecord
from topicbus_shared.base.text import plural

UNKNOWN = Refusal(Rule.UNKNOWN_PROJECT, "There is no such project.")


def decide(state: ModelState, command: ProjectCommand) -> Decision:
    if isinstance(command, CreateProject):
        return _create(state, command)
    project = state.projects.get(command.project_id)
    if project is None or project.deleted:
        return UNKNOWN
    if isinstance(command, UpdateProject):
        return _update(state, project, command)
    if count := len(members(state, project.id)):
        text = f"{project.title} still has {plural(count, 'workspace')}. To delete them with it, use --force."
        return Refusal(Rule.PROJECT_NOT_EMPTY, text)
    return [ProjectDeleted(project.id)]


def rooted_at(state: ModelState, machine: str, root: str) -> ProjectRecord | None:
    live = (each for each in state.projects.values() if not each.deleted)
    return next((each for each in live if (each.machine, each.root) == (machine, root)), None)


def root_for(state: ModelState, machine: str, path: str, checkout: str | None) -> str:
    """The root of the project that a new workspace belongs in. `checkout` is its main one, if known."""
    if checkout and not PurePosixPath(path).is_relative_to(checkout):
        # A worktree goes where its checkout is.
        spaces = (each for each in state.workspaces.values() if not each.deleted)
        sibling = next((each for each in spaces if (each.machine, each.path) == (machine, checkout)), None)
        return state.projects[sibling.project_id].root if sibling else checkout
    around = [
        str(each)
        for each in (PurePosixPath(path), *PurePosixPath(path).parents)
        if each.is_relative_to(checkout or "/")
    ]
    return next((root for root in around if rooted_at(state, machine, root)), checkout or path)


def members(state: ModelState, project_id: str) -> list[WorkspaceRecord]:
    return [each for each in state.workspaces.values() if each.project_id == project_id and not each.deleted]


def _create(state: ModelState, command: CreateProject) -> Decision:
    if command.project_id in state.projects:
        return Refusal(Rule.PROJECT_EXISTS, "This project was created before.")
    title = command.title or _title_for(command.root)
    created = ProjectCreated(command.project_id, command.root, title, command.machine)
    return _require_free_root(state, command.project_id, command.machine, command.root) or [created]


def _update(state: ModelState, project: ProjectRecord, command: UpdateProject) -> Decision:
    root = command.root or project.root
    updated = ProjectUpdated(
        project.id,
        root,
        project.title if command.title is None else command.title or _title_for(root),
        project.agent if command.agent is None else command.agent,
        project.model if command.model is None else command.model,
    )
    return _require_free_root(state, project.id, project.machine, root) or [updated]


def _require_free_root(state: ModelState, project_id: str, machine: str, root: str) -> Refusal | None:
    holder = rooted_at(state, machine, root)
    if holder is not None and holder.id != project_id:
        return Refusal(Rule.ROOT_TAKEN, f"The project {holder.title} already has the root {root}.")
    return None


def _title_for(root: str) -> str:
    return PurePosixPath(root).name or root
