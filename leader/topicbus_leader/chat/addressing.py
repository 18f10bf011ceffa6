"""Which workspace a message is for, and what happens to one that is for none."""

from collections.abc import Sequence

from topicbus_leader.bus import links
from topicbus_leader.chat import approvals, board, held, questions
from topicbus_leader.chat.incoming import Incoming
from topicbus_leader.orchestration import records
from topicbus_leader.orchestration.commands import RequestTurn
from topicbus_leader.telegram import bots, chatlog, outbox
from topicbus_leader.telegram.outbox import Button
from topicbus_leader.telegram.places import Origin, Place
from topicbus_leader.telegram.updates import Message
from topicbus_leader.workspaces import bindings, queueing, restore
from topicbus_protocol import capabilities
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import clip, excerpt, plural
from topicbus_shared.db.transaction import Reader, Tx

SEND = "send"
HOME = "home"

_MAX_OFFERED = 20
_MAX_PLACES = 5


def workspace_for(db: Reader, message: Message, bot_id: int) -> str | None:
    if bots.has_topics(db) or message.is_topic_message:
        return bindings.owner_of(db, message.origin.place)
    replied = message.reply_to_message
    writer = chatlog.owner_of(db, message.chat.id, replied.message_id) if replied else None
    if replied and (writer or (replied.sender and replied.sender.id == bot_id)):
        # Never the default instead: the user meant whoever wrote that.
        return writer if writer and bindings.get(db, writer) else None
    every = [binding.workspace_id for binding in bindings.live(db)]
    chosen = bots.default_workspace(db)
    if chosen is not None:
        return chosen if chosen in every else None
    return every[0] if len(every) == 1 else None


def pass_on(tx: Tx, workspace_id: str | None, message: Incoming) -> None:
    try:
        if message.answers and approvals.takes_reply(tx.db, message.answers):
            approvals.answer(tx, message.answers, message.text)
        elif workspace_id is None:
            hold(tx, message)
        else:
            submit(tx, [(workspace_id, message)])
    except Rejected as refusal:
        outbox.reply(tx, message.origin, str(refusal))


def submit(tx: Tx, prompts: Sequence[tuple[str, Incoming]]) -> None:
    """Queues each message for its workspace: in one step, unless one of them is refused."""
    for workspace_id, message in prompts:
        if (
            message.files
            and (link := links.get(tx.db, workspace_id)).follower
            and not link.can(capabilities.FILES)
        ):
            raise Rejected("This workspace's follower takes no files, so this was not passed on.")
    receipt = queueing.enqueue(
        tx, *(RequestTurn(to, each.id, each.text, each.origin, each.files) for to, each in prompts)
    )
    if not receipt.applied and len(prompts) > 1:
        for prompt in prompts:
            submit(tx, [prompt])
        return
    chatlog.record_prompts(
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
            offer = board.order_button(space.id, "unarchive")
            outbox.tell(tx, last.origin.place, text, reply_to=last.origin, buttons=(offer,))


def hold(tx: Tx, message: Incoming) -> None:
    place = message.origin.place
    if held.count(tx.db, place) >= held.MAX_HELD:
        raise Rejected(
            f"{held.MAX_HELD} messages are held here already, so this one is not. Answer for those first."
        )
    held.add(tx, message)

    count = held.count(tx.db, place)
    text = f"No workspace is here, so {'this message is' if count == 1 else f'{count} messages are'} held."
    _ask(tx, message.origin, place, text)


def offer_held(tx: Tx, origin: Origin) -> bool:
    """Asks here about what is held elsewhere, since its buttons may have gone with a deleted topic."""
    firsts = held.firsts(tx.db)[:_MAX_PLACES]
    for first in firsts:
        place = first.origin.place
        _ask(
            tx,
            origin,
            place,
            f"Held elsewhere: {plural(held.count(tx.db, place), 'message')}, from “{excerpt(first.text)}”.",
        )
    return bool(firsts)


def _ask(tx: Tx, origin: Origin, place: Place, text: str) -> None:
    every = bindings.live(tx.db)
    every.sort(key=lambda binding: not links.get(tx.db, binding.workspace_id).online)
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
    choices.append(questions.CANCEL_BUTTON)
    questions.ask(tx, origin, questions.WhereTo(place), text, choices)


def release(tx: Tx, place: Place, workspace_id: str, *, make_home: bool = False) -> str:
    """Sends everything held in this place to a workspace, in order. Returns what to tell the user."""
    name = bindings.label(tx.db, bindings.require(tx.db, workspace_id).workspace_id)
    if make_home:
        restore.rehome(tx, workspace_id, place)
    if messages := held.take(tx, place):
        submit(tx, [(workspace_id, message) for message in messages])
    return f"➡️ Sent {plural(len(messages), 'message')} to {name}."
