"""The parameters that carry a message's text and buttons. Pure."""

from collections.abc import Sequence

from topicbus_leader.render.text import Text
from topicbus_leader.store.outbox import Button

_ROW_CHARS = 30  # Buttons whose labels fit in this stand side by side.


def text(content: Text) -> dict[str, object]:
    return {
        "text": content.text,
        "entities": content.entities() or None,
        "link_preview_options": {"is_disabled": True},
    }


def keyboard(buttons: Sequence[Button]) -> dict[str, object] | None:
    all_fit = len(buttons) <= 3 and sum(len(button.label) for button in buttons) <= _ROW_CHARS
    rows: list[list[dict[str, str]]] = []
    for button in buttons:
        if not rows or not (all_fit or button.beside):
            rows.append([])
        style = {"style": button.style} if button.style else {}
        rows[-1].append({"text": button.label, "callback_data": button.data} | style)
    return {"inline_keyboard": rows} if rows else None
