"""Running an ended turn again, and the Retry and Continue buttons of one that failed or was interrupted."""

from topicbus_leader.model.commands import QueueTurn
from topicbus_leader.model.state import TurnRecord, TurnState, id_after_retry
from topicbus_leader.store import outbox, records
from topicbus_leader.store.outbox import Button, CloseButtons
from topicbus_leader.turns import queue
from topicbus_protocol.items import is_self_started
from topicbus_shared.base.errors import Rejected
from topicbus_shared.db.transaction import Tx

RETRY = "retry"
CONTINUE = "continue"

_CONTINUE_PREFACE = (
    "Your last turn was cut short. Check what is already done, do not repeat it, and finish this request:\n\n"
)


def queue_again(tx: Tx, turn: TurnRecord, text: str) -> bool:
    """Queues a successor of an ended turn. Returns False if it has one already."""
    successor = QueueTurn(
        turn.workspace_id, id_after_retry(turn.id), text, turn.origin, turn.files, accepted_before=True
    )
    return queue.enqueue(tx, successor).applied


def edited_text(turn: TurnRecord, text: str) -> str:
    """Applies the user's edit to a turn's text. A continued turn keeps its warning not to repeat work."""
    return _CONTINUE_PREFACE + text if turn.text.startswith(_CONTINUE_PREFACE) else text


def continuation(turn: TurnRecord) -> str:
    return _CONTINUE_PREFACE + turn.text.removeprefix(_CONTINUE_PREFACE)


def buttons(turn: TurnRecord) -> tuple[Button, ...]:
    """A self-started turn gets no Retry, since it has no prompt to send again."""
    again = () if is_self_started(turn.id) else (Button("Retry", f"{RETRY}:{turn.id}"),)
    if turn.state is TurnState.INTERRUPTED:
        return (*again, Button("Continue", f"{CONTINUE}:{turn.id}", "primary"))
    return again


def press(tx: Tx, action: str, turn_id: str) -> str | None:
    """Handles a tap on Retry or Continue. Returns the toast, or None if the turn has no such button."""
    turn = records.turn(tx.db, turn_id)
    if turn is None or turn.state not in (TurnState.INTERRUPTED, TurnState.FAILED):
        return None
    if (workspace := records.workspace(tx.db, turn.workspace_id)).deleted:
        raise Rejected(f"{workspace.name} was deleted, so this cannot run again.")
    text = turn.text if action == RETRY else continuation(turn)
    if not queue_again(tx, turn, text):
        return "Already queued again."
    verdict = "🔁 Queued to run again." if action == RETRY else "▶️ Queued to continue."
    outbox.append(tx, turn.workspace_id, CloseButtons(turn.id, verdict))
    return verdict
