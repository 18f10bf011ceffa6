"""What each tap does."""

from topicbus_leader.chat import (
    addressing,
    approvals,
    board,
    errands,
    held,
    interruptions,
    managing,
    questions,
    steering,
    tuning,
)
from topicbus_leader.chat.questions import (
    CANCEL,
    DELETE,
    KEEP,
    Cleanup,
    Disconnect,
    OldTopic,
    Question,
    WhereTo,
)
from topicbus_leader.site import Site
from topicbus_leader.telegram.updates import CallbackQuery
from topicbus_leader.workspaces import bindings, cleanup, evidence, leaving, ledger, strays
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.db.transaction import Tx


def press(tx: Tx, site: Site, tap: CallbackQuery) -> str:
    """Returns what to tell the user."""
    told, tap_id = None, digest("tap", tap.id)
    try:
        with tx.attempt():
            match tap.data.split(":"):
                case [approvals.BUTTON, key, index] if index.isdecimal():
                    told = approvals.answer(tx, key, int(index))
                case [interruptions.RETRY | interruptions.CONTINUE as action, turn_id]:
                    told = interruptions.run_again(tx, action, turn_id)
                case [action, turn_id] if action in steering.WISHES:
                    told = steering.press(tx, action, turn_id)
                case [board.ORDER, verb, workspace_id] if verb != "delete":
                    told = managing.press(tx, site.settings, tap_id, workspace_id, verb)
                case [board.CARD, workspace_id] if tap.message:
                    managing.show_card(tx, tap.message.place, workspace_id)
                    told = "Its buttons are below."
                case [managing.PROJECT, project_id] if tap.message:
                    managing.show_project(tx, tap.message.place, project_id)
                    told = "Its buttons are below."
                case [managing.NEW_PROJECT] if tap.message:
                    told = managing.ask_for_project(tx, tap.message.place)
                case [questions.BUTTON, key, *choice] if asked := questions.get(tx.db, key):
                    question, verdict = asked
                    if verdict is not None:
                        return f"Already answered: {verdict}"
                    if told := _answer(tx, site, tap_id, question, choice):
                        questions.close(tx, question, told)
    except Rejected as refusal:
        return str(refusal)
    return told or "This button no longer does anything."


def _answer(tx: Tx, site: Site, tap_id: str, question: Question, choice: list[str]) -> str | None:
    match question, choice:
        case WhereTo(place), [addressing.SEND | addressing.HOME as verb, workspace_id]:
            if bindings.get(tx.db, workspace_id) is None:
                raise Rejected("That workspace has been retired. Choose another.")
            return addressing.release(tx, place, workspace_id, make_home=verb == addressing.HOME)
        case WhereTo(place), [questions.CANCEL]:
            held.take(tx, place)
            return "Cancelled: nothing was sent."
        case OldTopic(place), [questions.DELETE]:
            if why := evidence.for_stray(tx.db, place).why:
                raise Rejected(f"The old topic is in use: {why}.")
            if stray := strays.get(tx.db, place):
                ledger.fence_stray(tx, stray)
            return "🗑 Deleting the old topic."
        case OldTopic(), [questions.KEEP]:
            return "The old topic stays."
        case questions.Pick(), [index] if index.isdecimal():
            return tuning.pick(tx, question, int(index))
        case questions.Card(), [verb, *until] if verb != CANCEL:
            return managing.press_on_card(tx, site.settings, tap_id, question, verb, "".join(until))
        case questions.ProjectCard(), [verb] if verb != CANCEL:
            return managing.press_on_project(tx, site.settings, tap_id, question, verb)
        case questions.Deletion(), [questions.DELETE]:
            return managing.delete(tx, site.settings, tap_id, question)
        case questions.Confirmation(), [questions.CONFIRM]:
            return errands.confirm(tx, question)
        case Cleanup(review_id, place), [questions.DELETE]:
            cleanup.confirm(tx, site.home, review_id, report_to=place)
            return "🗑 Confirmed."
        case Disconnect(workspace_id, revision), [questions.KEEP | questions.DELETE as verb]:
            binding = bindings.get(tx.db, workspace_id)
            if binding is None or binding.revision != revision:
                return "Nothing was done: its follower or its topic has changed since you asked."
            leaving.disconnect(tx, workspace_id, delete=verb == DELETE)
            return (
                "🔌 Disconnecting. The topic stays." if verb == KEEP else "🔌 Disconnecting, then deleting."
            )
    return "Cancelled." if choice == [CANCEL] else None
