"""Reading and checking a message's `reply_markup`."""

from typing import Any

from topicbus_simulator.errors import bad_request
from topicbus_simulator.frozen import NOTHING, Json, freeze
from topicbus_simulator.params import Params, require_utf8
from topicbus_simulator.text import check_url

_ACTIONS = (
    "url",
    "callback_data",
    "copy_text",
    "web_app",
    "login_url",
    "switch_inline_query",
    "switch_inline_query_current_chat",
)


def read_markup(params: Params) -> Json:
    if not params.text("reply_markup"):
        return {}
    markup = params.json("reply_markup", "reply keyboard markup")
    if not isinstance(markup, dict):
        raise bad_request("object expected as reply markup")
    return markup


def prevents_edits(markup: Json) -> bool:
    return bool(markup.get("keyboard") or markup.get("force_reply"))


def force_reply(markup: Json) -> Json | None:
    if not markup.get("force_reply"):
        return None
    placeholder = markup.get("input_field_placeholder", "")
    if not isinstance(placeholder, str):
        raise bad_request('Field "input_field_placeholder" must be of type String')
    fields: Json = freeze(
        {"input_field_placeholder": require_utf8(placeholder), "selective": bool(markup.get("selective"))}
    )
    return fields


def inline_keyboard(markup: Json) -> list[list[Json]]:
    rows = markup.get("inline_keyboard", NOTHING)
    if not isinstance(rows, list) or not all(isinstance(row, list) for row in rows):
        raise bad_request('field "inline_keyboard" must be an Array of Arrays')
    keyboard: list[list[Json]] = freeze([[_read_button(button) for button in row] for row in rows if row])
    return keyboard


def _read_button(button: Any) -> Json:
    problem = "can't parse inline keyboard button: "
    if not isinstance(button, dict):
        raise bad_request(problem + "InlineKeyboardButton must be an Object")
    if not isinstance(button.get("text"), str):
        raise bad_request(problem + 'Can\'t find field "text"')
    for name in ("url", "callback_data", "style"):
        if not isinstance(button.get(name, ""), str):
            raise bad_request(problem + f'Field "{name}" must be of type String')
    action = next((name for name in _ACTIONS if name in button), None)
    if action is None:
        raise bad_request(problem + "Text buttons are unallowed in the inline keyboard")
    if button.get("style", "") not in ("", "primary", "success", "danger"):
        raise bad_request(problem + "Invalid button style specified")
    value = button[action]
    if action == "callback_data" and not 1 <= len(require_utf8(value).encode()) <= 64:
        raise bad_request("BUTTON_DATA_INVALID")
    if action == "url":
        value = check_url(value, "inline keyboard button URL")
    style = {"style": button["style"]} if button.get("style") else {}
    return {"text": require_utf8(button["text"]), action: value, **style}
