"""Admin requests about projects and workspaces. The chat, its buttons and the command line all come here."""

import os
from collections.abc import Callable
from typing import NamedTuple

from topicbus_leader.model import commands, titles
from topicbus_leader.model.commands import Command
from topicbus_leader.model.project_rules import root_for
from topicbus_leader.model.state import ProjectRecord
from topicbus_leader.store import assignments, bindings, engine, followers, hosts, lookup, records, schedules
from topicbus_leader.store.engine import Receipt
from topicbus_leader.turns import desk_visits
from topicbus_leader.workspaces import admin_effects
from topicbus_protocol import capabilities
from topicbus_protocol.messages import AdminRequest
from topicbus_shared.base.errors import ConfigError, Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.base.naming import follow_command, workspace_name
from topicbus_shared.base.text import plural
from topicbus_shared.base.times import parse_when, show_when
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.transaction import Reader, Tx

_MAX_MODEL_CHARS = 200

# The verbs that need only a workspace: the command for each, and the reply.
_SIMPLE_VERBS: dict[str, tuple[Callable[[str], Command], str]] = {
    "archive": (commands.Archive, "Archived {}. Its prompts are kept, and none starts."),
    "unarchive": (commands.Unarchive, "Unarchived {}."),
    "unsettle": (commands.Unsettle, "Unsettled {}."),
    "resume": (commands.Resume, "Resumed {}."),
    "wake": (commands.Wake, "Woke {}."),
    "pin": (commands.Pin, "Pinned {}."),
    "unpin": (commands.Unpin, "Unpinned {}."),
    "delete": (commands.DeleteWorkspace, "Deleted {}. Its topic goes next; its transcript stays."),
}
# For each subject, its verbs and the fields that each verb takes.
VERBS: dict[str, dict[str, tuple[str, ...]]] = {
    "workspace": {"create": ("name", "project"), "update": ("title", "project"), "snooze": ("until",)}
    | dict.fromkeys(("settle", *_SIMPLE_VERBS), ()),
    "project": {
        "create": ("title", "agent", "model"),
        "update": ("title", "root", "agent", "model"),
        "delete": ("force",),
    },
}


class _Steps(NamedTuple):
    commands: list[Command]
    reply: str  # For when they have all been applied.


def execute(tx: Tx, settings: Settings, request: AdminRequest, machine: str | None = None) -> Receipt:
    """Carries the request out, once for each id. Its paths are on `machine`, by default the leader's.

    A malformed request raises `Rejected`. One that breaks a rule gets a stored receipt with the refusal.
    """
    if first := engine.stored_receipt(tx.db, request.id):
        return first
    _require_known_verb_and_fields(request)
    machine = hosts.leader_scope(tx.db) if machine is None else machine
    steps = (
        _project_steps(tx, settings, request, machine)
        if request.subject == "project"
        else _workspace_steps(tx, request, machine)
    )
    receipt = engine.execute(tx, *steps.commands, command_id=request.id, result=steps.reply)
    admin_effects.apply(tx, settings, receipt.events)
    return receipt


def execute_or_raise(tx: Tx, settings: Settings, request: AdminRequest) -> str:
    """Carries the request out and returns the reply. A broken rule raises `Rejected` too."""
    receipt = execute(tx, settings, request)
    if receipt.refusal:
        raise Rejected(str(receipt.refusal))
    return receipt.result


def _require_known_verb_and_fields(request: AdminRequest) -> None:
    verbs = VERBS.get(request.subject, {})
    if request.verb not in verbs:
        raise Rejected(f"A {request.subject} has no command {request.verb}. There are: {', '.join(verbs)}.")
    known = verbs[request.verb]
    if unknown := sorted(request.fields.keys() - known):
        raise Rejected(f"{request.verb} takes no {unknown[0]}. It takes: {', '.join(known) or 'nothing'}.")
    if request.verb == "update" and not request.fields:
        raise Rejected(f"Say what to update: {', '.join(known)}.")


def _project_steps(tx: Tx, settings: Settings, request: AdminRequest, machine: str) -> _Steps:
    title, root, agent, model = map(request.fields.get, ("title", "root", "agent", "model"))
    title, agent = title and titles.normalize(title), agent and agent.lower()
    if agent and agent not in settings.agent_names:
        raise Rejected(
            f"A project's default agent is one of {', '.join(settings.agent_names)}. "
            "The leader learns of a new [agents.NAME] when it is restarted."
        )
    if model and (len(model) > _MAX_MODEL_CHARS or not model.isprintable()):
        raise Rejected(
            f"A model's name is at most {_MAX_MODEL_CHARS} characters on one line. /model lists them."
        )
    if request.verb == "create":
        root, project_id = _real_directory(tx.db, machine, request.target), digest("project", request.id)
        steps: list[Command] = [commands.CreateProject(project_id, root, title or "", machine)]
        if agent or model:
            steps.append(commands.UpdateProject(project_id, agent=agent, model=model))
        return _Steps(steps, f"Created a project at {root}{hosts.on_machine(tx.db, machine)}.")
    project = lookup.find_project(tx.db, request.target, machine)
    if request.verb == "delete":
        command = commands.DeleteProject(project.id, force="force" in request.fields)
        return _Steps([command], f"Deleted the project {project.title}. Its files stay.")
    if root is not None and hosts.is_host(tx.db, project.machine):
        root = _real_directory(tx.db, project.machine, root)
    return _Steps(
        [commands.UpdateProject(project.id, title, root, agent, model)], f"Updated {project.title}."
    )


