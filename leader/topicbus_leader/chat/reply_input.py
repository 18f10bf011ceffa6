"""Admin requests that need typed input: a button asks for it, and the user's reply completes the request."""

import re

from topicbus_leader.model.user_message import UserMessage
from topicbus_leader.store import dialogs, outbox
from topicbus_leader.store.dialogs import InputDialog
from topicbus_leader.workspaces import admin
from topicbus_protocol.messages import AdminRequest
from topicbus_shared.base.errors import Rejected
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.transaction import Tx

TARGET = "target"  # Use this as the dialog's field when the reply is the request's target.


def ask(tx: Tx, dialog: InputDialog, wanted: str) -> str:
    """Posts the dialog. Returns the toast for the tap that led to it."""
    text = f"Reply to this message with {wanted}."
    dialogs.ask_in_lane(tx, outbox.lane_of(dialog.place), dialog, text, (dialogs.CANCEL_BUTTON,))
    return "Reply to the message below."


def handle_reply(tx: Tx, settings: Settings, reply: UserMessage, key: str, text: str | None) -> bool:
    """Completes the request with the reply's text. Returns False if `key` is not of an input dialog.

    A refusal leaves the dialog open, so that the user can reply again.
    """
    dialog, verdict = dialogs.get(tx.db, key) or (None, None)
    if not isinstance(dialog, InputDialog):
        return False
    if verdict is not None:
        raise Rejected(f"Already answered: {verdict}")
    if text is None:
        raise Rejected("Answer this question in text. Nothing was done.")
    fields = {TARGET: dialog.target, **dialog.fields, dialog.field: _unquoted(text)}
    request = AdminRequest(reply.id, dialog.subject, dialog.verb, fields.pop(TARGET), fields)
    dialogs.close(tx, dialog, result := admin.execute_or_raise(tx, settings, request))
    outbox.reply(tx, reply.origin, result)
    return True


def _unquoted(text: str) -> str:
    """Drops quotes around the whole text. Users add them out of habit, since a slash command needs them."""
    return re.sub(r'\A["“„]([^"“”„]*)["”“]\Z', r"\1", text.strip())
