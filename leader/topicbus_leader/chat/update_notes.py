"""Tells `topicbus tap` what became of each update, and `topicbus trace` why one started no turn."""

import re
from collections.abc import Sequence

from topicbus_leader.chat import prompt_text
from topicbus_leader.chat.access import IgnoreReason
from topicbus_leader.model.notes import Note, NoteKind
from topicbus_leader.model.user_message import UserMessage
from topicbus_leader.store import message_index, message_parts, steps
from topicbus_leader.store.engine import Receipt
from topicbus_leader.store.steps import StepKind
from topicbus_leader.telegram.updates import TelegramMessage, Update
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.transaction import Tx

_WORD = re.compile(r"\w+")


def of_prompt(
    tx: Tx,
    message: UserMessage,
    workspace_id: str | None,
    outcome: str,
    detail: str | None = None,
    *,
    refused: str | None = None,
) -> None:
    tx.note(Note(NoteKind.UPDATE, outcome, detail, refused, message.id, workspace_id, message.origin.place))
    if refused:
        steps.add(tx, message.id, StepKind.REFUSED, refused)


def of_submitted(tx: Tx, prompts: Sequence[tuple[str, UserMessage]], receipt: Receipt) -> None:
    for workspace_id, message in prompts:
        if receipt.refusal:
            of_prompt(tx, message, workspace_id, "refused", refused=receipt.refusal.text)
        elif receipt.repeated:
            of_prompt(tx, message, workspace_id, "ignored", "it was queued before")
        else:
            of_prompt(tx, message, workspace_id, "queued")


def of_message(
    tx: Tx,
    settings: Settings,
    message: TelegramMessage,
    outcome: str,
    detail: str | None = None,
    *,
    refused: str | None = None,
) -> None:
    prompt_id = prompt_text.prompt_id(message, settings.bot_id)
    if refused and (message.text or "").startswith("/"):  # The refusal of a command may quote its argument.
        typed = {word.casefold() for word in _WORD.findall((message.text or "").partition(" ")[2])}
        refused = _WORD.sub(lambda word: "…" if word[0].casefold() in typed else word[0], refused)
    tx.note(Note(NoteKind.UPDATE, outcome, detail, refused, prompt_id, place=message.origin.place))
    # Nothing is stored for anyone else, or strangers could fill the store.
    if outcome in (StepKind.IGNORED, StepKind.REFUSED) and settings.allows(message.sender_id):
        steps.add(tx, prompt_id, StepKind(outcome), refused or detail or "")


def of_used_message(tx: Tx, settings: Settings, message: TelegramMessage) -> None:
    """Notes a message that was neither ignored nor refused, unless its prompt has a note already."""
    prompt_id = prompt_text.prompt_id(message, settings.bot_id)
    if tx.notes and isinstance(last := tx.notes[-1], Note) and last.prompt_id == prompt_id:
        return
    if message_parts.get(tx.db, message.origin.place, message.sender_id):
        of_message(tx, settings, message, "held", "more parts may follow")
    else:
        is_command = (message.text or "").startswith("/")
        of_message(tx, settings, message, "handled", "a command" if is_command else "a reply, or a last part")


def of_other(tx: Tx, settings: Settings, update: Update) -> None:
    """Notes any update but a tap, or a message that someone wrote."""
    user_id: int | None = None
    about: tuple[int, int] | None = None  # The chat and id of a user's message.
    if edited := update.edited_message:
        name, user_id, about = "an edit", edited.sender_id, (edited.chat.id, edited.message_id)
    elif reaction := update.message_reaction:
        name, user_id = "a reaction", reaction.user.id if reaction.user else 0
        about = (reaction.chat.id, reaction.message_id)
    elif update.stopped_message_generation:
        name = "a draft's Stop button"
    elif update.message:
        name = "a service message"
    else:
        tx.note(Note(NoteKind.UPDATE, "ignored", "the bot has no use for its kind"))
        return
    if user_id is not None and not settings.allows(user_id):
        tx.note(Note(NoteKind.UPDATE, "ignored", f"{name}: {IgnoreReason.NOT_ALLOWED}"))
        return
    turn_id = message_index.turn_of(tx.db, *about) if about else None
    workspace_id = message_index.workspace_of(tx.db, *about) if about else None
    tx.note(Note(NoteKind.UPDATE, "handled", name, prompt_id=turn_id, workspace_id=workspace_id))
