"""Read-only looks at a home beyond its status: transcripts, projects, machines and events."""

import time

from msgspec import Struct

from topicbus_leader.model.project_rules import root_for, rooted_at
from topicbus_leader.model.state import WorkspaceRecord
from topicbus_leader.store import event_log, machines, records
from topicbus_leader.store.event_log import LogEntry
from topicbus_leader.store.lookup import find_workspace
from topicbus_leader.turns import git_actions
from topicbus_leader.views import transcript
from topicbus_leader.views.status import reading
from topicbus_leader.views.transcript import Exchange
from topicbus_shared.base.errors import Rejected
from topicbus_shared.bus.remote import require_local
from topicbus_shared.config.home import Home
from topicbus_shared.db.transaction import Reader


class ProjectStatus(Struct, frozen=True):
    id: str
    title: str
    root: str
    machine: str | None
    agent: str | None
    model: str | None
    workspaces: list[str]


class MachineStatus(Struct, frozen=True):
    name: str | None
    key: str
    since: float
    invited: bool  # It has not joined yet.
    workspaces: list[str]


def read_workspace(home: Home, said: str) -> WorkspaceRecord:
    with reading(home) as db:
        return find_workspace(_require(home, db), said, deleted=True)


def read_history(home: Home, said: str) -> tuple[WorkspaceRecord, list[Exchange]]:
    space = read_workspace(home, said)
    with reading(home) as db:
        return space, list(transcript.exchanges(_require(home, db), space.id))


def list_projects(home: Home) -> list[ProjectStatus]:
    with reading(home) as db:
        if db is None:
            return []
        spaces = [each for each in records.workspaces(db) if not each.deleted]
        return [
            ProjectStatus(
                *(each.id, each.title, each.root),
                *(each.machine or None, each.agent or None, each.model or None),
                [space.name for space in spaces if space.project_id == each.id],
            )
            for each in records.projects(db)
            if not each.deleted
        ]


def list_machines(home: Home) -> list[MachineStatus]:
    require_local(home)
    with reading(home) as db:
        if db is None:
            return []
        spaces = [each for each in records.workspaces(db) if each.machine and not each.deleted]
        return [
            MachineStatus(
                each.name or None,
                machines.fingerprint(each),
                each.since,
                bool(each.is_invitation),
                [space.name for space in spaces if space.machine == each.name],
            )
            for each in machines.every(db, time.time())
        ]


def require_unshared_worktree(home: Home, space: WorkspaceRecord) -> None:
    with reading(home) as db:
        if db is not None:
            git_actions.require_alone(db, space)


def default_agent(home: Home, workspace_id: str, path: str, checkout: str) -> str:
    """That of the project which the workspace is in, or would join."""
    with reading(home) as db:
        if db is None:
            return ""
        if (known := records.find_workspace(db, workspace_id)) and not known.deleted:
            return records.project(db, known.project_id).agent
        state = records.everything(db)
        project = rooted_at(state, "", root_for(state, "", path, checkout))
        return project.agent if project else ""


def read_events(home: Home, after: int, limit: int) -> tuple[list[LogEntry], dict[str, str]]:
    """Some of the log, and what each project and workspace is called."""
    with reading(home) as db:
        if db is None or not (entries := list(event_log.after(db, after, limit))):
            return [], {}
        names = {each.id: each.name for each in records.workspaces(db)}
        return entries, names | {each.id: each.title for each in records.projects(db)}


def _require(home: Home, db: Reader | None) -> Reader:
    if db is None:
        require_local(home)
        raise Rejected("No workspace has been followed in this home yet.")
    return db
