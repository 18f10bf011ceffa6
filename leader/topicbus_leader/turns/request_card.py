"""The card of a workspace that needs the user: a whole copy of its open request, to answer from anywhere.

A card has the request's own buttons, each with the card's token added. They close with all other copies.
Whoever answers on a card gets the next open request there too, and the next field of a form.
"""

import secrets

import msgspec
from msgspec.structs import replace

from topicbus_leader.model.address import Place
from topicbus_leader.model.state import ApprovalState
from topicbus_leader.render.approval import lay_out_approval
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store import (
    approval_records,
    bindings,
    bot_state,
    chat_facts,
    dialogs,
    lookup,
    message_index,
    outbox,
)
from topicbus_leader.store.bindings import Binding
from topicbus_leader.store.outbox import Button, SendMessage
from topicbus_leader.turns import approvals
from topicbus_protocol.items import ApprovalAsked
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import clip
from topicbus_shared.db.transaction import Reader, Tx

WRITE_PREFIX = "write"
MENU_PREFIX = "menu"

_MAX_NAME_CHARS = 28  # The heading must fit in the room that a full message leaves for a workspace's name.


def show(tx: Tx, place: Place, binding: Binding) -> bool:
    """Posts the workspace's oldest open request. Returns False if it has none."""
    opened = approvals.answerable(tx.db, binding.workspace_id)
    if not opened or (asked := approvals.as_asked(tx.db, opened[0])) is None:
        return False
    token = secrets.token_hex(4)
    key = _key(opened[0].id, token)
    # Here a message that replies to nothing is no answer, so the layout's own hint would mislead.
    layout = lay_out_approval(replace(asked, takes_text=False))
    name = clip(lookup.shown_name(tx.db, binding), _MAX_NAME_CHARS)
    count = f" (1 of {len(opened)})" * (len(opened) > 1)
    parts = list(layout.parts)
    parts[0] = styled("bold", f"{binding.slot_label} · {name}") + f": needs you{count}\n" + parts[0]
    *earlier, last = (SendMessage(part, ref=_part_ref(key), place=place) for part in parts)
    if layout.file_name:
        upload = outbox.store_upload(tx, layout.file_name, layout.file)
        earlier.insert(0, SendMessage(Text(), ref=_part_ref(key), place=place, upload=upload))
    buttons = [replace(each, data=f"{each.data}:{token}") for each in approvals.buttons(opened[0].id, asked)]
    if asked.takes_text:
        buttons.append(Button("Write an answer…", f"{WRITE_PREFIX}:{opened[0].id}"))
    buttons.append(Button("More…", f"{MENU_PREFIX}:{binding.workspace_id}"))
    dialogs.add_request_card(tx, key, dialogs.RequestCard(place, len(earlier)))
    for message in (*earlier, replace(last, ref=key, buttons=tuple(buttons))):
        outbox.append(tx, outbox.lane_of(place), message)
    return True


def ask_for_words(tx: Tx, place: Place, approval_id: str, reply_request: str) -> str:
    """Forces a reply, which a message with buttons cannot do. Returns the toast."""
    approval = approval_records.get(tx.db, approval_id)
    if approval is None or not approvals.takes_reply(tx.db, approval_id):
        raise Rejected("This request is no longer open.")
    name = lookup.shown_name(tx.db, bindings.require(tx.db, approval.workspace_id))
    text, ref = Text(f"{reply_request} with your answer to {name}."), _key(approval_id, "words")
    outbox.append(
        tx, outbox.lane_of(place), SendMessage(text, ref=ref, place=place, reply_hint="Your answer")
    )
    return "Reply to the message below."


def answer(tx: Tx, approval_id: str, index: int, token: str, tapped_in: Place | None) -> str | None:
    """Handles a tap on a card's option. Returns the toast, or None if the card is not known."""
    key = _key(approval_id, token)
    card, verdict = dialogs.get(tx.db, key) or (None, None)
    if not isinstance(card, dialogs.RequestCard):
        return None
    # Outside a workspace's lane, a refused message is dropped, and one whose topic has gone lands elsewhere.
    arrived = message_index.count_with_ref(tx.db, _part_ref(key)) if tapped_in == card.place else 0
    if verdict is None and arrived < card.earlier_parts and not (tapped_in and tapped_in.is_terminal):
        raise Rejected("Part of this request is missing here. Read and answer it in the workspace's topic.")
    verdict = approvals.answer(tx, approval_id, index)
    continue_in(tx, card.place, approval_id)
    return verdict


def continue_in(tx: Tx, place: Place, answered_id: str) -> None:
    """Shows the workspace's next request where this one was answered, unless that is its own topic."""
    if place.is_terminal:
        return
    answered = approval_records.get(tx.db, answered_id)
    binding = answered and bindings.get(tx.db, answered.workspace_id)
    if not answered or not binding or binding.place in (None, place) or not bot_state.has_topics(tx.db):
        return
    if not show(tx, place, binding) and (asked := approvals.as_asked(tx.db, answered)) and asked.is_question:
        open_form = msgspec.json.encode((answered.turn_id, place.thread_id)).decode()
        chat_facts.put(tx, place.chat_id, _form_fact(binding), open_form)


def show_next_field(tx: Tx, workspace_id: str, asked: ApprovalAsked) -> None:
    """Copies a new question to where the last question of its turn was answered on a card."""
    binding = bindings.get(tx.db, workspace_id)
    if binding is None or binding.chat_id is None:
        return
    if open_form := chat_facts.get(tx.db, binding.chat_id, _form_fact(binding)):
        chat_facts.forget(tx, binding.chat_id, _form_fact(binding))
        turn_id, thread_id = msgspec.json.decode(open_form, type=tuple[str, int | None])
        if asked.is_question and asked.prompt_id == turn_id:
            show(tx, Place(binding.chat_id, thread_id), binding)


def refuse_stray_reply(db: Reader, key: str, place: Place) -> None:
    """Refuses a reply to a card that cannot take it, if it would go to another workspace's agent instead."""
    approval = approval_records.get(db, key)
    if approval is None or bindings.workspace_at(db, place) in (None, approval.workspace_id):
        return
    if not approvals.takes_reply(db, key) and approvals.rejection(db, key) is None:
        why = "takes no reply" if approval.state is ApprovalState.OPEN else "is no longer open"
        raise Rejected(f"That request {why}, so this was not passed on.")


def _form_fact(binding: Binding) -> str:
    return f"open form {binding.workspace_id}"


def _key(approval_id: str, token: str) -> str:
    return f"{approval_id}/{token}"


def _part_ref(key: str) -> str:
    return f"{key}/part"
