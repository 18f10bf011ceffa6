"""Orders that need words: a button asks for them, and the reply completes the order."""

import re

from topicbus_leader.model.user_message import UserMessage
from topicbus_leader.store import dialogs, outbox
from topicbus_leader.store.dialogs import InputDialog
from topicbus_leader.workspaces import admin
from topicbus_protocol.messages import AdminRequest
from topicbus_shared.base.errors import Rejected
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.transaction import Tx

TARGET = "target"  # In place of a field's name.


def ask(tx: Tx, blank: InputDialog, wanted: str) -> str:
    """Returns what to tell the user who tapped."""
    text = f"Reply to this message with {wanted}."
    dialogs.ask_in_lane(tx, outbox.lane_of(blank.place), blank, text, (dialogs.CANCEL_BUTTON,))
    return "Reply to the message below."


def take_reply(tx: Tx, settings: Settings, reply: UserMessage, key: str, text: str | None) -> bool:
    """Returns whether the message that was replied to is a blank. A refusal leaves it open."""
    blank, verdict = dialogs.get(tx.db, key) or (None, None)
    if not isinstance(blank, InputDialog):
        return False
    if verdict is not None:
        raise Rejected(f"Already answered: {verdict}")
    if text is None:
        raise Rejected("Answer this question in text. Nothing was done.")
    filled = {TARGET: blank.target, **blank.fields, blank.field: _unquoted(text)}
    order = AdminRequest(reply.id, blank.subject, blank.verb, filled.pop(TARGET), filled)
    dialogs.close(tx, blank, result := admin.result_of(tx, settings, order))
    outbox.reply(tx, reply.origin, result)
    return True


def _unquoted(text: str) -> str:
    """A reply needs no quotes, but a command with the same words would."""
    return re.sub(r'\A["“„]([^"“”„]*)["”“]\Z', r"\1", text.strip())
