"""What agents and scripts can say on behalf of a workspace. None of it ever passes for the user's word."""

from topicbus_leader.model.commands import QueueTurn
from topicbus_leader.model.state import TurnState
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store import bindings, engine, followers, outbox, records
from topicbus_leader.store.bindings import Binding
from topicbus_leader.store.outbox import FileUpload, SendMessage
from topicbus_leader.turns import queue
from topicbus_protocol.messages import AgentMessage, AgentPost
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import clip
from topicbus_shared.db.transaction import Tx

MAX_HOPS = 4
MAX_UNSENT = 100

_MAX_PHOTO_BYTES = 10_000_000
_PHOTOS = (".png", ".jpg", ".jpeg", ".webp")


def post(tx: Tx, request: AgentPost, data: bytes | None) -> str:
    binding = _speaker(tx, request.workspace)
    if engine.is_first(tx, request.id):
        _require_room(tx, binding)
        if request.file_name is None or data is None:
            outbox.post(tx, binding.workspace_id, f"📣 {request.text}")
        else:
            as_photo = request.file_name.lower().endswith(_PHOTOS) and len(data) <= _MAX_PHOTO_BYTES
            upload = FileUpload(outbox.keep_bytes(tx, data), request.file_name, as_photo)
            outbox.append(tx, binding.workspace_id, SendMessage(Text(clip(request.text, 900)), upload=upload))
    return f"Queued for the topic of {bindings.label(tx.db, binding.workspace_id)}."


def relay(tx: Tx, request: AgentMessage) -> str:
    source, target = _speaker(tx, request.workspace), bindings.resolve(tx.db, request.target)
    sender, recipient = (bindings.label(tx.db, each.workspace_id) for each in (source, target))
    if source == target:
        raise Rejected("A workspace cannot message itself.")
    # The report that its turn has started may still be on its way, so the first open turn counts.
    turns = records.open_turns(tx.db, source.workspace_id, limit=1)
    is_working = turns and (
        turns[0].state is TurnState.RUNNING or followers.get(tx.db, source.workspace_id).online
    )
    hops = 1 + (turns[0].hops if is_working else 0)
    if hops > MAX_HOPS:
        raise Rejected(f"This chain has made {MAX_HOPS} hops with no word from the user, so it ends here.")
    _require_room(tx, target)
    quoted = "\n".join(f"> {line}" for line in request.text.splitlines())
    text = f"[A message from the agent of the workspace {sender}, not from the user.]\n{quoted}"
    receipt = queue.enqueue(tx, QueueTurn(target.workspace_id, request.id, text, hops=hops))
    if receipt.refusal:
        raise Rejected(receipt.refusal.text)
    if receipt.applied:
        outbox.post(
            tx,
            target.workspace_id,
            Text(f"📨 From the agent of {sender}:\n") + styled("blockquote", request.text),
        )
    return f"Queued for {recipient}. Its answer goes to its own topic."


def _speaker(tx: Tx, said: str) -> Binding:
    return bindings.get(tx.db, said) or bindings.resolve(tx.db, said)


def _require_room(tx: Tx, binding: Binding) -> None:
    if outbox.count(tx.db, binding.workspace_id) >= MAX_UNSENT:
        raise Rejected(f"{MAX_UNSENT} messages already wait to be sent to that topic. Try again later.")
