"""Admin requests from the chat: typed as slash commands, or tapped on the dashboard and in menus."""

from topicbus_leader.chat import dashboard_view, open_menu, reply_input
from topicbus_leader.model import project_rules
from topicbus_leader.model.address import Origin, Place
from topicbus_leader.model.notes import Note, NoteKind
from topicbus_leader.model.state import ProjectRecord
from topicbus_leader.store import (
    bindings,
    bot_state,
    dialogs,
    followers,
    hosts,
    lookup,
    outbox,
    records,
    schedules,
    supervisors,
)
from topicbus_leader.store.outbox import Button
from topicbus_leader.telegram.updates import CallbackQuery
from topicbus_leader.turns import request_card
from topicbus_leader.views.activity import summarize
from topicbus_leader.workspaces import admin
from topicbus_protocol import capabilities
from topicbus_protocol.messages import AdminRequest
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import clip, plural
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.transaction import Reader, Tx

PROJECT_MENU_PREFIX = "project"
NEW_PROJECT = "new-project"

_AGENT = "agent"
_NEW_WORKSPACE = "new-workspace"
_TYPED_FIELDS = ("title", "root", "model")  # A project's fields whose value the user must type.
_MAX_PROJECT_BUTTONS = 20
_ASKING_TO_DELETE = "Asking to delete it."
_USAGE = {
    "workspace": "/workspace create PATH [name=…] [project=…]\n"
    "/workspace update NAME [title=…] [project=…]\n"
    "/workspace snooze NAME [2h]\n"
    "/workspace settle|unsettle|wake|pin|unpin|archive|unarchive|delete NAME",
    "project": "/project create PATH [title=…]\n"
    "/project update NAME [title=…] [root=…] [agent=…] [model=…]\n"
    "/project delete NAME [--force]",
}


def parse(request_id: str, subject: str, words: list[str]) -> AdminRequest:
    """Reads a verb, a target, and then fields as key=value."""
    if len(words) < 2:
        raise Rejected(_USAGE[subject])
    verb, target, *rest = words
    if verb.lower() == "snooze" and rest and "=" not in rest[0]:
        rest = [f"until={' '.join(rest)}"]
    pairs = [word.lstrip("-—–").partition("=") for word in rest]  # Phones turn two hyphens into a dash.
    if any(not equals and key != "force" for key, equals, _ in pairs):
        raise Rejected(f'Write each field as key=value, or key="two words".\n\n{_USAGE[subject]}')
    return AdminRequest(
        request_id, subject, verb.lower(), target, {key.lower(): value for key, _, value in pairs}
    )


def run_typed(tx: Tx, settings: Settings, origin: Origin, request: AdminRequest) -> None:
    """Carries out a typed request and replies. A deletion asks first, since a slip would cost a topic."""
    if request.verb != "delete" or not _ask_to_delete(tx, origin.place, request):
        receipt = admin.execute(tx, settings, request)
        outbox.reply(tx, origin, str(receipt.refusal or receipt.result))
        if receipt.refusal:
            tx.note(
                Note(NoteKind.UPDATE, "refused", None, str(receipt.refusal), request.id, place=origin.place)
            )


def run_verb(
    tx: Tx, settings: Settings, request_id: str, workspace_id: str, verb: str, until: str = ""
) -> str:
    """Carries out a tapped verb, and returns the toast."""
    fields = {"until": until} if until else {}
    return admin.execute_or_raise(
        tx, settings, AdminRequest(request_id, "workspace", verb, workspace_id, fields)
    )


def show_workspace_card(tx: Tx, place: Place, workspace_id: str) -> None:
    """Shows the request that the workspace waits on, or else its menu."""
    if not request_card.show(tx, place, _live_binding(tx.db, workspace_id)):
        show_workspace_menu(tx, place, workspace_id)


def show_workspace_menu(tx: Tx, place: Place, workspace_id: str) -> None:
    binding, follower = _live_binding(tx.db, workspace_id), followers.get(tx.db, workspace_id)
    impossible = ["archive"] if follower.lacks(capabilities.LIFECYCLE) else []
    if not bot_state.has_topics(tx.db):
        impossible.append("title")
    if supervisors.get(tx.db, records.workspace(tx.db, workspace_id).machine) is None:
        impossible.append("agent")
    summary = summarize(tx.db, binding, tx.now, online=follower.is_reachable)
    text, choices = dashboard_view.workspace_menu(summary, impossible)
    menu = dialogs.WorkspaceMenu(workspace_id, place)
    dialogs.ask_in_lane(tx, outbox.lane_of(place), menu, text, (*choices, dialogs.CANCEL_BUTTON))


def choose_in_workspace_menu(
    tx: Tx, settings: Settings, tap: CallbackQuery, menu: dialogs.WorkspaceMenu, choice: str, until: str
) -> str:
    """Handles a choice, which is a verb or a field to update. Returns the verdict."""
    request_id = tap.request_id
    if choice in admin.VERBS["workspace"]["update"]:
        dialog = dialogs.InputDialog(menu.place, "workspace", "update", choice, menu.workspace_id)
        return reply_input.ask(
            tx, tap, dialog, f"the new {choice} of {lookup.shown_name_of(tx.db, menu.workspace_id)}"
        )
    if choice == "agent":
        open_menu.request_workspace(tx, request_id, menu.place, menu.workspace_id, asks_for_agent=True)
        return "Asking which agent."
    if choice == "delete":
        _ask_to_delete(tx, menu.place, AdminRequest(request_id, "workspace", choice, menu.workspace_id))
        return _ASKING_TO_DELETE
    return run_verb(tx, settings, request_id, menu.workspace_id, choice, until)


