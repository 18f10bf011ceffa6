"""Orders from the chat: typed as commands, or tapped on the dashboard and on a workspace's card."""

from topicbus_leader.chat import dashboard_view, reply_input
from topicbus_leader.model import project_rules
from topicbus_leader.model.address import Origin, Place
from topicbus_leader.model.state import ProjectRecord
from topicbus_leader.store import bindings, dialogs, followers, outbox, records
from topicbus_leader.store.lookup import find_project, find_workspace
from topicbus_leader.store.outbox import Button
from topicbus_leader.views.activity import standing
from topicbus_leader.workspaces import admin
from topicbus_protocol.messages import AdminRequest
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import clip, plural
from topicbus_shared.config.settings import AGENTS, Settings
from topicbus_shared.db.transaction import Reader, Tx

PROJECT = "project"
NEW_PROJECT = "new-project"
_NEW_WORKSPACE = "new-workspace"
_TYPED = ("title", "root", "model")  # A project's fields that no button can hold.
_MAX_PROJECTS = 20
USAGE = {
    "workspace": "/workspace create PATH [name=…] [project=…]\n"
    "/workspace update NAME [title=…] [project=…]\n"
    "/workspace snooze NAME [2h]\n"
    "/workspace settle|unsettle|wake|pin|unpin|archive|unarchive|delete NAME",
    "project": "/project create PATH [title=…]\n"
    "/project update NAME [title=…] [root=…] [agent=…] [model=…]\n"
    "/project delete NAME [--force]",
}


def parse(order_id: str, subject: str, words: list[str]) -> AdminRequest:
    """VERB TARGET, then fields as key=value."""
    if len(words) < 2:
        raise Rejected(USAGE[subject])
    verb, target, *rest = words
    if verb.lower() == "snooze" and rest and "=" not in rest[0]:
        rest = [f"until={' '.join(rest)}"]
    # Phones turn two hyphens into a dash.
    pairs = [word.lstrip("-—–").partition("=") for word in rest]
    if any(not equals and key != "force" for key, equals, _ in pairs):
        raise Rejected(f'Write each field as key=value, or key="two words".\n\n{USAGE[subject]}')
    return AdminRequest(
        order_id, subject, verb.lower(), target, {key.lower(): value for key, _, value in pairs}
    )


def give(tx: Tx, settings: Settings, origin: Origin, order: AdminRequest) -> None:
    """A deletion asks first, since a slip on a phone would cost a topic."""
    if order.verb != "delete" or not _ask_to_delete(tx, origin.place, order):
        outbox.reply(tx, origin, admin.told(admin.carry_out(tx, settings, order)))


def show_card(tx: Tx, place: Place, workspace_id: str) -> None:
    if find_workspace(tx.db, workspace_id).deleted:
        raise Rejected("That workspace has been deleted.")
    online = followers.get(tx.db, workspace_id).online
    text, buttons = dashboard_view.card(
        standing(tx.db, bindings.require(tx.db, workspace_id), tx.now, online=online)
    )
    question = dialogs.WorkspaceMenu(workspace_id, place)
    dialogs.ask_in_lane(tx, outbox.lane_of(place), question, text, (*buttons, dialogs.CANCEL_BUTTON))


def press(tx: Tx, settings: Settings, order_id: str, workspace_id: str, verb: str, until: str = "") -> str:
    """Raises `Rejected` on a refusal, so that the buttons stay."""
    fields = {"until": until} if until else {}
    return admin.result_of(tx, settings, AdminRequest(order_id, "workspace", verb, workspace_id, fields))


def press_on_card(
    tx: Tx, settings: Settings, order_id: str, card: dialogs.WorkspaceMenu, verb: str, until: str = ""
) -> str:
    if verb in admin.VERBS["workspace"]["update"]:
        wanted = f"the new {verb} of {bindings.label(tx.db, card.workspace_id)}"
        blank = dialogs.InputDialog(card.place, "workspace", "update", verb, card.workspace_id)
        return reply_input.ask(tx, blank, wanted)
    if verb != "delete":
        return press(tx, settings, order_id, card.workspace_id, verb, until)
    _ask_to_delete(tx, card.place, AdminRequest(order_id, "workspace", verb, card.workspace_id))
    return "Asking to delete it."