def _workspace_steps(tx: Tx, request: AdminRequest, machine: str) -> _Steps:
    fields = request.fields
    project = lookup.find_project(tx.db, fields["project"], machine) if "project" in fields else None
    if request.verb == "create":
        return _creation_steps(tx.db, request, project, machine)
    workspace = lookup.find_workspace(tx.db, request.target)
    follower, name = followers.get(tx.db, workspace.id), lookup.shown_name_of(tx.db, workspace.id)
    match request.verb:
        case "update":
            title = titles.normalize(fields["title"]) if "title" in fields else None
            update = commands.UpdateWorkspace(workspace.id, title, project.id if project else None)
            titled = f" Its title is now “{title}”." if title else ""
            return _Steps([update], f"Updated {name if title is None else workspace.name}.{titled}")
        case "settle":
            return _Steps([commands.Settle(workspace.id, online=follower.is_reachable)], f"Settled {name}.")
        case "snooze":
            try:
                until = parse_when(fields.get("until", "1h"), tx.now)
            except ConfigError as error:
                raise Rejected(str(error)) from None
            return _Steps(
                [commands.Snooze(workspace.id, until)], f"Snoozed {name} until {show_when(until, tx.now)}."
            )
        case "resume" if workspace.pause and workspace.pause.desk_visit and not workspace.deleted:
            return _Steps([], desk_visits.take_back(tx, workspace.id))
        case "resume" if workspace.pause and workspace.pause.budget_until:
            return _Steps([commands.Resume(workspace.id)], f"Resumed {name}, with no limit for today.")
        case "archive" if follower.lacks(capabilities.LIFECYCLE):
            raise Rejected(f"The follower of {name} cannot hold its prompts back, so it cannot be archived.")
        case verb:
            command, reply = _SIMPLE_VERBS[verb]
            if verb == "delete" and (count := schedules.count_in(tx.db, workspace.id)):
                reply += f" Removed its {plural(count, 'schedule')}."
            return _Steps([command(workspace.id)], reply.format(name))


def _creation_steps(db: Reader, request: AdminRequest, project: ProjectRecord | None, machine: str) -> _Steps:
    path = _real_directory(db, machine, request.target)
    try:
        name = workspace_name(path, request.fields.get("name"))
    except ValueError as rule:
        raise Rejected(f"{rule} Give it another.") from None
    if project is not None and project.machine != machine:
        where = hosts.name_of(db, project.machine)
        raise Rejected(f"{project.title} is on {where}. Run `topicbus follow` there.")
    root = project.root if project else root_for(records.load_without_turns(db), machine, path, None)
    new_id = assignments.id_of(machine, path, name)
    steps: list[Command] = [
        commands.CreateWorkspace(new_id, path, name, root, digest("project", request.id), machine)
    ]
    if (
        (known := records.workspace_or_none(db, new_id))
        and not known.deleted
        and not bindings.get(db, new_id)
    ):
        steps.insert(0, commands.DeleteWorkspace(new_id))  # Its slot was freed, so to the user it is gone.
    command = follow_command(path, name, program="" if machine == hosts.leader_scope(db) else "topicbus")
    reply = f"Created {name}. It keeps its prompts until `{command}` runs{hosts.on_machine(db, machine)}."
    return _Steps(steps, reply)


def _real_directory(db: Reader, machine: str, given: str) -> str:
    """Checks and resolves a directory. The leader only records the path, and opens nothing in it."""
    if machine != hosts.leader_scope(db):  # Only that host can look, and its command line has.
        if "\0" in given or not os.path.isabs(given):
            raise Rejected(f"Give the directory's whole path{hosts.on_machine(db, machine)}.")
        return os.path.normpath(given)
    path = "" if "\0" in given else os.path.expanduser(given)
    if not os.path.isabs(path) or not os.path.isdir(path):
        where = hosts.name_of(db, machine) or "the leader's machine"
        raise Rejected(f"{given} is not a directory on {where}. Give its whole path.")
    return os.path.realpath(path)
