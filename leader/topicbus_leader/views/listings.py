"""What commands other than `status` read from a home: workspaces, transcripts, projects, machines, events."""

import time
from collections.abc import Iterator

from msgspec import Struct

from topicbus_leader.model.project_rules import root_for, rooted_at
from topicbus_leader.model.state import WorkspaceRecord
from topicbus_leader.store import approval_records, event_log, lookup, machines, records
from topicbus_leader.store.event_log import LogEntry
from topicbus_leader.store.snapshot import read_snapshot, release
from topicbus_leader.turns import git_actions
from topicbus_leader.views import transcript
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


def read_workspace(home: Home, query: str) -> WorkspaceRecord:
    """Finds a workspace by its id, slot or name. It may be a deleted one."""
    with read_snapshot(home) as db:
        return lookup.find_workspace(_require_store(home, db), query, include_deleted=True)


def has_open_approval(home: Home, workspace_id: str) -> bool:
    with read_snapshot(home) as db:
        return bool(approval_records.open_in(_require_store(home, db), workspace_id))


def read_history(home: Home, workspace_id: str, since: float = 0.0, words: str = "") -> Iterator[Exchange]:
    """Reads the turns that the workspace has now, one at a time: all, or those that match."""
    with read_snapshot(home) as snapshot:
        db = _require_store(home, snapshot)
        for exchange in transcript.exchanges(db, workspace_id, since, words):
            release(db)
            yield exchange


def list_projects(home: Home) -> list[ProjectStatus]:
    with read_snapshot(home) as db:
        if db is None:
            return []
        live = [workspace for workspace in records.workspaces(db) if not workspace.deleted]
        return [
            ProjectStatus(
                project.id,
                project.title,
                project.root,
                project.machine or None,
                project.agent or None,
                project.model or None,
                [workspace.name for workspace in live if workspace.project_id == project.id],
            )
            for project in records.projects(db)
            if not project.deleted
        ]


def list_machines(home: Home) -> list[MachineStatus]:
    require_local(home)
    with read_snapshot(home) as db:
        if db is None:
            return []
        remote = [
            workspace for workspace in records.workspaces(db) if workspace.machine and not workspace.deleted
        ]
        return [
            MachineStatus(
                machine.name or None,
                machine.fingerprint,
                machine.since,
                machine.is_invitation,
                [workspace.name for workspace in remote if workspace.machine == machine.name],
            )
            for machine in machines.all_valid(db, time.time())
        ]


def require_unshared_worktree(home: Home, workspace: WorkspaceRecord) -> None:
    """Raises `Rejected` if another workspace is inside this one's worktree."""
    with read_snapshot(home) as db:
        if db is not None:
            git_actions.require_unshared_worktree(db, workspace)


def default_agent(home: Home, workspace_id: str, path: str, checkout: str) -> str:
    """Reads the default agent of the project that the workspace is in, or would join. It may be empty."""
    with read_snapshot(home) as db:
        if db is None:
            return ""
        if (known := records.workspace_or_none(db, workspace_id)) and not known.deleted:
            return records.project(db, known.project_id).agent
        state = records.load_without_turns(db)
        project = rooted_at(state, "", root_for(state, "", path, checkout))
        return project.agent if project else ""


def read_events(home: Home, after: int) -> tuple[list[LogEntry], dict[str, str]]:
    """Reads a page of the event log, with the name of every project and workspace by its id."""
    with read_snapshot(home) as db:
        if db is None or not (entries := event_log.page_after(db, after)):
            return [], {}
        names = {workspace.id: workspace.name for workspace in records.workspaces(db)}
        return entries, names | {project.id: project.title for project in records.projects(db)}


def _require_store(home: Home, db: Reader | None) -> Reader:
    if db is None:
        require_local(home)
        raise Rejected("No workspace has been followed in this home yet.")
    return db
