"""What an allowed user's message is: a slash command, the reply to a dialog or an approval, or a prompt."""

import functools
import itertools

from msgspec.structs import replace

from topicbus_leader.chat import (
    addressing,
    formatting,
    message_files,
    multipart,
    open_menu,
    prompt_text,
    race_command,
    reply_input,
    slash_commands,
    target,
)
from topicbus_leader.chat.access import IgnoreReason
from topicbus_leader.chat.slash_commands import Invocation, ParsedCommand
from topicbus_leader.model.context import LeaderContext
from topicbus_leader.model.user_message import UserMessage
from topicbus_leader.render.text import Text
from topicbus_leader.store import bot_state, dialogs, followers, message_index, outbox
from topicbus_leader.telegram.updates import TelegramMessage
from topicbus_leader.turns import approvals
from topicbus_protocol import capabilities
from topicbus_protocol.items import PromptFile
from topicbus_shared.base.errors import Rejected
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.transaction import Reader, Tx

_WORDS_OF_CONSENT = ("y", "yes", "yes please", "yep", "ok", "okay", "sure", "allow", "go", "go ahead", "👍")
_STEER = "steer"  # Its argument is a prompt. Other commands take names, which must stay plain.
_NO_SCHEDULED_FILES = (
    "Nothing was scheduled or passed on: a schedule cannot have files. "
    "Send the file first, and name it in the schedule's text."
)


def handle(
    tx: Tx, context: LeaderContext, message: TelegramMessage, *, forward_follows: bool
) -> IgnoreReason | None:
    """Acts on one message, or returns why not. Raises `Rejected` with the reply if it cannot be used."""
    settings = context.settings
    workspace_id = target.workspace_for(tx.db, message, settings.bot_id)
    if _gives_race_a_prompt(tx.db, message):
        _handle_race(tx, settings, message, workspace_id, forward_follows=forward_follows)
    elif _schedules_a_file(tx.db, message):
        multipart.finish(tx, message.origin.place, message.sender_id)
        outbox.reply(tx, message.origin, _NO_SCHEDULED_FILES)
        part, _ = _read_part(tx.db, settings, message, workspace_id)
        multipart.add_part(tx, message, part, workspace_id, is_ignored=True)  # With the rest of its album.
    elif parsed := _own_command(tx.db, message):
        _handle_command(tx, context, message, workspace_id, parsed)
    elif reason := _reason_to_ignore(tx.db, settings, message):
        part, _ = _read_part(tx.db, settings, message, workspace_id)
        multipart.add_part(tx, message, part, workspace_id, is_ignored=True)
        return reason
    else:
        _handle_prompt(tx, settings, message, workspace_id, forward_follows=forward_follows)
    return None


def edit_schedule(tx: Tx, context: LeaderContext, message: TelegramMessage) -> None:
    """Runs a message that made a schedule again, as edited. That replaces the schedule."""
    try:
        with tx.attempt():
            parsed = _own_command(tx.db, message)
            if parsed is None or parsed.name not in ("schedule", "digest") or not parsed.argument:
                raise Rejected("To remove it, tap Remove or react with 👎.")
            handle(tx, context, message, forward_follows=False)
    except Rejected as refusal:
        outbox.reply(tx, message.origin, f"The schedule stays as it was. {refusal}")


def text_of(db: Reader, settings: Settings, message: TelegramMessage) -> str:
    """Builds the text of the prompt that this message is by itself."""
    heading = prompt_text.sender_line(settings, message)
    return prompt_text.compose(message, reply_picks_workspace=not bot_state.has_topics(db), heading=heading)


def replied_key(db: Reader, message: TelegramMessage) -> str | None:
    """Finds the id of the approval, or the key of the dialog, that this message replies to."""
    if (replied := message.reply_to_message) is None:
        return None
    # A copy whose send had an unknown result is not in the index, but its buttons carry the key.
    for button in itertools.chain.from_iterable(replied.reply_markup.inline_keyboard):
        prefix, *parts = button.callback_data.split(":")
        if prefix in (approvals.BUTTON_PREFIX, dialogs.BUTTON_PREFIX) and parts:
            return parts[0]
    ref = message_index.ref_of(db, message.chat.id, replied.message_id)
    return ref or dialogs.key_by_question(db, message.origin.place, replied.text or "")


def _own_command(db: Reader, message: TelegramMessage) -> ParsedCommand | None:
    """Parses one of the bot's slash commands. One in the middle of a long paste is just its text."""
    if not prompt_text.starts_with_command(message):
        return None
    parsed = slash_commands.parse_own_command(message.text or "", bot_state.username(db))
    return None if parsed and parsed.argument and multipart.continues_paste(db, message) else parsed


