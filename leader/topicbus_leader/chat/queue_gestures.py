"""Queue changes that the user makes without a command: an edit, a reaction, or a draft's stop button."""

from topicbus_leader.chat import (
    access,
    multipart,
    preview_text,
    prompt_text,
    slash_commands,
    target,
    user_input,
)
from topicbus_leader.model.address import Place
from topicbus_leader.model.context import LeaderContext
from topicbus_leader.model.state import TurnRecord, TurnState
from topicbus_leader.store import (
    bindings,
    bot_state,
    lookup,
    message_index,
    outbox,
    records,
    schedules,
    unrouted,
)
from topicbus_leader.telegram.updates import DraftStop, Reaction, TelegramMessage
from topicbus_leader.turns import queue_control, retry
from topicbus_leader.turns.schedules import schedule_changes
from topicbus_protocol.items import EditPrompt, MoveAhead, PromptChange, SkipPrompt, StopTurn
from topicbus_shared.base.errors import Rejected
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.transaction import Reader, Tx


def handle_edit(tx: Tx, context: LeaderContext, message: TelegramMessage) -> None:
    settings = context.settings
    if not access.allows_user(settings, message.sender_id, "an edit"):
        return
    multipart.finish(tx, message.origin.place, message.sender_id)
    text = user_input.text_of(tx.db, settings, message)
    if unrouted.edit(tx, prompt_text.prompt_id(message, settings.bot_id), text):
        return
    first_turn_id = message_index.turn_of(tx.db, message.chat.id, message.message_id) or ""
    if (turn := lookup.current_turn(tx.db, first_turn_id)) is None:
        if schedules.made_by(tx.db, message.chat.id, message.message_id):
            user_input.edit_schedule(tx, context, message)
        elif message.chat.id == settings.chat_id and _was_meant_for_bot(tx.db, message):
            outbox.reply(tx, message.origin, "An edit changes only a waiting prompt. Send it again.")
    elif turn.state is TurnState.WAITING and message_index.count_parts(tx.db, first_turn_id) > 1:
        reply = "An edit cannot change a prompt of several messages. React with 👎 and send it again."
        outbox.reply(tx, message.origin, reply)
    else:
        _change(tx, turn, EditPrompt(turn.id, retry.edited_text(turn, text)))


def handle_reaction(tx: Tx, settings: Settings, reaction: Reaction) -> None:
    if reaction.user is None or not access.allows_user(settings, reaction.user.id, "a reaction"):
        return
    turn = lookup.current_turn(
        tx.db, message_index.turn_of(tx.db, reaction.chat.id, reaction.message_id) or ""
    )
    if turn is not None and "👎" in reaction.added:
        _change(tx, turn, SkipPrompt(turn.id))
    elif turn is not None and "👍" in reaction.added:
        _change(tx, turn, MoveAhead(turn.id))
    elif "👎" in reaction.added:
        target.drop_unrouted(tx, reaction.chat.id, reaction.message_id)
        if schedule := schedules.made_by(tx.db, reaction.chat.id, reaction.message_id):
            schedule_changes.remove(tx, schedule.id)


def handle_draft_stop(tx: Tx, settings: Settings, stop: DraftStop) -> None:
    # The update names no user. But drafts exist only in a private chat, whose id is its user's.
    workspace_id = bindings.workspace_at(tx.db, Place(stop.chat.id, stop.message_thread_id))
    if workspace_id is not None and access.allows_user(settings, stop.chat.id, "a stop"):
        for turn in records.open_turns(tx.db, workspace_id, limit=1):
            if preview_text.draft_id(turn.id) == stop.draft_id:
                _change(tx, turn, StopTurn(turn.id))


def _was_meant_for_bot(db: Reader, message: TelegramMessage) -> bool:
    """Checks for one of the bot's slash commands, or a reply to a dialog or an approval."""
    parsed = slash_commands.parse(message.text or "")
    is_command = parsed and parsed.name in slash_commands.COMMANDS and parsed.is_for(bot_state.username(db))
    return bool(is_command or user_input.replied_key(db, message))


def _change(tx: Tx, turn: TurnRecord, change: PromptChange) -> None:
    try:
        queue_control.change_prompt(tx, turn, change)
    except Rejected as refusal:
        if turn.origin is not None:
            outbox.reply(tx, turn.origin, str(refusal))
