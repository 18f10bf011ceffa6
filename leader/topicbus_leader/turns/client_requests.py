"""What the user does from a terminal or a program. It is their own word, and the topic shows all of it."""

from topicbus_leader.model.commands import QueueTurn
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store import outbox
from topicbus_leader.store.lookup import find_workspace
from topicbus_leader.turns import approvals, queue, queue_control
from topicbus_protocol.messages import AnswerApproval, SubmitPrompt
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import clip
from topicbus_shared.db.transaction import Tx

_SHOWN_CHARS = 3000


def submit(tx: Tx, request: SubmitPrompt) -> str:
    space = find_workspace(tx.db, request.workspace)
    if not request.text.strip():
        raise Rejected("The prompt is empty.")
    receipt = queue.enqueue(tx, QueueTurn(space.id, request.id, request.text))
    if receipt.refusal:
        raise Rejected(str(receipt.refusal))
    if receipt.applied:
        outbox.post(
            tx,
            space.id,
            Text("⌨️ From the terminal:\n") + styled("blockquote", clip(request.text, _SHOWN_CHARS)),
        )
    return f"Queued for {space.name}."


def decide(tx: Tx, request: AnswerApproval) -> str:
    return approvals.answer(tx, request.request_id, request.answer, " (from the terminal)")


def halt(tx: Tx, workspace: str) -> str:
    queue_control.stop(tx, find_workspace(tx.db, workspace).id)
    return "Asked it to stop."
