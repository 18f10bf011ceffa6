"""Admin requests that need typed input: a button asks for it, and the user's reply completes the request."""

import re

from msgspec.structs import replace

from topicbus_leader.chat import race_command
from topicbus_leader.model.user_message import UserMessage
from topicbus_leader.store import dialogs, outbox
from topicbus_leader.store.dialogs import InputDialog
from topicbus_leader.telegram.updates import CallbackQuery
from topicbus_leader.turns import cards, request_card
from topicbus_leader.workspaces import admin
from topicbus_protocol.messages import AdminRequest
from topicbus_shared.base.errors import Rejected
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.transaction import Tx

TARGET = "target"  # Use this as the dialog's field when the reply is the request's target.

_CANCEL_WORDS = ("cancel", "/cancel")  # A message that forces a reply can have no Cancel button.


def ask(tx: Tx, tap: CallbackQuery, dialog: InputDialog, wanted: str) -> str:
    """Posts the dialog. Returns the toast for the tap that led to it."""
    dialogs.ask_for_reply(tx, replace(dialog, question=f"{tap.reply_request} with {wanted}, or “cancel”."))
    return "Reply to the message below."


def handle_reply(tx: Tx, settings: Settings, reply: UserMessage, key: str, text: str | None) -> bool:
    """Completes the request with the reply's text. Returns False if `key` is not of an input dialog.

    A refusal leaves the dialog open and forces a reply again, or the next try would go to the agent.
    """
    dialog, verdict = dialogs.get(tx.db, key) or (None, None)
    if isinstance(dialog, dialogs.CardDialog):
        return cards.take_reply(tx, dialog, verdict, text)
    if isinstance(dialog, dialogs.RaceRetryDialog) and verdict is None:
        race_command.take_reply(tx, settings, dialog, reply, text)
        return True
    if not isinstance(dialog, InputDialog):
        request_card.refuse_stray_reply(tx.db, key, reply.origin.place)
        return False
    if verdict is not None:
        raise Rejected(f"Already answered: {verdict}")
    try:
        with tx.attempt():
            result = _complete(tx, settings, reply.id, dialog, text)
    except Rejected as refusal:
        if not dialog.question:
            raise
        dialogs.ask_for_reply(tx, dialog, str(refusal), reply.origin)
    else:
        dialogs.close(tx, dialog, result)
        outbox.reply(tx, reply.origin, result)
    return True


def unquoted(text: str) -> str:
    """Drops quotes around the whole text. Users add them out of habit, since a slash command needs them."""
    return re.sub(r'\A["“„]([^"“”„]*)["”“]\Z', r"\1", text.strip())


def _complete(tx: Tx, settings: Settings, request_id: str, dialog: InputDialog, text: str | None) -> str:
    if text is None:
        raise Rejected("Answer this question in text. Nothing was done.")
    if text.strip(' .!“”"').casefold() in _CANCEL_WORDS:
        return "Cancelled."
    fields = {TARGET: dialog.target, **dialog.fields, dialog.field: unquoted(text)}
    request = AdminRequest(request_id, dialog.subject, dialog.verb, fields.pop(TARGET), fields)
    return admin.execute_or_raise(tx, settings, request)
