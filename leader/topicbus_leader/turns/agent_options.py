"""/model, /mode and /sessions. Only the agent knows what it offers, so its follower is asked."""

from topicbus_leader.store import bindings, dialogs, followers, outbox
from topicbus_leader.store.outbox import Button
from topicbus_leader.turns import agent_session
from topicbus_protocol import capabilities
from topicbus_protocol.items import MAX_OPTIONS, ListOrSetOption, OptionsListed
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.base.text import clip
from topicbus_shared.db.transaction import Tx


def request(tx: Tx, workspace_id: str, what: str, value: str | None) -> None:
    bindings.require(tx.db, workspace_id)
    link = followers.get(tx.db, workspace_id)
    if not link.can(capabilities.TUNING):
        raise Rejected(f"This follower has no {what} to choose.")
    if link.is_away:
        raise Rejected("This workspace is offline. Try again when it is back.")
    followers.deliver(tx, workspace_id, ListOrSetOption(what, value))


def offered(tx: Tx, workspace_id: str, offer: OptionsListed) -> None:
    names = {option.id: clip(" ".join(option.name.split()) or option.id, 60) for option in offer.options}
    if offer.was_set:
        outbox.post(tx, workspace_id, f"The {offer.what} is now {names.get(offer.current, offer.current)}.")
    elif not names:
        outbox.post(tx, workspace_id, f"This agent offers no {offer.what} to choose.")
    else:
        choices = [
            Button(f"{'✓ ' * (value == offer.current)}{name}", str(n))
            for n, (value, name) in enumerate(names.items())
        ]
        question = dialogs.OptionDialog(workspace_id, offer.what, tuple(names.items()))
        text = (
            "Resume which session? A running turn is stopped."
            if offer.what == "session"
            else f"Which {offer.what}?"
        )
        if len(names) >= MAX_OPTIONS:
            text += f" These are the first {MAX_OPTIONS}; /{offer.what} NAME picks any."
        dialogs.ask_in_lane(tx, workspace_id, question, text, [*choices, dialogs.CANCEL_BUTTON])


def pick(tx: Tx, question: dialogs.OptionDialog, index: int) -> str | None:
    if index >= len(question.options):
        return None
    value, name = question.options[index]
    if question.what == "session":
        bindings.require(tx.db, question.workspace_id)
        agent_session.request(tx, question.workspace_id, digest(value, tx.now), value)
    else:
        request(tx, question.workspace_id, question.what, value)
    return f"✅ {name}"
