"""What the user does from a terminal or the Python client. The topic shows all of it."""

from topicbus_leader.model.commands import QueueTurn
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store import lookup
from topicbus_leader.turns import approvals, pauses, question_quote, queue, queue_control
from topicbus_protocol.messages import AnswerApproval, Steer, StopRunningTurn, SubmitPrompt
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import clip
from topicbus_shared.db.transaction import Tx

_MAX_QUOTED_CHARS = 3000  # It always fits one message.


def from_terminal(typed: str) -> Text:
    return Text("⌨️ From the terminal:\n") + styled("blockquote", clip(typed, _MAX_QUOTED_CHARS))


def submit_prompt(tx: Tx, request: SubmitPrompt | Steer) -> str:
    workspace = lookup.find_workspace(tx.db, request.workspace)
    if not request.text.strip():
        raise Rejected("The prompt is empty.")
    receipt = queue.enqueue(tx, QueueTurn(workspace.id, request.id, request.text))
    if receipt.refusal:
        raise Rejected(str(receipt.refusal))
    if receipt.applied:
        question_quote.announce(tx, workspace.id, request.id, from_terminal(request.text))
        if isinstance(request, Steer):
            queue_control.send_now(tx, request.id)
        pauses.resume_for_prompt(tx, workspace.id, from_chat=False)
    return f"Queued for {workspace.name}."


def steer(tx: Tx, request: Steer) -> str:
    if request.workspace or request.text:
        return submit_prompt(tx, request)
    queue_control.send_now(tx, request.id)
    return "Asked."


def answer_approval(tx: Tx, request: AnswerApproval) -> str:
    return approvals.answer(tx, request.request_id, request.answer, " (from the terminal)")


def stop_turn(tx: Tx, request: StopRunningTurn) -> str:
    queue_control.stop(tx, lookup.find_workspace(tx.db, request.workspace).id)
    return "Asked it to stop."
