"""Which workspace a message is for, and what happens to one that is for none."""

from collections.abc import Sequence

from topicbus_leader.chat import dashboard_view, race_command, update_notes
from topicbus_leader.model.address import Origin, Place
from topicbus_leader.model.commands import QueueTurn
from topicbus_leader.model.state import TurnState
from topicbus_leader.model.user_message import UserMessage, prompt_excerpt
from topicbus_leader.store import (
    approval_records,
    bindings,
    bot_state,
    chat_upgrades,
    dialogs,
    followers,
    lookup,
    message_index,
    outbox,
    records,
    steps,
    unrouted,
)
from topicbus_leader.store.outbox import Button
from topicbus_leader.store.steps import StepKind
from topicbus_leader.telegram.updates import TelegramMessage
from topicbus_leader.topics import rebind
from topicbus_leader.turns import approvals, client_requests, pauses, queue, queue_control, request_card
from topicbus_protocol import capabilities
from topicbus_protocol.messages import SubmitPrompt
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import clip, excerpt, plural
from topicbus_shared.db.transaction import Reader, Tx

# The choices of a `RouteDialog`.
SEND_THERE = "send"
REBIND_HERE = "home"

_MAX_OFFERED_WORKSPACES = 20
_MAX_OFFERED_PLACES = 5
_NO_WORKSPACE_HERE = "no workspace is where it was written"


def workspace_for(db: Reader, message: TelegramMessage, bot_id: int) -> str | None:
    """Finds a message's workspace: by its topic, or without topics by what it replies to, or the default."""
    # A message from before the group's upgrade was written without topics, whatever the group has now.
    if message.is_topic_message or (
        bot_state.has_topics(db) and not chat_upgrades.is_upgraded(db, message.chat.id)
    ):
        return bindings.workspace_at(db, message.origin.place)
    replied = message.reply_to_message
    author = message_index.workspace_of(db, message.chat.id, replied.message_id) if replied else None
    if replied and (author or (replied.sender and replied.sender.id == bot_id)):
        # The user meant whichever workspace wrote that message, so the default must not stand in for it.
        return author if author and bindings.get(db, author) else None
    if (default := bot_state.default_workspace(db)) is not None:
        return default if bindings.get_live(db, default) else None
    live = bindings.live(db, limit=2)
    return live[0].workspace_id if len(live) == 1 else None


def dispatch(tx: Tx, workspace_id: str | None, message: UserMessage) -> None:
    """Uses a complete message: for a race, as an approval's answer or as a prompt. Else it is held."""
    # A request's card can be anywhere, so a reply to it is for the workspace that asked.
    approval = approval_records.get(tx.db, message.approval_id) if message.approval_id else None
    try:
        if message.race:
            with tx.attempt():
                race_command.start(tx, workspace_id, message)
        elif approval and approvals.takes_reply(tx.db, approval.id):
            approvals.answer(tx, approval.id, message.text)
            update_notes.of_prompt(tx, message, approval.workspace_id, "handled", "it answers a request")
            request_card.continue_in(tx, message.origin.place, approval.id)
        elif approval and (index := approvals.rejection(tx.db, approval.id)) is not None:
            with tx.attempt():
                approvals.answer(tx, approval.id, index, f": {excerpt(message.text)}")
                steer(tx, approval.workspace_id, message)
        elif workspace_id is None:
            _hold(tx, message)
        elif message.steers:
            with tx.attempt():
                steer(tx, workspace_id, message)
        else:
            submit(tx, [(approval.workspace_id if approval else workspace_id, message)])
    except Rejected as refusal:
        outbox.reply(tx, message.origin, str(refusal))
        update_notes.of_prompt(tx, message, workspace_id, "refused", refused=str(refusal))


def steer(tx: Tx, workspace_id: str, message: UserMessage) -> None:
    """Queues a message, and asks to hand it to the running turn."""
    submit(tx, [(workspace_id, message)])
    if (turn := records.turn(tx.db, message.id)) and turn.state is TurnState.WAITING:
        queue_control.send_now(tx, turn.id)


