"""What the user types in `topicbus attach`, run by the chat's own handlers.

A terminal is a `Place` like any topic, so a handler needs no code for it: whatever it posts to that place,
the outbox hands to the terminal and not to Telegram. A result that comes later from the follower goes to the
workspace's lane, and so to both. The topic is then shown the command first, as it is shown a prompt.
"""

from msgspec.structs import replace

from topicbus_leader.chat import buttons, reply_input, slash_commands, target
from topicbus_leader.chat.slash_commands import Invocation
from topicbus_leader.model.address import Origin, terminal_place
from topicbus_leader.model.context import LeaderContext
from topicbus_leader.model.user_message import UserMessage
from topicbus_leader.store import (
    bot_state,
    engine,
    followers,
    lookup,
    openings,
    outbox,
    records,
    terminal_feed,
)
from topicbus_leader.telegram.updates import CallbackQuery, TappedMessage, TelegramChat, TelegramUser
from topicbus_leader.turns import approvals, client_requests
from topicbus_protocol import codec
from topicbus_protocol.items import ApprovalAnswer, AskFacts, Configure, Prompt, StopFollower
from topicbus_protocol.messages import InputResult, TerminalInput
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.db.transaction import Reader, Tx

# Deliveries that no notice in the topic follows.
_UNREPORTED = (Configure, Prompt, ApprovalAnswer, StopFollower, AskFacts)


def handle(tx: Tx, context: LeaderContext, request: TerminalInput) -> InputResult:
    """Presses the button, runs the command or passes on the reply. Other text is handed back as a prompt."""
    workspace_id = lookup.find_workspace(tx.db, request.workspace).id
    parsed = (
        None if request.button else slash_commands.parse_own_command(request.text, bot_state.username(tx.db))
    )
    if not (parsed or request.button or request.reply_to):
        return InputResult(prompt=slash_commands.unescape(request.text) or request.text)
    origin = Origin(terminal_place(request.terminal), _message_id(request))
    head, has_reply = followers.get(tx.db, workspace_id).delivery_head, False
    toast, is_refused = "", False
    if not engine.claim_request_id(tx, digest("terminal", request.id)):  # A handler may use the id itself.
        has_reply = True  # It was sent again after a failover, and its replies are in the feed.
    elif parsed:
        call = Invocation(context, request.id, origin, workspace_id, parsed.argument)
        has_reply = _run_command(tx, call, workspace_id, parsed.name, request.text)
    elif request.button:
        toast, is_refused = buttons.press(tx, context, _tap(request, origin))
    else:
        _reply(tx, context, workspace_id, UserMessage(request.id, request.text, origin), request.reply_to)
    receipt, turn = engine.stored_receipt(tx.db, request.id), records.turn(tx.db, request.id)
    # Every command has a result. If it has given none yet, a follower or a supervisor will.
    is_pending = not (has_reply or turn)
    if not parsed:
        is_opening = openings.get(tx.db, _tap(request, origin).request_id) is not None
        is_pending = is_opening or _asked_follower(tx.db, workspace_id, head)
    return InputResult(
        text=toast,
        turn_id=turn.id if turn else "",
        notice_cursor=_last_notice(tx.db, origin),
        is_pending=is_pending,
        is_refused=is_refused or bool(receipt and receipt.refusal),
    )


def _run_command(tx: Tx, call: Invocation, workspace_id: str, name: str, typed: str) -> bool:
    """Runs the handler, and shows the command in the topic if its result goes there.

    Returns whether the handler replied to the terminal.
    """
    head, last_notice = followers.get(tx.db, workspace_id).delivery_head, _last_notice(tx.db, call.origin)
    # The line must come before whatever the handler posts, so it is queued now and taken back if unneeded.
    outbox.post(tx, workspace_id, client_requests.from_terminal(typed), is_event=True)
    announcement = outbox.get(tx.db, outbox.last_id(tx.db, workspace_id))
    slash_commands.COMMANDS[name].run(tx, call)
    has_reply = _last_notice(tx.db, call.origin) != last_notice
    if announcement:
        has_posted = outbox.last_id(tx.db, workspace_id) > announcement.id
        is_in_topic = has_posted or (not has_reply and _asked_follower(tx.db, workspace_id, head))
        if not is_in_topic or records.turn(tx.db, call.id):  # A prompt has announced itself.
            outbox.remove(tx, announcement)
    return has_reply


def _reply(tx: Tx, context: LeaderContext, workspace_id: str, reply: UserMessage, ref: str) -> None:
    """Answers a message that asked for words: an input dialog, or an agent's question on a card."""
    key = ref.partition("/")[0]
    if reply_input.handle_reply(tx, context.settings, reply, key, reply.text):
        return
    if not approvals.takes_reply(tx.db, key):
        raise Rejected("That question is no longer open, so this was not passed on.")
    target.dispatch(tx, workspace_id, replace(reply, approval_id=key))


def _tap(request: TerminalInput, origin: Origin) -> CallbackQuery:
    message = TappedMessage(TelegramChat(origin.place.chat_id), origin.place.thread_id, is_topic_message=True)
    return CallbackQuery(request.id, TelegramUser(0), request.button, message)


def _message_id(request: TerminalInput) -> int:
    """Makes up the number that Telegram would have given the message. Handlers derive keys from it."""
    return int(digest(request.id)[:12], 16)


def _last_notice(db: Reader, origin: Origin) -> int:
    return terminal_feed.last_id_in(db, outbox.lane_of(origin.place))


def _asked_follower(db: Reader, workspace_id: str, head: int) -> bool:
    """Checks whether a delivery after `head` is one that the follower will answer."""
    new = followers.deliveries_after(db, workspace_id, head, 100)
    return any(not isinstance(codec.DELIVERIES.decode(body), _UNREPORTED) for _, body in list(new))
