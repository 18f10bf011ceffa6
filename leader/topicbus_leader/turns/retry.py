"""Running an ended turn again: by its Retry or Continue button, or as the rerun that a pause holds."""

from msgspec.structs import replace

from topicbus_leader.model.commands import PauseWorkspace, QueueTurn
from topicbus_leader.model.pause import Rerun
from topicbus_leader.model.state import TurnRecord, TurnState, id_after_retry
from topicbus_leader.model.user_message import CONTINUE_PREFACE
from topicbus_leader.store import engine, outbox, records
from topicbus_leader.store.outbox import Button, CloseButtons
from topicbus_leader.turns import queue
from topicbus_protocol.items import is_self_started
from topicbus_protocol.messages import MAX_PROMPT_CHARS
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import clip
from topicbus_shared.db.transaction import Reader, Tx

RETRY = "retry"
CONTINUE = "continue"

_STEERING_PREFACE = "\n\nWhile you worked on that, the user added:\n\n"
_MAX_RERUN_CHARS = 2 * MAX_PROMPT_CHARS  # At four bytes each, it still fits an envelope.


def queue_again(tx: Tx, turn: TurnRecord, text: str) -> bool:
    """Queues a successor of an ended turn. Returns False if it has one already.

    The messages that steered the turn go with it, since the agent may have failed before it read them.
    """
    files = turn.files
    for joined in records.joined_to(tx.db, turn):
        text, files = clip(text + _STEERING_PREFACE + joined.text, _MAX_RERUN_CHARS), files + joined.files
    successor = QueueTurn(
        turn.workspace_id, id_after_retry(turn.id), text, turn.origin, files, accepted_before=True
    )
    return queue.enqueue(tx, successor).applied


def held_rerun(db: Reader, workspace_id: str) -> TurnRecord | None:
    """Reads the turn that will run again when the workspace's pause ends, if any."""
    pause = records.workspace(db, workspace_id).pause
    return records.turn(db, pause.turn_id) if pause and pause.rerun is not Rerun.NONE else None


def drop_rerun(tx: Tx, workspace_id: str) -> None:
    """Keeps the workspace's pause, but lets its end rerun nothing."""
    if pause := records.workspace(tx.db, workspace_id).pause:
        engine.execute(tx, PauseWorkspace(workspace_id, replace(pause, rerun=Rerun.NONE)))


def edited_text(turn: TurnRecord, text: str) -> str:
    """Applies the user's edit to a turn's text. A continued turn keeps its warning not to repeat work."""
    return CONTINUE_PREFACE + text if turn.text.startswith(CONTINUE_PREFACE) else text


def continuation(turn: TurnRecord) -> str:
    return CONTINUE_PREFACE + as_asked(turn)


def as_asked(turn: TurnRecord) -> str:
    """Reads a turn's text without the preface that continuing it has added."""
    return turn.text.removeprefix(CONTINUE_PREFACE)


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
        raise Rejected(f"{workspace.shown_name} was deleted, so this cannot run again.")
    text = turn.text if action == RETRY else continuation(turn)
    if not queue_again(tx, turn, text):
        return "Already queued again."
    verdict = "🔁 Queued to run again." if action == RETRY else "▶️ Queued to continue."
    outbox.append(tx, turn.workspace_id, CloseButtons(turn.id, verdict))
    return verdict
