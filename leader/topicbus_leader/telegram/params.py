"""Builds the Bot API parameters that carry a message's text, buttons and reply."""

from collections.abc import Sequence

from topicbus_leader.model.address import Origin, Place, is_group
from topicbus_leader.render.text import Text
from topicbus_leader.store.outbox import Button

_ROW_CHARS = 30  # Up to three buttons stand side by side if their labels fit in this.


def text(content: Text) -> dict[str, object]:
    return {
        "text": content.text,
        "entities": content.entities() or None,
        "link_preview_options": {"is_disabled": True},
    }


def keyboard(buttons: Sequence[Button]) -> dict[str, object]:
    all_fit = len(buttons) <= 3 and sum(len(button.label) for button in buttons) <= _ROW_CHARS
    rows: list[list[dict[str, str]]] = []
    for button in buttons:
        if not rows or not (all_fit or button.beside):
            rows.append([])
        style = {"style": button.style} if button.style else {}
        rows[-1].append({"text": button.label, "callback_data": button.data} | style)
    return {"reply_markup": {"inline_keyboard": rows} if rows else None}


def address(place: Place, reply_to: Origin | None = None) -> dict[str, object]:
    """Says where a message goes. It is a reply only if the user's message is in the same place."""
    where: dict[str, object] = {"chat_id": place.chat_id, "message_thread_id": place.thread_id}
    if reply_to is not None and reply_to.place == place:
        where["reply_parameters"] = {"message_id": reply_to.message_id, "allow_sending_without_reply": True}
    return where


def force_reply(hint: str, chat_id: int) -> dict[str, object]:
    """Makes the user's next message a reply. Telegram takes a hint of up to 64 characters.

    In a group, `selective` limits that to the users whom the message mentions or replies to.
    """
    markup = {"force_reply": True, "input_field_placeholder": hint[:64], "selective": is_group(chat_id)}
    return {"reply_markup": markup}
