"""What each tap does."""

from topicbus_leader.chat import admin_menus, dashboard_view, target
from topicbus_leader.model.context import LeaderContext
from topicbus_leader.store import bindings, dialogs, orphan_topics, unrouted
from topicbus_leader.store.dialogs import (
    CANCEL,
    DELETE,
    KEEP,
    CleanupDialog,
    Dialog,
    DisconnectDialog,
    OldTopicDialog,
    RouteDialog,
)
from topicbus_leader.telegram.updates import CallbackQuery
from topicbus_leader.topics import cleanup, evidence, fence_ledger
from topicbus_leader.turns import agent_options, approvals, git_actions, queue_control, retry
from topicbus_leader.workspaces import disconnect
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.db.transaction import Tx


def press(tx: Tx, site: LeaderContext, tap: CallbackQuery) -> str:
    """Returns what to tell the user."""
    told, tap_id = None, digest("tap", tap.id)
    try:
        with tx.attempt():
            match tap.data.split(":"):
                case [approvals.BUTTON, key, index] if index.isdecimal():
                    told = approvals.answer(tx, key, int(index))
                case [retry.RETRY | retry.CONTINUE as action, turn_id]:
                    told = retry.run_again(tx, action, turn_id)
                case [action, turn_id] if action in queue_control.WISHES:
                    told = queue_control.press(tx, action, turn_id)
                case [dashboard_view.ORDER, verb, workspace_id] if verb != "delete":
                    told = admin_menus.press(tx, site.settings, tap_id, workspace_id, verb)
                case [dashboard_view.CARD, workspace_id] if tap.message:
                    admin_menus.show_card(tx, tap.message.place, workspace_id)
                    told = "Its buttons are below."
                case [admin_menus.PROJECT, project_id] if tap.message:
                    admin_menus.show_project(tx, tap.message.place, project_id)
                    told = "Its buttons are below."
                case [admin_menus.NEW_PROJECT] if tap.message:
                    told = admin_menus.ask_for_project(tx, tap.message.place)
                case [dialogs.BUTTON, key, *choice] if asked := dialogs.get(tx.db, key):
                    question, verdict = asked
                    if verdict is not None:
                        return f"Already answered: {verdict}"
                    if told := _answer(tx, site, tap_id, question, choice):
                        dialogs.close(tx, question, told)
    except Rejected as refusal:
        return str(refusal)
    return told or "This button no longer does anything."


def _answer(tx: Tx, site: LeaderContext, tap_id: str, question: Dialog, choice: list[str]) -> str | None:
    match question, choice:
        case RouteDialog(place), [target.SEND | target.HOME as verb, workspace_id]:
            if bindings.get(tx.db, workspace_id) is None:
                raise Rejected("That workspace has been retired. Choose another.")
            return target.release(tx, place, workspace_id, make_home=verb == target.HOME)
        case RouteDialog(place), [dialogs.CANCEL]:
            unrouted.take(tx, place)
            return "Cancelled: nothing was sent."
        case OldTopicDialog(place), [dialogs.DELETE]:
            if why := evidence.for_stray(tx.db, place).why:
                raise Rejected(f"The old topic is in use: {why}.")
            if stray := orphan_topics.get(tx.db, place):
                fence_ledger.fence_stray(tx, stray)
            return "🗑 Deleting the old topic."
        case OldTopicDialog(), [dialogs.KEEP]:
            return "The old topic stays."
        case dialogs.OptionDialog(), [index] if index.isdecimal():
            return agent_options.pick(tx, question, int(index))
        case dialogs.WorkspaceMenu(), [verb, *until] if verb != CANCEL:
            return admin_menus.press_on_card(tx, site.settings, tap_id, question, verb, "".join(until))
        case dialogs.ProjectMenu(), [verb] if verb != CANCEL:
            return admin_menus.press_on_project(tx, site.settings, tap_id, question, verb)
        case dialogs.DeleteDialog(), [dialogs.DELETE]:
            return admin_menus.delete(tx, site.settings, tap_id, question)
        case dialogs.GitDialog(), [dialogs.CONFIRM]:
            return git_actions.confirm(tx, question)
        case CleanupDialog(review_id, place), [dialogs.DELETE]:
            cleanup.confirm(tx, site.home, review_id, report_to=place)
            return "🗑 Confirmed."
        case DisconnectDialog(workspace_id, revision), [dialogs.KEEP | dialogs.DELETE as verb]:
            binding = bindings.get(tx.db, workspace_id)
            if binding is None or binding.revision != revision:
                return "Nothing was done: its follower or its topic has changed since you asked."
            disconnect.disconnect(tx, workspace_id, delete=verb == DELETE)
            return (
                "🔌 Disconnecting. The topic stays." if verb == KEEP else "🔌 Disconnecting, then deleting."
            )
    return "Cancelled." if choice == [CANCEL] else None
