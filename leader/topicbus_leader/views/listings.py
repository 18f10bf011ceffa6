"""What commands other than `status` read from a home: workspaces, transcripts, projects, machines, events."""

import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from topicbus_leader.model.project_rules import root_for, rooted_at
from topicbus_leader.model.state import WorkspaceRecord
from topicbus_leader.store import (
    approval_records,
    bindings,
    event_log,
    hosts,
    lookup,
    machines,
    own_workspaces,
    records,
)
from topicbus_leader.store.event_log import LogEntry
from topicbus_leader.store.snapshot import read_snapshot, release
from topicbus_leader.turns import git_actions
from topicbus_leader.views import leadership, transcript
from topicbus_leader.views.transcript import Exchange
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import machine_scoped_id
from topicbus_shared.bus.remote import require_local
from topicbus_shared.config.home import Home
from topicbus_shared.config.host_file import own_scope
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
    host: str | None = None  # If it shares the store: "leading", "standing by" or "off".


class OwnWorkspace(NamedTuple):
    record: WorkspaceRecord
    directory: Path  # Its state directory, whose name is the workspace's id on this machine.


def read_workspace(home: Home, query: str) -> WorkspaceRecord:
    """Finds a workspace by its id, slot or name. It may be a deleted one."""
    with read_snapshot(home) as db:
        return lookup.find_workspace(_require_store(home, db), query, include_deleted=True)


def read_own_workspace(home: Home, query: str, advice: str) -> OwnWorkspace:
    """Finds a workspace of this machine, also by its local id. One on another is refused, with `advice`."""
    with read_snapshot(home) as snapshot:
        db, scope = _require_store(home, snapshot), own_scope(home)
        workspace = records.workspace_or_none(db, machine_scoped_id(scope, query))
        if workspace is None:
            named = [records.workspace(db, each.workspace_id) for each in lookup.bindings_named(db, query)]
            own = [each for each in named if each.machine == scope]
            workspace = own[0] if len(own) == 1 else lookup.find_workspace(db, query, include_deleted=True)
        if (directory := own_workspaces.directory(home, workspace)) is None:
            where = hosts.name_of(db, workspace.machine) or "another machine"
            raise Rejected(f"{workspace.name} is on {where}. {advice}")
        return OwnWorkspace(workspace, directory)


def has_slot(home: Home, local_id: str) -> bool:
    """Checks that this machine's workspace with that local id has a slot."""
    with read_snapshot(home) as db:
        return db is not None and bool(bindings.get_live(db, machine_scoped_id(own_scope(home), local_id)))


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
        names = hosts.names(db)
        return [
            ProjectStatus(
                project.id,
                project.title,
                project.root,
                names.get(project.machine, project.machine) or None,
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
        served = defaultdict[str, list[str]](list)
        for workspace in records.workspaces(db):
            if not workspace.deleted:
                served[workspace.machine].append(workspace.name)
        shared = leadership.read_shared(db, home)
        sharing = [
            MachineStatus(
                host.name,
                machines.fingerprint(host.public_key),
                host.since,
                False,
                served[host.scope],
                shown.state,
            )
            for host, shown in zip(hosts.every(db), shared.hosts if shared else [], strict=True)
        ]
        # An only host is the machine that runs this command.
        return (sharing if sharing[1:] else []) + [
            MachineStatus(
                machine.name or None,
                machine.fingerprint,
                machine.since,
                machine.is_invitation,
                served[machine.name] if machine.name else [],
            )
            for machine in machines.all_valid(db, time.time())
        ]


def require_unshared_worktree(home: Home, workspace: WorkspaceRecord) -> None:
    """Raises `Rejected` if another workspace is inside this one's worktree."""
    with read_snapshot(home) as db:
        if db is not None:
            git_actions.require_unshared_worktree(db, workspace)


def default_agent(home: Home, local_id: str, path: str, checkout: str) -> str:
    """Reads the default agent of the project that the workspace is in, or would join. It may be empty."""
    with read_snapshot(home) as db:
        if db is None:
            return ""
        scope = own_scope(home)
        if (known := records.workspace_or_none(db, machine_scoped_id(scope, local_id))) and not known.deleted:
            return records.project(db, known.project_id).agent
        state = records.load_without_turns(db)
        project = rooted_at(state, scope, root_for(state, scope, path, checkout))
        return project.agent if project else ""


def own_default_agents(home: Home) -> list[str]:
    """Lists the default agents of this machine's projects."""
    with read_snapshot(home) as db:
        projects, scope = records.projects(db) if db else [], own_scope(home)
        return [each.agent for each in projects if each.agent and each.machine == scope and not each.deleted]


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
