"""What agents and scripts send on behalf of a workspace. It is always marked as not being the user's."""

from collections.abc import Callable
from typing import BinaryIO

from topicbus_leader.model.commands import QueueTurn
from topicbus_leader.model.state import TurnState
from topicbus_leader.render.split import split
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store import bindings, engine, followers, lookup, outbox, records
from topicbus_leader.store.outbox import SendMessage
from topicbus_leader.turns import question_quote, queue
from topicbus_protocol.messages import AgentMessage, AgentPost
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import clip
from topicbus_shared.db.transaction import Reader, Tx

MAX_HOPS = 4  # Agents that message each other must not keep it up for ever.
MAX_UNSENT = 100

_MAX_PHOTO_BYTES = 10_000_000
_PHOTO_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")


def post(tx: Tx, request: AgentPost) -> str:
    """Queues a notice for the sender's own topic."""
    workspace_id = _sender_id(tx.db, request.workspace)
    if engine.claim_request_id(tx, request.id):
        _require_room(tx.db, workspace_id)
        post_text(tx, workspace_id, Text(f"📣 {request.text}"))
    return _queued(tx.db, workspace_id)


def post_file(tx: Tx, request: AgentPost, file: BinaryIO, size: int, check_disk: Callable[[], None]) -> str:
    """Queues a file for the sender's own topic. `check_disk` raises if it must not be stored."""
    workspace_id, name = _sender_id(tx.db, request.workspace), request.file_name or ""
    if engine.claim_request_id(tx, request.id):
        _require_room(tx.db, workspace_id)
        check_disk()
        as_photo = name.lower().endswith(_PHOTO_SUFFIXES) and size <= _MAX_PHOTO_BYTES
        upload = outbox.store_large_upload(tx, name, file, size, as_photo=as_photo)
        caption = Text(clip(request.text, 900))
        outbox.append(tx, workspace_id, SendMessage(caption, upload=upload, is_agent_post=True))
    return _queued(tx.db, workspace_id)


def post_text(tx: Tx, workspace_id: str, text: Text, *, may_be_reply: bool = False) -> None:
    """Queues a post. With `may_be_reply`, one that comes outside a turn answers a command such as /undo."""
    is_post = not may_be_reply or bool(records.workspace(tx.db, workspace_id).running)
    for part in split(text):
        outbox.append(tx, workspace_id, SendMessage(part, is_agent_post=is_post))


def message_other_agent(tx: Tx, request: AgentMessage) -> str:
    """Queues one agent's message as a prompt for another workspace."""
    source_id = _sender_id(tx.db, request.workspace)
    target_id = lookup.find_binding(tx.db, request.target).workspace_id
    if source_id == target_id:
        raise Rejected("A workspace cannot message itself.")
    hops = 1 + _hops_so_far(tx.db, source_id)
    if hops > MAX_HOPS:
        raise Rejected(f"This chain has made {MAX_HOPS} hops with no word from the user, so it ends here.")
    _require_room(tx.db, target_id)
    sender = records.name_of(tx.db, source_id)
    quoted = "\n".join(f"> {line}" for line in request.text.splitlines())
    text = f"[A message from the agent of the workspace {sender}, not from the user.]\n{quoted}"
    receipt = queue.enqueue(tx, QueueTurn(target_id, request.id, text, hops=hops))
    if receipt.refusal:
        raise Rejected(receipt.refusal.text)
    if receipt.applied:
        shown = Text(f"📨 From the agent of {sender}:\n") + styled("blockquote", request.text)
        question_quote.announce(tx, target_id, request.id, shown)
    return f"Queued for {records.name_of(tx.db, target_id)}. Its answer goes to its own topic."


def _hops_so_far(db: Reader, workspace_id: str) -> int:
    """Reads the hops of the turn that the sender is working on."""
    # The report that this turn has started may still be on its way, so a waiting first turn counts too.
    for turn in records.open_turns(db, workspace_id, limit=1):
        if turn.state is TurnState.RUNNING or followers.get(db, workspace_id).online:
            return turn.hops
    return 0


def _queued(db: Reader, workspace_id: str) -> str:
    return f"Queued for the topic of {records.name_of(db, workspace_id)}."


def _sender_id(db: Reader, id_or_name: str) -> str:
    return (bindings.get(db, id_or_name) or lookup.find_binding(db, id_or_name)).workspace_id


def _require_room(db: Reader, workspace_id: str) -> None:
    if outbox.count(db, workspace_id) >= MAX_UNSENT:
        raise Rejected(f"{MAX_UNSENT} messages already wait to be sent to that topic. Try again later.")
