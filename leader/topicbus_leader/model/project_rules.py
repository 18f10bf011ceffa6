"""The rules for projects."""

from pathlib import PurePosixPath
from typing import assert_never

from topicbus_leader.model.commands import (
    CreateProject,
    Decision,
    DeleteProject,
    ProjectCommand,
    Refusal,
    Rule,
    UpdateProject,
)
from topicbus_leader.model.events import ProjectCreated, ProjectDeleted, ProjectUpdated
from topicbus_leader.model.state import ModelState, ProjectRecord, WorkspaceRecord
from topicbus_shared.base.text import plural

UNKNOWN_PROJECT = Refusal(Rule.UNKNOWN_PROJECT, "There is no such project.")


def decide(state: ModelState, command: ProjectCommand) -> Decision:
    if isinstance(command, CreateProject):
        return _create(state, command)
    project = state.projects.get(command.project_id)
    if project is None or project.deleted:
        return UNKNOWN_PROJECT
    match command:
        case UpdateProject():
            return _update(state, project, command)
        case DeleteProject():
            return _delete(state, project)
        case _:
            assert_never(command)


def rooted_at(state: ModelState, machine: str, root: str) -> ProjectRecord | None:
    for project in state.projects.values():
        if not project.deleted and (project.machine, project.root) == (machine, root):
            return project
    return None


def root_for(state: ModelState, machine: str, path: str, checkout: str | None) -> str:
    """Chooses the root of a new workspace's project. `checkout` is its main git checkout, if known."""
    if checkout and not PurePosixPath(path).is_relative_to(checkout):
        # A worktree joins the project of the workspace that serves its main checkout.
        for workspace in state.workspaces.values():
            if not workspace.deleted and (workspace.machine, workspace.path) == (machine, checkout):
                return state.projects[workspace.project_id].root
        return checkout
    for folder in (PurePosixPath(path), *PurePosixPath(path).parents):
        if folder.is_relative_to(checkout or "/") and rooted_at(state, machine, str(folder)):
            return str(folder)
    return checkout or path


def members(state: ModelState, project_id: str) -> list[WorkspaceRecord]:
    workspaces = state.workspaces.values()
    return [
        workspace for workspace in workspaces if workspace.project_id == project_id and not workspace.deleted
    ]


def _create(state: ModelState, command: CreateProject) -> Decision:
    if command.project_id in state.projects:
        return Refusal(Rule.PROJECT_EXISTS, "This project was created before.")
    title = command.title or _default_title(command.root)
    created = ProjectCreated(command.project_id, command.root, title, command.machine)
    return _check_root_is_free(state, command.project_id, command.machine, command.root) or [created]


def _update(state: ModelState, project: ProjectRecord, command: UpdateProject) -> Decision:
    root = command.root or project.root
    updated = ProjectUpdated(
        project.id,
        root,
        project.title if command.title is None else command.title or _default_title(root),
        project.agent if command.agent is None else command.agent,
        project.model if command.model is None else command.model,
    )
    return _check_root_is_free(state, project.id, project.machine, root) or [updated]


def _delete(state: ModelState, project: ProjectRecord) -> Decision:
    if count := len(members(state, project.id)):
        text = f"{project.title} still has {plural(count, 'workspace')}. To delete them with it, use --force."
        return Refusal(Rule.PROJECT_NOT_EMPTY, text)
    return [ProjectDeleted(project.id)]


def _check_root_is_free(state: ModelState, project_id: str, machine: str, root: str) -> Refusal | None:
    holder = rooted_at(state, machine, root)
    if holder is not None and holder.id != project_id:
        return Refusal(Rule.ROOT_TAKEN, f"The project {holder.title} already has the root {root}.")
    return None


def _default_title(root: str) -> str:
    return PurePosixPath(root).name or root
