"""What each tap does. A button's data is a prefix and its arguments, joined by colons.

Buttons stay in the chat for ever, so the data of a released button must keep its meaning.
"""

from typing import NamedTuple, assert_never

from topicbus_leader.chat import (
    admin_menus,
    dashboard_view,
    history_view,
    open_menu,
    queue_view,
    schedule_command,
    target,
)
from topicbus_leader.model.address import Place
from topicbus_leader.model.context import LeaderContext
from topicbus_leader.model.notes import Note, NoteKind
from topicbus_leader.render.notice import plain_notice
from topicbus_leader.store import bindings, dialogs, orphan_topics, unrouted
from topicbus_leader.store.dialogs import CANCEL, CONFIRM, DELETE, KEEP
from topicbus_leader.telegram.updates import CallbackQuery
from topicbus_leader.topics import cleanup, evidence, fence_ledger
from topicbus_leader.turns import (
    agent_options,
    approvals,
    budget,
    cards,
    change_buttons,
    desk_visits,
    git_actions,
    pauses,
    queue_control,
    queue_list,
    request_card,
    retry,
)
from topicbus_leader.turns.races import race_card, race_start, race_steps
from topicbus_leader.turns.schedules import schedule_cards
from topicbus_leader.workspaces import disconnect, opening, race_ending
from topicbus_shared.base.errors import Rejected
from topicbus_shared.db.transaction import Tx

_MENU_SHOWN = "Its buttons are below."


class TapResult(NamedTuple):
    toast: str
    is_refused: bool


def press(tx: Tx, context: LeaderContext, tap: CallbackQuery) -> TapResult:
    """Acts on a tap. A refused tap changes nothing, so its buttons stay."""
    data, _, list_key = tap.data.partition(queue_list.KEY_SEPARATOR)
    try:
        with tx.attempt():
            if (toast := _press(tx, context, tap, data)) is None:
                raise Rejected("This button no longer does anything.")
            was_asked = True
            tx.note(Note(NoteKind.UPDATE, "handled", "a tap"))
    except Rejected as refusal:
        toast, was_asked = str(refusal), False
        # What follows a colon can be the user's own words, as in the verdict of an answered question.
        tx.note(Note(NoteKind.UPDATE, "refused", "a tap", toast.partition(": ")[0]))
    if list_key:
        queue_list.follow(tx, list_key, data.partition(":")[2], was_asked=was_asked)
    return TapResult(plain_notice(toast), is_refused=not was_asked)


def _press(tx: Tx, context: LeaderContext, tap: CallbackQuery, data: str) -> str | None:
    match data.split(":"):
        case [approvals.BUTTON_PREFIX, approval_id, index] if index.isdecimal():
            return approvals.answer(tx, approval_id, int(index))
        case [approvals.BUTTON_PREFIX, approval_id, index, token] if index.isdecimal():
            place = tap.message.place if tap.message else None
            return request_card.answer(tx, approval_id, int(index), token, place)
        case [request_card.WRITE_PREFIX, approval_id] if tap.message:
            return request_card.ask_for_words(tx, tap.message.place, approval_id, tap.reply_request)
        case [retry.RETRY | retry.CONTINUE as action, turn_id]:
            verdict = retry.press(tx, action, turn_id)
            pauses.resume_for_retry(tx, turn_id)
            return verdict
        case [pauses.RESUME | pauses.STAY_PAUSED as action, turn_id]:
            return pauses.press(tx, action, turn_id)
        case [pauses.OVER_BUDGET, until, workspace_id]:
            return budget.press(tx, context.settings, until, workspace_id)
        case [change_buttons.BUTTON_PREFIX, what, workspace_id, checkpoint]:
            return change_buttons.press(tx, what, workspace_id, checkpoint)
        case [desk_visits.TAKE_BACK, visit_id]:
            return desk_visits.press(tx, visit_id)
        case [race_card.BUTTON_PREFIX, race_id, action, label]:
            return race_steps.press(tx, race_id, action, label)
        case [schedule_cards.BUTTON_PREFIX, *arguments]:
            return schedule_command.press(
                tx, tap.request_id, tap.message.place if tap.message else None, arguments
            )
        case [queue_list.SEND_NOW, turn_id]:
            queue_control.send_now(tx, turn_id)
            return "Asked."
        case [action, turn_id] if action in queue_view.BUTTON_CHANGES:
            return queue_view.press(tx, action, turn_id)
        case [dashboard_view.ADMIN_PREFIX, verb, workspace_id] if verb != "delete":  # That needs its dialog.
            return admin_menus.run_verb(tx, context.settings, tap.request_id, workspace_id, verb)
        case [history_view.BUTTON_PREFIX, key, action, argument]:
            return history_view.press(tx, key, action, argument)
        case [dashboard_view.HELD] if tap.message:
            is_offered = target.offer_unrouted(tx, tap.message.place)
            return "Choose their workspace below." if is_offered else "Nothing is held any more."
        case [opening.OPEN] if tap.message:
            open_menu.request_search(tx, tap.request_id, tap.message.place)
            return "Looking for your repositories."
        case [opening.OPEN, workspace_id] if tap.message:
            open_menu.request_workspace(
                tx, tap.request_id, tap.message.place, workspace_id, asks_for_agent=False
            )
            return "Asking its machine."
        case [dashboard_view.WORKSPACE_CARD_PREFIX, workspace_id] if tap.message:
            admin_menus.show_workspace_card(tx, tap.message.place, workspace_id)
            return _MENU_SHOWN
        case [request_card.MENU_PREFIX, workspace_id] if tap.message:
            admin_menus.show_workspace_menu(tx, tap.message.place, workspace_id)
            return _MENU_SHOWN
        case [admin_menus.PROJECT_MENU_PREFIX, project_id] if tap.message:
            admin_menus.show_project_menu(tx, context.settings, tap.message.place, project_id)
            return _MENU_SHOWN
        case [admin_menus.NEW_PROJECT] if tap.message:
            return admin_menus.ask_for_project_root(tx, tap, tap.message.place)
        case [dialogs.BUTTON_PREFIX, key, choice, *arguments] if stored := dialogs.get(tx.db, key):
            if stored.verdict is not None:
                raise Rejected(f"Already answered: {stored.verdict}")
            if isinstance(stored.dialog, dialogs.RepositoryDialog) and choice != CANCEL:  # It has pages.
                return open_menu.press(tx, tap.request_id, key, stored.dialog, choice, "".join(arguments))
            if isinstance(stored.dialog, dialogs.CardDialog):  # Some of its buttons leave it open.
                return cards.press(tx, key, stored.dialog, choice)
            verdict = _answer_dialog(tx, context, tap, stored.dialog, choice, "".join(arguments))
            if verdict is not None:
                dialogs.close(tx, stored.dialog, verdict)
            return verdict
        case _:
            return None  # Another program's button, or one of a dialog that has been pruned.