def confirm_delete(tx: Tx, settings: Settings, request_id: str, dialog: dialogs.DeleteDialog) -> str:
    if dialog.subject == "project" and not set(_member_ids(tx.db, dialog.target)) <= set(dialog.members):
        return "Nothing was done: the project has gained a workspace since you asked."
    fields = {"force": ""} if dialog.members else {}
    return admin.execute_or_raise(
        tx, settings, AdminRequest(request_id, dialog.subject, "delete", dialog.target, fields)
    )


def list_projects(tx: Tx, origin: Origin) -> None:
    live = [project for project in records.projects(tx.db) if not project.deleted]
    text = "\n".join(_describe(tx.db, project) for project in live) or "There is no project yet."
    menus = (
        Button(f"{clip(project.title, 24)} …", f"{PROJECT_MENU_PREFIX}:{project.id}")
        for project in live[:_MAX_PROJECT_BUTTONS]
    )
    outbox.reply(tx, origin, f"{text}\n\n{_USAGE['project']}", (*menus, Button("New project…", NEW_PROJECT)))


def ask_for_project_root(tx: Tx, tap: CallbackQuery, place: Place) -> str:
    dialog = dialogs.InputDialog(place, "project", "create", reply_input.TARGET)
    return reply_input.ask(tx, tap, dialog, "the path of the new project's root")


def show_project_menu(tx: Tx, settings: Settings, place: Place, project_id: str) -> None:
    project = lookup.find_project(tx.db, project_id)
    text = f"{_describe(tx.db, project)}\n\nChoose its default agent, or what else to change."
    is_here = project.machine == hosts.leader_scope(tx.db)
    choices = (
        *(
            Button(agent, f"{_AGENT}:{agent}", beside=index % 3 > 0)
            for index, agent in enumerate(settings.agent_names)
        ),
        *(Button(f"{field.capitalize()}…", field, beside=field != "title") for field in _TYPED_FIELDS),
        # On another machine, only its own `topicbus follow` can add one.
        *([Button("New workspace…", _NEW_WORKSPACE)] if is_here else []),
        Button("Delete…", dialogs.DELETE, beside=is_here),
        dialogs.CANCEL_BUTTON,
    )
    dialogs.ask_in_lane(tx, outbox.lane_of(place), dialogs.ProjectMenu(project_id, place), text, choices)


def choose_in_project_menu(
    tx: Tx, settings: Settings, tap: CallbackQuery, menu: dialogs.ProjectMenu, choice: str, agent: str
) -> str:
    """Handles a choice, and returns the verdict. An older menu has an agent's name as the choice itself."""
    project = lookup.find_project(tx.db, menu.project_id)
    if choice == _NEW_WORKSPACE:
        dialog = dialogs.InputDialog(
            menu.place, "workspace", "create", reply_input.TARGET, fields={"project": project.id}
        )
        return reply_input.ask(tx, tap, dialog, f"the path of a directory for {project.title}")
    if choice in _TYPED_FIELDS:
        dialog = dialogs.InputDialog(menu.place, "project", "update", choice, project.id)
        return reply_input.ask(tx, tap, dialog, f"the new {choice} of {project.title}")
    if choice == dialogs.DELETE:
        request = AdminRequest(tap.request_id, "project", "delete", project.id, {"force": ""})
        if _ask_to_delete(tx, menu.place, request):
            return _ASKING_TO_DELETE
    else:
        request = AdminRequest(tap.request_id, "project", "update", project.id, {"agent": agent or choice})
    return admin.execute_or_raise(tx, settings, request)


def _live_binding(db: Reader, workspace_id: str) -> bindings.Binding:
    if lookup.find_workspace(db, workspace_id).deleted:
        raise Rejected("That workspace has been deleted.")
    return bindings.require(db, workspace_id)


def _describe(db: Reader, project: ProjectRecord) -> str:
    count = plural(len(_member_ids(db, project.id)), "workspace")
    return " · ".join(filter(None, [project.title, project.root, count, project.agent, project.model]))


def _ask_to_delete(tx: Tx, place: Place, request: AdminRequest) -> bool:
    """Asks the user to confirm a deletion. Returns False, and asks nothing, if no topic is at stake."""
    if request.subject == "workspace":
        workspace = lookup.find_workspace(tx.db, request.target)
        dialog, at_stake = (
            dialogs.DeleteDialog("workspace", workspace.id),
            f"{lookup.shown_name_of(tx.db, workspace.id)}, with its topic",
        )
    else:
        project = lookup.find_project(tx.db, request.target)
        members = _member_ids(tx.db, project.id)
        if not members or "force" not in request.fields:
            return False
        names = clip(", ".join(lookup.shown_name_of(tx.db, member) for member in members), 1000)
        dialog = dialogs.DeleteDialog("project", project.id, members)
        at_stake = f"the project {project.title}, with {names} and their topics"
    count = sum(schedules.count_in(tx.db, each) for each in dialog.members or (dialog.target,))
    scheduled = f" That removes {plural(count, 'schedule')}." if count else ""
    text = f"Delete {at_stake}? A running turn is cut short.{scheduled} Files and transcripts stay."
    choices = (Button("Delete", dialogs.DELETE, "danger"), dialogs.CANCEL_BUTTON)
    dialogs.ask_in_lane(tx, outbox.lane_of(place), dialog, text, choices)
    return True


def _member_ids(db: Reader, project_id: str) -> tuple[str, ...]:
    return tuple(member.id for member in project_rules.members(records.load_without_turns(db), project_id))
