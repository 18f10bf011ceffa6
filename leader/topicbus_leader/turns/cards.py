"""A follower's cards: a result in its topic, with buttons for the next steps. The follower words them."""

from collections.abc import Sequence

from msgspec.structs import replace

from topicbus_leader.model.commands import QueueTurn
from topicbus_leader.render.notice import follower_notice
from topicbus_leader.render.split import split
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store import dialogs, outbox
from topicbus_leader.store.dialogs import CardDialog
from topicbus_leader.store.outbox import Button, SendMessage
from topicbus_leader.turns import git_actions, queue
from topicbus_protocol.items import Card, CardButton
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.db.transaction import Tx

_REPLACED = "A newer message replaces this."
_MAX_ROW_CHARS = 39  # In a longer row, a phone cuts the labels.


def show(tx: Tx, workspace_id: str, card: Card) -> None:
    if card.subject:
        dialogs.close_cards(tx, workspace_id, card.subject, _REPLACED)
    text = follower_notice(card.text)
    if card.code:
        text += Text("\n") + styled("pre", card.code.expandtabs(4))
    if card.link:
        text += f"\n{card.link}"
    if card.buttons or card.on_reply:
        dialog = CardDialog(workspace_id, card.subject, card.buttons, card.on_reply)
        dialogs.ask_in_lane(tx, workspace_id, dialog, text, _in_rows(card.buttons))
    else:
        for part in split(text):
            outbox.append(tx, workspace_id, SendMessage(part, is_silent=card.is_quiet))
    if card.file_name:
        upload = outbox.store_upload(tx, card.file_name, card.file_text.encode())
        outbox.append(tx, workspace_id, SendMessage(Text(), upload=upload, is_silent=True))


def _in_rows(buttons: Sequence[CardButton]) -> list[Button]:
    """Fills rows in order. The buttons of a row are equally wide, so its longest label counts for each."""
    choices, row = [], list[int]()
    for index, button in enumerate(buttons):
        row.append(len(button.label))
        if len(row) * max(row) > _MAX_ROW_CHARS:
            row = row[-1:]
        choices.append(Button(button.label, str(index), beside=len(row) > 1))
    return choices


def press(tx: Tx, key: str, dialog: CardDialog, choice: str) -> str | None:
    """Handles a tap on an open card. Returns the toast, or None if the card has no such button."""
    if not choice.isdecimal() or int(choice) >= len(dialog.buttons):
        return None
    button = dialog.buttons[int(choice)]
    # The card may also tell of a step that was taken, which "Cancelled" would seem to deny.
    toast = verdict = "Cancelled." if button.label == dialogs.CANCEL_BUTTON.label else f"{button.label}."
    if button.action:
        git_actions.request(tx, dialog.workspace_id, button.action)
        toast, verdict = git_actions.ON_IT, button.label
    elif button.prompt:
        turn_id = digest("card", key, choice)  # So a second tap on a card that stays open queues nothing.
        receipt = queue.enqueue(tx, QueueTurn(dialog.workspace_id, turn_id, button.prompt))
        if receipt.refusal:
            raise Rejected(receipt.refusal.text)
        toast = verdict = "Already handed to the agent." if receipt.repeated else "Handed to the agent."
    if not button.keeps_open:
        dialogs.close(tx, dialog, verdict, is_shown=not button.action)  # An action's result follows.
    return toast


def take_reply(tx: Tx, dialog: CardDialog, verdict: str | None, text: str | None) -> bool:
    """Gives a reply to the card that asks for one. Returns False if the reply is an ordinary prompt."""
    # To correct a reply, people reply to the same card again, though their first reply has replaced it.
    if dialog.on_reply is None or verdict not in (None, _REPLACED):
        return False
    if text is None:
        raise Rejected("Reply to this in text. Nothing was done.")
    action = replace(dialog.on_reply, argument=f"{dialog.on_reply.argument}\n{text}")
    git_actions.request(tx, dialog.workspace_id, action)
    return True
