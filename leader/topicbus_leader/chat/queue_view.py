"""The reply to /clear, and the Stop, Skip, Move ahead and Send now buttons.

Each button names its turn, so a late tap cannot hit another prompt.
"""

from topicbus_leader.model.address import Origin
from topicbus_leader.model.state import TurnRecord, TurnState, WorkspaceRecord
from topicbus_leader.store import dialogs, lookup, records
from topicbus_leader.store.bindings import Binding
from topicbus_leader.store.outbox import Button
from topicbus_leader.turns import pauses, queue_control, retry
from topicbus_leader.turns.queue_list import MOVE_AHEAD, SEND_NOW, SKIP, STOP
from topicbus_protocol.items import MoveAhead, SkipPrompt, StopTurn
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import plural
from topicbus_shared.db.transaction import Reader, Tx

BUTTON_CHANGES: dict[str, type[StopTurn | SkipPrompt | MoveAhead]] = {
    STOP: StopTurn,
    SKIP: SkipPrompt,
    MOVE_AHEAD: MoveAhead,
}

# In an agent's own terminal, /clear forgets the conversation.
_NEW_HINT = "To make the agent forget the conversation, send /new."


def preview_buttons(workspace: WorkspaceRecord, turn: TurnRecord) -> list[Button]:
    if turn.state is TurnState.RUNNING:
        return [Button("Stop", f"{STOP}:{turn.id}")]
    buttons = [Button("Skip", f"{SKIP}:{turn.id}")]
    if workspace.running:
        buttons.append(Button("Send now", f"{SEND_NOW}:{turn.id}"))
    else:
        buttons += pauses.resume_button(workspace)
    return buttons


def press(tx: Tx, action: str, turn_id: str) -> str | None:
    """Handles a tap on one of the buttons. Returns the toast, or None if the turn is not known."""
    if (turn := lookup.current_turn(tx.db, turn_id)) is None:
        return None
    queue_control.change_prompt(tx, turn, BUTTON_CHANGES[action](turn.id))
    return "Asked."


def ask_to_clear(tx: Tx, origin: Origin, binding: Binding) -> None:
    workspace_id = binding.workspace_id
    if not (waiting := _waiting_ids(tx.db, workspace_id)):
        raise Rejected(f"Nothing is waiting. {_NEW_HINT}")
    whose = "" if binding.place == origin.place else f" of {lookup.shown_name(tx.db, binding)}"
    text = f"Drop {plural(len(waiting), 'waiting prompt')}{whose}? {_NEW_HINT}"
    choices = (Button("Drop", dialogs.CONFIRM, "danger"), dialogs.CANCEL_BUTTON)
    dialogs.ask_in_reply(tx, origin, dialogs.ClearDialog(workspace_id, waiting), text, choices)


def confirm_clear(tx: Tx, dialog: dialogs.ClearDialog) -> str:
    """Asks to drop the waiting prompts, unless one has come since the question. Returns the verdict."""
    if not (waiting := _waiting_ids(tx.db, dialog.workspace_id)):
        return "Nothing is waiting any more."
    if not set(waiting) <= set(dialog.turn_ids):
        return "Nothing was dropped: more prompts have come since. Send /clear again."
    queue_control.clear(tx, dialog.workspace_id)
    return "🗑 Confirmed."


def _waiting_ids(db: Reader, workspace_id: str) -> tuple[str, ...]:
    waiting = [turn for turn in records.open_turns(db, workspace_id) if turn.state is TurnState.WAITING]
    return tuple(turn.id for turn in (retry.held_rerun(db, workspace_id), *waiting) if turn)
