"""What an allowed user's message is: a slash command, the reply to a dialog or an approval, or a prompt."""

import itertools
import re

from topicbus_leader.chat import multipart, prompt_text, reply_input, slash_commands, target
from topicbus_leader.chat.slash_commands import Invocation
from topicbus_leader.model.context import LeaderContext
from topicbus_leader.model.user_message import UserMessage
from topicbus_leader.store import bot_state, dialogs, message_index, outbox
from topicbus_leader.telegram.updates import TelegramMessage
from topicbus_leader.turns import approvals
from topicbus_shared.base.errors import Rejected
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.transaction import Reader, Tx

_WORDS_OF_CONSENT = ("y", "yes", "yes please", "yep", "ok", "okay", "sure", "allow", "go", "go ahead", "👍")


def handle(tx: Tx, context: LeaderContext, message: TelegramMessage, *, forward_follows: bool) -> None:
    """Acts on one message. Raises `Rejected` with the reply if it cannot be used."""
    settings, origin = context.settings, message.origin
    workspace_id = target.workspace_for(tx.db, message, settings.bot_id)
    # A forwarded command is somebody else's words, and so is one in the middle of a long paste.
    parsed = slash_commands.parse(message.text) if message.text and message.forward_origin is None else None
    if parsed and parsed.argument and multipart.continues_paste(tx.db, message):
        parsed = None
    if message.forward_origin is None and (unescaped := slash_commands.unescape(message.text or "")):
        text = unescaped
    elif parsed is None:
        text = prompt_text.compose(message, reply_picks_workspace=not bot_state.has_topics(tx.db))
    elif not parsed.is_for(bot_state.username(tx.db)):
        return
    elif command := slash_commands.COMMANDS.get(parsed.name):
        multipart.finish(tx, origin.place, message.sender_id)
        request_id = prompt_text.prompt_id(message, settings.bot_id)
        command.run(tx, Invocation(context, request_id, origin, workspace_id, parsed.argument))
        return
    else:  # It is one of the agent's own commands, and the agent does not know the bot's name.
        text = re.sub(r"^(/\w+)@\w+", r"\1", prompt_text.own_words(message))
    _handle_prompt(tx, settings, message, text, workspace_id, forward_follows=forward_follows)


def replied_key(db: Reader, message: TelegramMessage) -> str | None:
    """Finds the id of the approval, or the key of the dialog, that this message replies to."""
    if (replied := message.reply_to_message) is None:
        return None
    # A copy whose send had an unknown result is not in the index, but its buttons carry the key.
    for button in itertools.chain.from_iterable(replied.reply_markup.inline_keyboard):
        prefix, *parts = button.callback_data.split(":")
        if prefix in (approvals.BUTTON_PREFIX, dialogs.BUTTON_PREFIX) and parts:
            return parts[0]
    return message_index.ref_of(db, message.chat.id, replied.message_id)


def _stands_alone(db: Reader, message: TelegramMessage) -> bool:
    """Checks that a text is no reply, forward, agent's command or later part of another message."""
    replied = message.reply_to_message
    return (
        (replied is None or replied.forum_topic_created is not None)
        and message.forward_origin is None
        and not (
            message.text and (slash_commands.parse(message.text) or slash_commands.unescape(message.text))
        )
        and not multipart.continues_earlier(db, message)
    )


def _handle_prompt(
    tx: Tx,
    settings: Settings,
    message: TelegramMessage,
    text: str,
    workspace_id: str | None,
    *,
    forward_follows: bool,
) -> None:
    words, is_album = prompt_text.own_words(message), message.media_group_id is not None
    try:
        files = prompt_text.files(message, settings.max_download_mb)
    except Rejected as refusal:
        if not is_album:
            raise
        outbox.reply(tx, message.origin, str(refusal))  # The album goes on, and keeps this file's caption.
        files, text = (), f"{text}\n\n[{refusal}]".strip()
    if not files and not words.strip() and not is_album:
        raise Rejected("Only text, photos, files and voice notes reach the agent, so this was not passed on.")
    part = UserMessage(prompt_text.prompt_id(message, settings.bot_id), text, message.origin, files)
    key, is_text = replied_key(tx.db, message), not files and not is_album
    if key and reply_input.handle_reply(tx, settings, part, key, words if is_text else None):
        return
    if workspace_id and is_text and not forward_follows and _stands_alone(tx.db, message):
        key = approvals.question_above(tx.db, workspace_id, part.origin)
    if key and approvals.takes_reply(tx.db, key):
        if not is_text:
            raise Rejected("Answer this question in text or with a button. Nothing was passed on.")
        if not multipart.continues_paste(tx.db, message):
            multipart.finish(tx, part.origin.place, message.sender_id)
        part, forward_follows = UserMessage(part.id, words, part.origin, approval_id=key), False
    elif key and approvals.rejection(tx.db, key) is not None:
        if words.strip(" .!").casefold() in _WORDS_OF_CONSENT and not files:
            raise Rejected("To allow this, tap its button. A reply rejects it and tells the agent why.")
        if not multipart.continues_earlier(tx.db, message):
            multipart.finish(tx, part.origin.place, message.sender_id)
        part = UserMessage(part.id, words, part.origin, files, approval_id=key)
    multipart.add_part(tx, message, part, workspace_id, forward_follows=forward_follows)
