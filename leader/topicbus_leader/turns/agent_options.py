"""/model, /effort, /mode and /sessions. Only the agent knows what it offers, so its follower is asked."""

from topicbus_leader.store import bindings, dialogs, followers, outbox
from topicbus_leader.store.outbox import Button
from topicbus_leader.turns import agent_session
from topicbus_protocol import capabilities
from topicbus_protocol.items import MAX_OPTIONS, ListOrSetOption, OptionsListed
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.base.text import clip
from topicbus_shared.db.transaction import Tx

SESSION = "session"


def request(tx: Tx, workspace_id: str, option_kind: str, value: str | None) -> None:
    """Asks the follower to set the "model", "effort" or "mode". With no value, it lists the choices."""
    bindings.require(tx.db, workspace_id)
    follower = followers.get(tx.db, workspace_id)
    if not follower.can(capabilities.AGENT_OPTIONS):
        raise Rejected(f"This follower has no {option_kind} to choose.")
    if follower.is_away:
        raise Rejected("This workspace is offline. Try again when it is back.")
    followers.deliver(tx, workspace_id, ListOrSetOption(option_kind, value))


def show(tx: Tx, workspace_id: str, listed: OptionsListed) -> None:
    """Posts the follower's answer: what is now set, or a dialog of the choices."""
    kind = listed.what
    names = {option.id: clip(" ".join(option.name.split()) or option.id, 60) for option in listed.options}
    if listed.was_set:
        outbox.post(tx, workspace_id, f"The {kind} is now {names.get(listed.current, listed.current)}.")
        return
    if not names:
        outbox.post(tx, workspace_id, f"This agent offers no {kind} to choose.")
        return
    choices = [
        Button(f"✓ {name}" if value == listed.current else name, str(index))
        for index, (value, name) in enumerate(names.items())
    ]
    text = "Resume which session? A running turn is stopped." if kind == SESSION else f"Which {kind}?"
    if kind != SESSION and not listed.current:
        text += " The agent has not said which one is in force now."
    if len(names) >= MAX_OPTIONS:
        text += f" These are the first {MAX_OPTIONS}; /{kind} NAME picks any."
    dialog = dialogs.OptionDialog(workspace_id, kind, tuple(names.items()))
    dialogs.ask_in_lane(tx, workspace_id, dialog, text, [*choices, dialogs.CANCEL_BUTTON])


def choose(tx: Tx, dialog: dialogs.OptionDialog, index: int) -> str | None:
    """Handles a tap on a choice. Returns the verdict, or None if the dialog has no such choice."""
    if index >= len(dialog.options):
        return None
    value, name = dialog.options[index]
    if dialog.option_kind == SESSION:
        bindings.require(tx.db, dialog.workspace_id)
        agent_session.request_replacement(tx, dialog.workspace_id, digest(value, tx.now), value)
    else:
        request(tx, dialog.workspace_id, dialog.option_kind, value)
    return f"✅ {name}"
