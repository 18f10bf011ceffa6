"""The notice for a turn that a crash cut short, and its Retry and Continue buttons."""

from topicbus_leader.model.state import TurnRecord, TurnState
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store import bindings, outbox, records
from topicbus_leader.store.outbox import Button, CloseButtons
from topicbus_leader.turns import queue
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import clip
from topicbus_shared.db.transaction import Tx

RETRY = "retry"
CONTINUE = "continue"

_CARRY_ON = (
    "Your last turn was cut short. Check what is already done, do not repeat it, and finish this request:\n\n"
)


def announce(tx: Tx, workspace_id: str, turn: TurnRecord | None, cause: str) -> None:
    text = Text(
        " ".join(filter(None, ["⚡ This turn was interrupted.", cause, "Part of its work may be done."]))
    )
    if turn is None:
        outbox.post(tx, workspace_id, text)
        return
    buttons = (Button("Retry", f"{RETRY}:{turn.id}"), Button("Continue", f"{CONTINUE}:{turn.id}", "primary"))
    if turn.origin is None or bindings.owner_of(tx.db, turn.origin.place) != workspace_id:
        text += Text("\n") + styled("blockquote", clip(turn.text, 300))  # No reply can show which it was.
    outbox.post(tx, workspace_id, text, reply_to=turn.origin, buttons=buttons, ref=turn.id)


def run_again(tx: Tx, action: str, turn_id: str) -> str | None:
    """Takes a tap. Returns what to tell the user, or None if there is no such button."""
    turn = records.turn(tx.db, turn_id)
    if turn is None or turn.state is not TurnState.INTERRUPTED:
        return None
    if (space := records.workspace(tx.db, turn.workspace_id)).deleted:
        raise Rejected(f"{space.name} was deleted, so this cannot run again.")
    text = turn.text if action == RETRY else _CARRY_ON + turn.text.removeprefix(_CARRY_ON)
    if not queue.enqueue(tx, queue.again(turn, text)).applied:
        return "Already queued again."
    verdict = "🔁 Queued to run again." if action == RETRY else "▶️ Queued to continue."
    outbox.append(tx, turn.workspace_id, CloseButtons(turn.id, verdict))
    return verdict
