"""Orders that need words: a button asks for them, and the reply completes the order."""

import re

from topicbus_leader import orders
from topicbus_leader.chat import questions
from topicbus_leader.chat.incoming import Incoming
from topicbus_leader.chat.questions import Blank
from topicbus_leader.telegram import outbox
from topicbus_protocol.messages import AdminRequest
from topicbus_shared.base.errors import Rejected
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.transaction import Tx

TARGET = "target"  # In place of a field's name.


def ask(tx: Tx, blank: Blank, wanted: str) -> str:
    """Returns what to tell the user who tapped."""
    text = f"Reply to this message with {wanted}."
    questions.ask_in_lane(tx, outbox.lane_of(blank.place), blank, text, (questions.CANCEL_BUTTON,))
    return "Reply to the message below."


def take_reply(tx: Tx, settings: Settings, reply: Incoming, key: str, text: str | None) -> bool:
    """Returns whether the message that was replied to is a blank. A refusal leaves it open."""
    blank, verdict = questions.get(tx.db, key) or (None, None)
    if not isinstance(blank, Blank):
        return False
    if verdict is not None:
        raise Rejected(f"Already answered: {verdict}")
    if text is None:
        raise Rejected("Answer this question in text. Nothing was done.")
    filled = {TARGET: blank.target, **blank.fields, blank.field: _unquoted(text)}
    order = AdminRequest(reply.id, blank.subject, blank.verb, filled.pop(TARGET), filled)
    questions.close(tx, blank, result := orders.result_of(tx, settings, order))
    outbox.reply(tx, reply.origin, result)
    return True


def _unquoted(text: str) -> str:
    """A reply needs no quotes, but a command with the same words would."""
    return re.sub(r'\A["“„]([^"“”„]*)["”“]\Z', r"\1", text.strip())
