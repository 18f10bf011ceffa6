"""What each tap does."""

from topicbus_leader.chat import addressing, approvals, held, interruptions, questions, steering, tuning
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
from topicbus_leader.workspaces import bindings, cleanup, evidence, leaving, ledger, strays
from topicbus_shared.database import Tx
from topicbus_shared.errors import Rejected
from topicbus_shared.paths import Home


def press(tx: Tx, home: Home, data: str) -> str:
    """Returns what to tell the user."""
    told = None
    try:
        with tx.attempt():
            match data.split(":"):
                case [approvals.BUTTON, key, index] if index.isdecimal():
                    told = approvals.choose(tx, key, int(index))
                case [interruptions.RETRY | interruptions.CONTINUE as action, turn_id]:
                    told = interruptions.run_again(tx, action, turn_id)
                case [action, turn_id] if action in steering.WISHES:
                    told = steering.press(tx, action, turn_id)
                case [questions.BUTTON, key, *choice] if asked := questions.get(tx.db, key):
                    question, verdict = asked
                    if verdict is not None:
                        return f"Already answered: {verdict}"
                    if told := _answer(tx, home, question, choice):
                        questions.close(tx, question, told)
    except Rejected as refusal:
        return str(refusal)
    return told or "This button no longer does anything."


def _answer(tx: Tx, home: Home, question: Question, choice: list[str]) -> str | None:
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
        case Cleanup(review_id, place), [questions.DELETE]:
            cleanup.confirm(tx, home, review_id, report_to=place)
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