def _handle_command(
    tx: Tx, context: LeaderContext, message: TelegramMessage, workspace_id: str | None, parsed: ParsedCommand
) -> None:
    """Runs a command, unless the client may have split it: half of one must not run, nor its rest prompt."""
    multipart.finish(tx, message.origin.place, message.sender_id)
    request_id, argument = prompt_text.prompt_id(message, context.settings.bot_id), parsed.argument
    formatted, steers = _formatted_argument(message), parsed.name == _STEER
    if argument and steers:
        argument = _argument_as_prompt(tx.db, context.settings, message, formatted)
    part = UserMessage(request_id, argument, message.origin, steers=steers)
    if not multipart.may_be_split(message):
        as_prompt = functools.partial(_argument_as_prompt, tx.db, context.settings, message)
        call = Invocation(
            context, request_id, message.origin, workspace_id, argument, formatted, message.date, as_prompt
        )
        slash_commands.COMMANDS[parsed.name].run(tx, call)
    elif steers:
        multipart.add_part(tx, message, part, workspace_id, words=formatted)
    else:
        refusal = (
            f"Nothing was done: Telegram may have split a /{parsed.name} this long. "
            f"Keep it under {multipart.MAYBE_SPLIT:,} characters."
        )
        outbox.reply(tx, message.origin, refusal)
        multipart.add_part(tx, message, part, workspace_id, is_ignored=True)


def _schedules_a_file(db: Reader, message: TelegramMessage) -> bool:
    """Checks for /schedule as a caption. As an ordinary prompt, what is meant for later would run now."""
    if not message.caption or not prompt_text.starts_with_command(message):
        return False
    parsed = slash_commands.parse_own_command(message.caption, bot_state.username(db))
    return parsed is not None and parsed.name == "schedule"


def _gives_race_a_prompt(db: Reader, message: TelegramMessage) -> bool:
    """Checks for /race with words. Like any prompt, those may be a file's caption, or a paste's start."""
    if not prompt_text.starts_with_command(message) or multipart.continues_paste(db, message):
        return False
    parsed = slash_commands.parse_own_command(prompt_text.plain_words(message), bot_state.username(db))
    return parsed is not None and parsed.name == race_command.NAME and bool(parsed.argument)


def _handle_race(
    tx: Tx, settings: Settings, message: TelegramMessage, workspace_id: str | None, *, forward_follows: bool
) -> None:
    multipart.finish(tx, message.origin.place, message.sender_id)
    part, refusals = _read_part(tx.db, settings, message, workspace_id)
    if refusals and message.media_group_id is None:
        raise Rejected(refusals[0])
    heading, words = race_command.read(prompt_text.own_words(message), settings)
    quote = prompt_text.replied_text(message, reply_picks_workspace=not bot_state.has_topics(tx.db))
    _, notes = _replied_files(tx.db, settings, message, workspace_id)
    text = prompt_text.paragraphs(quote, formatting.to_markdown(words), *(f"[{n}]" for n in refusals + notes))
    part = replace(part, text=prompt_text.sender_line(settings, message) + text, race=heading)
    multipart.add_part(tx, message, part, workspace_id, forward_follows=forward_follows, words=words)


def _formatted_argument(message: TelegramMessage) -> Text:
    words = prompt_text.own_words(message)
    argument = "".join(words.text.split(maxsplit=1)[1:])
    return words.cut(len(words.text) - len(argument), len(words.text))


def _argument_as_prompt(db: Reader, settings: Settings, message: TelegramMessage, argument: Text) -> str:
    quote = prompt_text.replied_text(message, reply_picks_workspace=not bot_state.has_topics(db))
    has_file = message_files.files_in(message.replied or message.external_reply or message)
    note = "[The file in the quote is not attached.]" if has_file else ""
    text = prompt_text.paragraphs(quote, formatting.to_markdown(argument).strip(), note)
    return prompt_text.sender_line(settings, message) + text


def _reason_to_ignore(db: Reader, settings: Settings, message: TelegramMessage) -> IgnoreReason | None:
    """Says whom else the message is for. A later part with no words of its own goes where the first went."""
    earlier = multipart.earlier_parts(db, message)
    if earlier and (
        message.forward_origin is not None
        or not prompt_text.plain_words(message)
        or multipart.continues_paste(db, message)
    ):
        return IgnoreReason.PART_OF_IGNORED if earlier.is_ignored else None
    return addressing.reason_to_ignore(db, message, settings.bot_id)