def delete(tx: Tx, settings: Settings, order_id: str, asked: dialogs.DeleteDialog) -> str:
    if asked.subject == "project" and not set(_members(tx.db, asked.target)) <= set(asked.members):
        return "Nothing was done: the project has gained a workspace since you asked."
    fields = {"force": ""} if asked.members else {}
    return admin.result_of(
        tx, settings, AdminRequest(order_id, asked.subject, "delete", asked.target, fields)
    )


def list_projects(tx: Tx, origin: Origin) -> None:
    live = [each for each in records.projects(tx.db) if not each.deleted]
    text = "\n".join(_describe(tx.db, each) for each in live) or "There is no project yet."
    cards = (Button(f"{clip(each.title, 24)} …", f"{PROJECT}:{each.id}") for each in live[:_MAX_PROJECTS])
    buttons = (*cards, Button("New project…", NEW_PROJECT))
    outbox.tell(tx, origin.place, f"{text}\n\n{USAGE['project']}", reply_to=origin, buttons=buttons)


def ask_for_project(tx: Tx, place: Place) -> str:
    blank = dialogs.InputDialog(place, "project", "create", reply_input.TARGET)
    return reply_input.ask(tx, blank, "the path of the new project's root")


def show_project(tx: Tx, place: Place, project_id: str) -> None:
    about = _describe(tx.db, find_project(tx.db, project_id))
    text = f"{about}\n\nChoose its default agent, or what else to change."
    agents = (Button(agent, agent, beside=index % 3 > 0) for index, agent in enumerate(AGENTS))
    choices = (
        *agents,
        *(Button(f"{each.capitalize()}…", each, beside=each != "title") for each in _TYPED),
        Button("New workspace…", _NEW_WORKSPACE),
        Button("Delete…", dialogs.DELETE, beside=True),
        dialogs.CANCEL_BUTTON,
    )
    dialogs.ask_in_lane(tx, outbox.lane_of(place), dialogs.ProjectMenu(project_id, place), text, choices)


def press_on_project(
    tx: Tx, settings: Settings, order_id: str, card: dialogs.ProjectMenu, choice: str
) -> str:
    project = find_project(tx.db, card.project_id)
    if choice == _NEW_WORKSPACE:
        fields = {"project": project.id}
        blank = dialogs.InputDialog(card.place, "workspace", "create", reply_input.TARGET, fields=fields)
        return reply_input.ask(tx, blank, f"the path of a directory for {project.title}")
    if choice in _TYPED:
        blank = dialogs.InputDialog(card.place, "project", "update", choice, project.id)
        return reply_input.ask(tx, blank, f"the new {choice} of {project.title}")
    if choice == dialogs.DELETE:
        order = AdminRequest(order_id, "project", "delete", project.id, {"force": ""})
        if _ask_to_delete(tx, card.place, order):
            return "Asking to delete it."
    else:
        order = AdminRequest(order_id, "project", "update", project.id, {"agent": choice})
    return admin.result_of(tx, settings, order)


def _describe(db: Reader, project: ProjectRecord) -> str:
    count = plural(len(_members(db, project.id)), "workspace")
    return " · ".join(filter(None, [project.title, project.root, count, project.agent, project.model]))


def _ask_to_delete(tx: Tx, place: Place, order: AdminRequest) -> bool:
    """Returns False if no topic is at stake."""
    if order.subject == "workspace":
        space = find_workspace(tx.db, order.target)
        question, what = dialogs.DeleteDialog("workspace", space.id), f"{space.name}, with its topic"
    else:
        project = find_project(tx.db, order.target)
        members = _members(tx.db, project.id)
        if not members or "force" not in order.fields:
            return False
        names = clip(", ".join(bindings.label(tx.db, each) for each in members), 1000)
        question = dialogs.DeleteDialog("project", project.id, members)
        what = f"the project {project.title}, with {names} and their topics"
    text = f"Delete {what}? A running turn is cut short. Files and transcripts stay."
    choices = (Button("Delete", dialogs.DELETE, "danger"), dialogs.CANCEL_BUTTON)
    dialogs.ask_in_lane(tx, outbox.lane_of(place), question, text, choices)
    return True


def _members(db: Reader, project_id: str) -> tuple[str, ...]:
    return tuple(each.id for each in project_rules.members(records.everything(db), project_id))
