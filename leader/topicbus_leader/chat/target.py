"""Which workspace a message is for, and what happens to one that is for none."""

from collections.abc import Sequence

from topicbus_leader.chat import dashboard_view
from topicbus_leader.model.address import Origin, Place
from topicbus_leader.model.commands import QueueTurn
from topicbus_leader.model.user_message import UserMessage
from topicbus_leader.store import (
    bindings,
    bot_state,
    dialogs,
    followers,
    message_index,
    outbox,
    records,
    unrouted,
)
from topicbus_leader.store.outbox import Button
from topicbus_leader.telegram.updates import TelegramMessage
from topicbus_leader.topics import rebind
from topicbus_leader.turns import approvals, queue
from topicbus_protocol import capabilities
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import clip, excerpt, plural
from topicbus_shared.db.transaction import Reader, Tx

SEND = "send"
HOME = "home"

_MAX_OFFERED = 20
_MAX_PLACES = 5


def workspace_for(db: Reader, message: TelegramMessage, bot_id: int) -> str | None:
    if bot_state.has_topics(db) or message.is_topic_message:
        return bindings.owner_of(db, message.origin.place)
    replied = message.reply_to_message
    writer = message_index.owner_of(db, message.chat.id, replied.message_id) if replied else None
    if replied and (writer or (replied.sender and replied.sender.id == bot_id)):
        # Never the default instead: the user meant whoever wrote that.
        return writer if writer and bindings.get(db, writer) else None
    every = [binding.workspace_id for binding in bindings.live(db)]
    chosen = bot_state.default_workspace(db)
    if chosen is not None:
        return chosen if chosen in every else None
    return every[0] if len(every) == 1 else None


def pass_on(tx: Tx, workspace_id: str | None, message: UserMessage) -> None:
    try:
        if message.answers and approvals.takes_reply(tx.db, message.answers):
            approvals.answer(tx, message.answers, message.text)
        elif workspace_id is None:
            hold(tx, message)
        else:
            submit(tx, [(workspace_id, message)])
    except Rejected as refusal:
        outbox.reply(tx, message.origin, str(refusal))


def submit(tx: Tx, prompts: Sequence[tuple[str, UserMessage]]) -> None:
    """Queues each message for its workspace: in one step, unless one of them is refused."""
    for workspace_id, message in prompts:
        if (
            message.files
            and (link := followers.get(tx.db, workspace_id)).follower
            and not link.can(capabilities.FILES)
        ):
            raise Rejected("This workspace's follower takes no files, so this was not passed on.")
    receipt = queue.enqueue(
        tx, *(QueueTurn(to, each.id, each.text, each.origin, each.files) for to, each in prompts)
    )
    if not receipt.applied and len(prompts) > 1:
        for prompt in prompts:
            submit(tx, [prompt])
        return
    message_index.record_prompts(
        tx,
        (
            (each.origin.place.chat_id, message_id, to, each.id)
            for to, each in prompts
            for message_id in (each.origin.message_id, *each.also)
        ),
    )
    if receipt.refusal:
        outbox.reply(tx, prompts[0][1].origin, receipt.refusal.text)
    for workspace_id, last in dict(prompts).items():
        if receipt.applied and (space := records.workspace(tx.db, workspace_id)).archived:
            text = f"🗄 {space.name} is archived, and keeps {plural(space.waiting, 'prompt')} for later."
            offer = dashboard_view.order_button(space.id, "unarchive")
            outbox.tell(tx, last.origin.place, text, reply_to=last.origin, buttons=(offer,))


def hold(tx: Tx, message: UserMessage) -> None:
    place = message.origin.place
    if unrouted.count(tx.db, place) >= unrouted.MAX_HELD:
        raise Rejected(
            f"{unrouted.MAX_HELD} messages are held here already, so this one is not. Answer for those first."
        )
    unrouted.add(tx, message)

    count = unrouted.count(tx.db, place)
    text = f"No workspace is here, so {'this message is' if count == 1 else f'{count} messages are'} held."
    _ask(tx, message.origin, place, text)


def offer_held(tx: Tx, origin: Origin) -> bool:
    """Asks here about what is held elsewhere, since its buttons may have gone with a deleted topic."""
    firsts = unrouted.firsts(tx.db)[:_MAX_PLACES]
    for first in firsts:
        place = first.origin.place
        _ask(
            tx,
            origin,
            place,
            f"Held elsewhere: {plural(unrouted.count(tx.db, place), 'message')}, "
            f"from “{excerpt(first.text)}”.",
        )
    return bool(firsts)


def _ask(tx: Tx, origin: Origin, place: Place, text: str) -> None:
    every = bindings.live(tx.db)
    every.sort(key=lambda binding: not followers.get(tx.db, binding.workspace_id).online)
    if not every:
        text += " Run `topicbus follow` in a directory, then send /use NAME here."
    elif len(every) > _MAX_OFFERED:
        text += " For a workspace that is not listed, send /use NAME."
    choices = []
    for binding in every[:_MAX_OFFERED]:
        name = clip(f"{binding.letter} {bindings.label(tx.db, binding.workspace_id)}", 24)
        choices.append(Button(f"Send to {name}", f"{SEND}:{binding.workspace_id}"))
        if place == origin.place and place.thread_id is not None and place.chat_id == binding.chat_id:
            choices.append(Button(f"Move {name} here", f"{HOME}:{binding.workspace_id}", beside=True))
    choices.append(dialogs.CANCEL_BUTTON)
    dialogs.ask(tx, origin, dialogs.RouteDialog(place), text, choices)


def release(tx: Tx, place: Place, workspace_id: str, *, make_home: bool = False) -> str:
    """Sends everything held in this place to a workspace, in order. Returns what to tell the user."""
    name = bindings.label(tx.db, bindings.require(tx.db, workspace_id).workspace_id)
    if make_home:
        rebind.rehome(tx, workspace_id, place)
    if messages := unrouted.take(tx, place):
        submit(tx, [(workspace_id, message) for message in messages])
    return f"➡️ Sent {plural(len(messages), 'message')} to {name}."
