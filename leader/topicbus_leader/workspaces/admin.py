"""Orders about projects and workspaces. Chat, buttons and the command line all come through here."""

import os
from collections.abc import Callable

from topicbus_leader.model import commands, titles
from topicbus_leader.model.commands import Command
from topicbus_leader.model.project_rules import root_for
from topicbus_leader.model.state import ProjectRecord
from topicbus_leader.store import bindings, engine, followers, records
from topicbus_leader.store.engine import Receipt
from topicbus_leader.store.lookup import find_project, find_workspace
from topicbus_leader.workspaces import admin_effects
from topicbus_protocol import capabilities
from topicbus_protocol.messages import AdminRequest
from topicbus_shared.base.errors import ConfigError, Rejected
from topicbus_shared.base.ids import digest, workspace_id
from topicbus_shared.base.naming import follow_command, workspace_name
from topicbus_shared.base.times import parse_when, show_when
from topicbus_shared.config.settings import AGENTS, Settings
from topicbus_shared.db.transaction import Reader, Tx

_MAX_MODEL = 200
_Steps = tuple[list[Command], str]  # What to execute, and what to say once it is done.
_PLAIN: dict[str, tuple[Callable[[str], Command], str]] = {
    "archive": (commands.Archive, "Archived {}. Its prompts are kept, and none starts."),
    "unarchive": (commands.Unarchive, "Unarchived {}."),
    "unsettle": (commands.Unsettle, "Unsettled {}."),
    "wake": (commands.Wake, "Woke {}."),
    "pin": (commands.Pin, "Pinned {}."),
    "unpin": (commands.Unpin, "Unpinned {}."),
    "delete": (commands.DeleteWorkspace, "Deleted {}. Its topic goes next; its transcript stays."),
}
# The fields that each takes.
VERBS: dict[str, dict[str, tuple[str, ...]]] = {
    "workspace": {"create": ("name", "project"), "update": ("title", "project"), "snooze": ("until",)}
    | dict.fromkeys(("settle", *_PLAIN), ()),
    "project": {
        "create": ("title", "agent", "model"),
        "update": ("title", "root", "agent", "model"),
        "delete": ("force",),
    },
}


def carry_out(tx: Tx, settings: Settings, order: AdminRequest) -> Receipt:
    """Raises `Rejected` for an order that makes no sense. One that breaks a rule gets a receipt."""
    if first := engine.receipt(tx.db, order.id):
        return first
    verbs = VERBS.get(order.subject, {})
    if order.verb not in verbs:
        raise Rejected(f"A {order.subject} has no command {order.verb}. There are: {', '.join(verbs)}.")
    for field in order.fields.keys() - verbs[order.verb]:
        raise Rejected(
            f"{order.verb} takes no {field}. It takes: {', '.join(verbs[order.verb]) or 'nothing'}."
        )
    if order.verb == "update" and not order.fields:
        raise Rejected(f"Say what to update: {', '.join(verbs['update'])}.")
    steps, result = (_for_project if order.subject == "project" else _for_workspace)(tx, order)
    receipt = engine.execute(tx, *steps, command_id=order.id, result=result)
    admin_effects.follow(tx, settings, receipt.events)
    return receipt


def result_of(tx: Tx, settings: Settings, order: AdminRequest) -> str:
    """Carries it out, and raises `Rejected` for a broken rule too."""
    receipt = carry_out(tx, settings, order)
    if receipt.refusal:
        raise Rejected(str(receipt.refusal))
    return receipt.result


def told(receipt: Receipt) -> str:
    return str(receipt.refusal or receipt.result)


def _for_project(tx: Tx, order: AdminRequest) -> _Steps:
    title, root, agent, model = map(order.fields.get, ("title", "root", "agent", "model"))
    title, agent = title and titles.tidy(title), agent and agent.lower()
    if agent and agent not in AGENTS:
        raise Rejected(f"A project's default agent is one of {', '.join(AGENTS)}.")
    if model and (len(model) > _MAX_MODEL or not model.isprintable()):
        raise Rejected(f"A model's name is at most {_MAX_MODEL} characters on one line. /model lists them.")
    if order.verb == "create":
        root, project_id = _directory(order.target), digest("project", order.id)
        steps: list[Command] = [commands.CreateProject(project_id, root, title or "")]
        if agent or model:
            steps.append(commands.UpdateProject(project_id, agent=agent, model=model))
        return steps, f"Created a project at {root}."
    project = find_project(tx.db, order.target)
    if order.verb == "delete":
        command = commands.DeleteProject(project.id, force="force" in order.fields)
        return [command], f"Deleted the project {project.title}. Its files stay."
    if root is not None and not project.machine:
        root = _directory(root)
    return [commands.UpdateProject(project.id, title, root, agent, model)], f"Updated {project.title}."


def _for_workspace(tx: Tx, order: AdminRequest) -> _Steps:
    fields = order.fields
    project = find_project(tx.db, fields["project"]) if "project" in fields else None
    if order.verb == "create":
        return _create_workspace(tx.db, order, project)
    space = find_workspace(tx.db, order.target)
    link = followers.get(tx.db, space.id)
    match order.verb:
        case "update":
            title = titles.tidy(fields["title"]) if "title" in fields else None
            update = commands.UpdateWorkspace(space.id, title, project.id if project else None)
            return [update], f"Updated {space.name}."
        case "settle":
            return [commands.SettleWorkspace(space.id, attended=link.online)], f"Settled {space.name}."
        case "snooze":
            try:
                until = parse_when(fields.get("until", "1h"), tx.now)
            except ConfigError as error:
                raise Rejected(str(error)) from None
            snooze = commands.Snooze(space.id, until)
            return [snooze], f"Snoozed {space.name} until {show_when(until, tx.now)}."
        case "archive" if link.follower and not link.can(capabilities.LIFECYCLE):
            raise Rejected(
                f"The follower of {space.name} cannot hold its prompts back, so it cannot be archived."
            )
    command, result = _PLAIN[order.verb]
    return [command(space.id)], result.format(space.name)


def _create_workspace(db: Reader, order: AdminRequest, project: ProjectRecord | None) -> _Steps:
    path = _directory(order.target)
    try:
        name = workspace_name(path, order.fields.get("name"))
    except ValueError as rule:
        raise Rejected(f"{rule} Give it another.") from None
    if project is not None and project.machine:
        raise Rejected(f"{project.title} is on {project.machine}. Run `topicbus follow` there.")
    root = project.root if project else root_for(records.everything(db), "", path, None)
    new_id = workspace_id(path, name)
    steps: list[Command] = [commands.CreateWorkspace(new_id, path, name, root, digest("project", order.id))]
    if (known := records.find_workspace(db, new_id)) and not known.deleted and not bindings.get(db, new_id):
        steps.insert(0, commands.DeleteWorkspace(new_id))  # Its slot was freed, so to the user it is gone.
    return steps, f"Created {name}. It keeps its prompts until `{follow_command(path, name)}` runs in {path}."


def _directory(said: str) -> str:
    """It is only recorded: the leader opens nothing in it."""
    path = "" if "\0" in said else os.path.expanduser(said)
    if not os.path.isabs(path) or not os.path.isdir(path):
        raise Rejected(f"{said} is not a directory on the leader's machine. Give its whole path.")
    return os.path.realpath(path)