def _read_part(
    db: Reader, settings: Settings, message: TelegramMessage, workspace_id: str | None
) -> tuple[UserMessage, list[str]]:
    """Reads a message as a prompt, or a part of one. Also returns why any file of its own was left out."""
    earlier = multipart.earlier_parts(db, message)
    # Each part of an album or a paste repeats what it replies to.
    with_reply = not (earlier and (earlier.album or multipart.continues_paste(db, message)))
    text = prompt_text.compose(
        message,
        reply_picks_workspace=not bot_state.has_topics(db),
        heading="" if earlier else prompt_text.sender_line(settings, message),
        with_reply=with_reply,
    )
    files, refusals = _own_files(settings, message)
    replied_files, notes = _replied_files(db, settings, message, workspace_id) if with_reply else ((), [])
    text = prompt_text.paragraphs(text, *(f"[{note}]" for note in refusals + notes))
    request_id = prompt_text.prompt_id(message, settings.bot_id)
    return UserMessage(request_id, text, message.origin, files + replied_files), refusals


def _own_files(settings: Settings, message: TelegramMessage) -> tuple[tuple[PromptFile, ...], list[str]]:
    """Lists the message's files that can be downloaded, and why the others cannot."""
    found = [(each.file, each.excess(settings.max_download_mb)) for each in message_files.files_in(message)]
    return tuple(file for file, excess in found if not excess), [excess for _, excess in found if excess]


def _replied_files(
    db: Reader, settings: Settings, message: TelegramMessage, workspace_id: str | None
) -> tuple[tuple[PromptFile, ...], list[str]]:
    """Lists the files that a message replies to, and why any is left out. That never stops the prompt."""
    replied = message.replied or message.external_reply
    files, notes = [], []
    for found in message_files.files_in(replied) if replied else ():
        if excess := found.excess(settings.max_download_mb):
            notes.append(excess)
        elif workspace_id and followers.get(db, workspace_id).lacks(capabilities.FILES):
            notes.append(f"{found.file.name} was not passed on: this workspace's follower takes no files.")
        else:  # What a quoted voice note says must not pass for the user's own words.
            files.append(
                replace(found.file, role="quoted_voice") if found.file.role == "voice" else found.file
            )
    return tuple(files), notes


def _stands_alone(db: Reader, message: TelegramMessage) -> bool:
    """Checks that a text is no reply, forward, agent's command or later part of another message."""
    return not (
        message.is_reply
        or message.forward_origin is not None
        or prompt_text.starts_with_command(message)
        or multipart.earlier_parts(db, message)
    )


def _handle_prompt(
    tx: Tx, settings: Settings, message: TelegramMessage, workspace_id: str | None, *, forward_follows: bool
) -> None:
    words, is_album = prompt_text.plain_words(message), message.media_group_id is not None
    part, refusals = _read_part(tx.db, settings, message, workspace_id)
    if refusals and not is_album:
        raise Rejected(refusals[0])
    for refusal in refusals:
        outbox.reply(tx, message.origin, refusal)  # The album goes on, and keeps this file's caption.
    files, _ = _own_files(settings, message)
    if not files and not words.strip() and not is_album:
        raise Rejected("Only text, photos, files and voice notes reach the agent, so this was not passed on.")
    key, is_text = replied_key(tx.db, message), not files and not is_album
    if (
        key
        and is_text
        and (stored := dialogs.get(tx.db, key))
        and isinstance(stored.dialog, dialogs.RepositoryDialog)
    ):
        open_menu.search_again(tx, part.id, part.origin, stored.dialog, words)
        return
    if key and reply_input.handle_reply(tx, settings, part, key, words if is_text else None):
        return
    if workspace_id and is_text and not forward_follows and _stands_alone(tx.db, message):
        key = approvals.question_above(tx.db, workspace_id, part.origin)
    if key and approvals.takes_reply(tx.db, key):
        if not is_text:
            raise Rejected("Answer this question in text or with a button. Nothing was passed on.")
        if not multipart.continues_paste(tx.db, message):
            multipart.finish(tx, part.origin.place, message.sender_id)
        part, forward_follows = UserMessage(part.id, _as_answer(message), part.origin, approval_id=key), False
    elif key and approvals.rejection(tx.db, key) is not None:
        if words.strip(" .!").casefold() in _WORDS_OF_CONSENT and not files:
            raise Rejected("To allow this, tap its button. A reply rejects it and tells the agent why.")
        reason = formatting.to_markdown(prompt_text.as_written(message))
        if not multipart.earlier_parts(tx.db, message):
            multipart.finish(tx, part.origin.place, message.sender_id)
            # The agent knows its own request, so only a part that the user marked is quoted.
            quote = prompt_text.marked_part(message)
            reason = prompt_text.sender_line(settings, message) + prompt_text.paragraphs(reason, quote)
        part = UserMessage(part.id, reason, part.origin, files, approval_id=key)
    multipart.add_part(tx, message, part, workspace_id, forward_follows=forward_follows)


def _as_answer(message: TelegramMessage) -> str:
    """Words the answer to a question. A form may need an exact value, so one that is all code stays bare."""
    words = prompt_text.as_written(message)
    return words.text if prompt_text.is_one_value(words) else formatting.to_markdown(words)