def _answer_dialog(
    tx: Tx, context: LeaderContext, tap: CallbackQuery, dialog: dialogs.Dialog, choice: str, argument: str
) -> str | None:
    """Carries out a choice, and returns the verdict. Returns None if the dialog has no such choice."""
    settings = context.settings
    match dialog:
        case dialogs.RouteDialog(place):
            return _route_unrouted(tx, place, choice, argument)
        case _ if choice == CANCEL:
            return "Cancelled."
        case dialogs.OldTopicDialog(place):
            return (
                _delete_old_topic(tx, place)
                if choice == DELETE
                else "The old topic stays."
                if choice == KEEP
                else None
            )
        case dialogs.OptionDialog():
            return agent_options.choose(tx, dialog, int(choice)) if choice.isdecimal() else None
        case dialogs.AgentDialog():
            return (
                opening.choose_agent(tx, tap.request_id, dialog, int(choice)) if choice.isdecimal() else None
            )
        case dialogs.WorkspaceMenu():
            return admin_menus.choose_in_workspace_menu(tx, settings, tap, dialog, choice, argument)
        case dialogs.ProjectMenu():
            return admin_menus.choose_in_project_menu(tx, settings, tap, dialog, choice, argument)
        case dialogs.DeleteDialog():
            return (
                admin_menus.confirm_delete(tx, settings, tap.request_id, dialog) if choice == DELETE else None
            )
        case dialogs.GitDialog():
            return git_actions.confirm(tx, dialog) if choice == CONFIRM else None
        case dialogs.RaceRetryDialog():
            return race_start.try_again(tx, settings.max_slots, dialog) if choice == CONFIRM else None
        case dialogs.RaceEndDialog():
            return race_ending.confirm(tx, settings, dialog, choice)
        case dialogs.ClearDialog():
            return queue_view.confirm_clear(tx, dialog) if choice == CONFIRM else None
        case dialogs.CleanupDialog(review_id, place) if choice == DELETE:
            cleanup.confirm(tx, context.home, review_id, report_to=place)
            return "🗑 Confirmed."
        case dialogs.DisconnectDialog() if choice in (KEEP, DELETE):
            return _disconnect(tx, dialog, delete=choice == DELETE)
        case (
            dialogs.CardDialog()
            | dialogs.CleanupDialog()
            | dialogs.DisconnectDialog()
            | dialogs.InputDialog()
            | dialogs.RepositoryDialog()
            | dialogs.RequestCard()
        ):
            return None
        case _:
            assert_never(dialog)


def _route_unrouted(tx: Tx, place: Place, choice: str, workspace_id: str) -> str | None:
    if choice == CANCEL:
        unrouted.pop_all(tx, place)
        return "Cancelled: nothing was sent."
    if choice not in (target.SEND_THERE, target.REBIND_HERE):
        return None
    if bindings.get(tx.db, workspace_id) is None:
        raise Rejected("That workspace has been retired. Choose another.")
    return target.send_unrouted(tx, place, workspace_id, rebind_here=choice == target.REBIND_HERE)


def _delete_old_topic(tx: Tx, place: Place) -> str:
    if not (found := evidence.for_orphan(tx.db, place)).all_clear:
        raise Rejected(f"The old topic is in use: {found.reasons}.")
    if orphan := orphan_topics.get(tx.db, place):
        fence_ledger.fence_orphan(tx, orphan)
    return "🗑 Deleting the old topic."


def _disconnect(tx: Tx, dialog: dialogs.DisconnectDialog, *, delete: bool) -> str:
    binding = bindings.get(tx.db, dialog.workspace_id)
    if binding is None or binding.revision != dialog.revision:
        return "Nothing was done: its follower or its topic has changed since you asked."
    disconnect.disconnect(tx, dialog.workspace_id, delete=delete)
    return "🔌 Disconnecting, then deleting." if delete else "🔌 Disconnecting. The topic stays."
