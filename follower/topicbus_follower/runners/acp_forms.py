"""An agent's questions (ACP form elicitation), asked one field at a time."""

import re
from typing import Any, NamedTuple

from topicbus_follower.runners.base import Host, TooLongToShow
from topicbus_protocol.items import ApprovalAnswer, Option

FormValue = str | int | float | bool | list[str]

_SKIP = Option("skip", "Skip")
_DECLINE = Option("decline", "Don't answer", "reject_once")


class FormDeclined(Exception):
    """The user chose not to answer the form."""


class FormCancelled(Exception):
    """The turn ended before the user had answered the form."""


class _FieldChoice(NamedTuple):
    value: str | bool
    label: str
    description: str = ""


async def fill_in(host: Host, message: str, form: dict[str, Any]) -> dict[str, FormValue]:
    """Asks the user for each field of a form, which is given as a JSON schema. Returns the answers."""
    fields: dict[str, dict[str, Any]] = form.get("properties") or {}
    # An optional text field such as `colour_other` holds the free-text answer to the choice field `colour`.
    # The two are asked as one question.
    other_fields = {
        name: other
        for name in fields
        for other, field in fields.items()
        if other.startswith(f"{name}_") and _choices(fields[name]) and not _choices(field)
        if field.get("type") == "string" and other not in form.get("required", ())
    }
    if not fields:
        await _ask(host, message, "", [Option("0", "OK", "allow_once"), _DECLINE], takes_text=False)
    answers: dict[str, FormValue] = {}
    for name, field in fields.items():
        if name not in other_fields.values():
            answers |= await _ask_field(
                host, message, name, field, other_fields.get(name), name in form.get("required", ())
            )
    return answers


async def _ask_field(
    host: Host, message: str, name: str, field: dict[str, Any], other: str | None, is_required: bool
) -> dict[str, FormValue]:
    """Asks until the answer fits the field. Text that does not fit goes in the field `other`, if given."""
    choices = _choices(field)
    is_list = field.get("type") == "array"
    lines = [field.get("title") or ("" if choices else name), field.get("description", "")]
    lines = [line for line in dict.fromkeys(lines) if line != message]
    lines += [
        f"{number}. {label}{f': {description}' if description else ''}"
        for number, (_, label, description) in enumerate(choices, 1)
        if description or is_list
    ]
    if is_list:
        lines.append("For several, reply with their numbers.")
    options = [Option(str(index), choice.label) for index, choice in enumerate(choices)]
    options += [_DECLINE] if is_required else [_SKIP, _DECLINE]
    takes_text = not choices or is_list or other is not None
    while True:
        answer = await _ask(host, message, "\n".join(filter(None, lines)), options, takes_text=takes_text)
        if answer.option_id == _SKIP.id:
            return {}
        if answer.option_id:
            chosen = choices[int(answer.option_id)].value
            return {name: [str(chosen)] if is_list else chosen}
        try:
            return {name: _parse_answer(answer.text, field, choices)}
        except ValueError:
            if other is not None:
                return {other: answer.text}
            host.notify("That is not a number that fits. Please answer again.")


async def _ask(
    host: Host, title: str, detail: str, options: list[Option], *, takes_text: bool
) -> ApprovalAnswer:
    try:
        answer = await host.ask(title, detail, options, is_question=True, takes_text=takes_text)
    except TooLongToShow:
        raise FormDeclined from None
    if answer is None:
        raise FormCancelled
    if answer.option_id == _DECLINE.id:
        raise FormDeclined
    return answer


def _choices(field: dict[str, Any]) -> list[_FieldChoice]:
    """Lists the values that a field offers. A field for free text or a number offers none."""
    if field.get("type") == "boolean":
        return [_FieldChoice(True, "Yes"), _FieldChoice(False, "No")]
    source = field.get("items") or field
    titled = source.get("oneOf") or source.get("anyOf") or ()
    return [
        _FieldChoice(entry["const"], entry.get("title") or entry["const"], entry.get("description", ""))
        for entry in titled
    ] or [_FieldChoice(value, value) for value in source.get("enum") or ()]


def _parse_answer(text: str, field: dict[str, Any], choices: list[_FieldChoice]) -> FormValue:
    """Reads a typed answer as the field's value. Raises `ValueError` if it does not fit."""
    if choices:
        numbers = [int(word) for word in re.split(r"[\s,]+", text.strip())]
        if field.get("type") != "array" or not all(1 <= number <= len(choices) for number in numbers):
            raise ValueError
        return [str(choices[number - 1].value) for number in dict.fromkeys(numbers)]
    if field.get("type") not in ("integer", "number"):
        return text  # The agent chooses the types. Any that is not a number is passed on as text.
    number = int(text) if field["type"] == "integer" else float(text)
    if not field.get("minimum", -1e308) <= number <= field.get("maximum", 1e308):
        raise ValueError
    return number