def submit(tx: Tx, prompts: Sequence[tuple[str, UserMessage]]) -> None:
    """Queues each message for its workspace. That takes one step, unless one of them is refused."""
    if prompts[0][1].origin.place.is_terminal:  # The topic has no message that their answers could reply to.
        for workspace_id, message in prompts:
            client_requests.submit_prompt(tx, SubmitPrompt(message.id, workspace_id, message.text))
        return
    for workspace_id, message in prompts:
        if message.files and followers.get(tx.db, workspace_id).lacks(capabilities.FILES):
            raise Rejected("This workspace's follower takes no files, so this was not passed on.")
    commands = [
        QueueTurn(workspace_id, message.id, message.text, message.origin, message.files)
        for workspace_id, message in prompts
    ]
    receipt = queue.enqueue(tx, *commands)
    if not receipt.applied and len(prompts) > 1:
        for prompt in prompts:
            submit(tx, [prompt])
        return
    message_index.record_prompts(tx, prompts)
    update_notes.of_submitted(tx, prompts, receipt)
    if receipt.refusal:
        outbox.reply(tx, prompts[0][1].origin, receipt.refusal.text)
    for workspace_id, last in dict(prompts).items():
        workspace = records.workspace(tx.db, workspace_id)
        if receipt.applied and workspace.pause:
            pauses.resume_for_prompt(tx, workspace_id, from_chat=True)
        if receipt.applied and workspace.archived:
            name, kept = lookup.shown_name_of(tx.db, workspace_id), plural(workspace.waiting, "prompt")
            text = f"🗄 {name} is archived, and keeps {kept} for later."
            outbox.reply(tx, last.origin, text, (dashboard_view.admin_button(workspace.id, "unarchive"),))


def offer_unrouted(tx: Tx, here: Origin | Place) -> bool:
    """Asks here where unrouted messages should go, since their own dialog may have gone with its topic.

    Returns whether there are any.
    """
    oldest = unrouted.oldest_of_each_place(tx.db)[:_MAX_OFFERED_PLACES]
    for message in oldest:
        count = plural(unrouted.count(tx.db, message.origin.place), "message")
        where = "Held here" if message.origin.place == _place_of(here) else "Held elsewhere"
        _ask_where(
            tx, here, message.origin.place, f"{where}: {count}, from “{prompt_excerpt(message.text)}”."
        )
    return bool(oldest)


def send_unrouted(tx: Tx, place: Place, workspace_id: str, *, rebind_here: bool = False) -> str:
    """Sends this place's unrouted messages to a workspace, in order. Returns what to tell the user."""
    name = lookup.shown_name(tx.db, bindings.require(tx.db, workspace_id))
    if rebind_here:
        rebind.rebind(tx, workspace_id, place)
    if messages := unrouted.pop_all(tx, place):
        submit(tx, [(workspace_id, message) for message in messages])
    return f"➡️ Sent {plural(len(messages), 'message')} to {name}."


def drop_unrouted(tx: Tx, chat_id: int, message_id: int) -> None:
    """Drops one message, if it is held. With the last of its place go the buttons that would send them."""
    if (message := unrouted.drop(tx, chat_id, message_id)) is None:
        return
    if unrouted.count(tx.db, message.origin.place):
        outbox.reply(tx, message.origin, "Dropped this message. The others here are still held.")
    else:
        dialogs.close(tx, dialogs.RouteDialog(message.origin.place), "Dropped: nothing was sent.")


def _hold(tx: Tx, message: UserMessage) -> None:
    place = message.origin.place
    if unrouted.count(tx.db, place) >= unrouted.MAX_PER_PLACE:
        raise Rejected(
            f"{unrouted.MAX_PER_PLACE} messages are held here already, so this one is not. "
            "Choose a workspace for those first, with /use."
        )
    unrouted.add(tx, message)
    update_notes.of_prompt(tx, message, None, "held", _NO_WORKSPACE_HERE)
    steps.add(tx, message.id, StepKind.HELD, _NO_WORKSPACE_HERE)
    count = unrouted.count(tx.db, place)
    text = f"No workspace is here, so {'this message is' if count == 1 else f'{count} messages are'} held."
    _ask_where(tx, message.origin, place, text)


def _place_of(here: Origin | Place) -> Place:
    return here.place if isinstance(here, Origin) else here


def _ask_where(tx: Tx, here: Origin | Place, place: Place, text: str) -> None:
    """Asks `here`, or in reply to it, where the messages that are held in `place` should go."""
    may_rebind = place == _place_of(here) and place.thread_id is not None and bot_state.has_topics(tx.db)
    live = sorted(
        bindings.live(tx.db), key=lambda binding: not followers.get(tx.db, binding.workspace_id).is_reachable
    )
    if not live:
        text += " Open one with /open or `topicbus follow`, then send /use NAME here."
    elif len(live) > _MAX_OFFERED_WORKSPACES:
        text += " For a workspace that is not listed, send /use NAME."
    choices = []
    for binding in live[:_MAX_OFFERED_WORKSPACES]:
        name = clip(f"{binding.slot_label} {lookup.shown_name(tx.db, binding)}", 24)
        choices.append(Button(f"Send to {name}", f"{SEND_THERE}:{binding.workspace_id}"))
        if may_rebind and place.chat_id == binding.chat_id:
            choices.append(Button(f"Move {name} here", f"{REBIND_HERE}:{binding.workspace_id}", beside=True))
    choices.append(dialogs.CANCEL_BUTTON)
    if isinstance(here, Origin):
        dialogs.ask_in_reply(tx, here, dialogs.RouteDialog(place), text, choices)
    else:
        dialogs.ask_in_lane(tx, outbox.lane_of(here), dialogs.RouteDialog(place), text, choices)
