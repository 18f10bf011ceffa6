"""An agent's questions (ACP form elicitation), asked one field at a time."""

import re
from typing import Any

from topicbus_follower.runners.base import Host
from topicbus_protocol.items import Option

Value = str | int | float | bool | list[str]

_SKIP = Option("skip", "Skip")
_DECLINE = Option("decline", "Don't answer", "reject_once")


class Declined(Exception):
    pass


class Cancelled(Exception):
    pass


async def fill_in(host: Host, message: str, form: dict[str, Any]) -> dict[str, Value]:
    """`form` is the request's JSON schema."""
    fields: dict[str, dict[str, Any]] = form.get("properties") or {}
    # An optional text field that is named after a choice is that choice's "other".
    others = {
        name: other
        for name in fields
        for other, field in fields.items()
        if other.startswith(f"{name}_") and _choices(fields[name]) and not _choices(field)
        if field.get("type") == "string" and other not in form.get("required", ())
    }
    if not fields:
        await _ask(host, message, "", [Option("0", "OK", "allow_once"), _DECLINE], takes_text=False)
    answers: dict[str, Value] = {}
    for name, field in fields.items():
        if name not in others.values():
            answers |= await _field(
                host, message, name, field, others.get(name), name in form.get("required", ())
            )
    return answers


async def _field(
    host: Host, message: str, name: str, field: dict[str, Any], other: str | None, is_required: bool
) -> dict[str, Value]:
    choices = _choices(field)
    is_list = field.get("type") == "array"
    lines = [field.get("title") or ("" if choices else name), field.get("description", "")]
    lines += [
        f"{n}. {label}{f': {note}' if note else ''}"
        for n, (_, label, note) in enumerate(choices, 1)
        if note or is_list
    ]
    lines += ["For several, reply with their numbers."] * is_list
    options = [Option(str(index), label) for index, (_, label, _) in enumerate(choices)]
    options += [_DECLINE] if is_required else [_SKIP, _DECLINE]
    takes_text = not choices or is_list or other is not None
    while True:
        option_id, text = await _ask(
            host, message, "\n".join(filter(None, lines)), options, takes_text=takes_text
        )
        if option_id == _SKIP.id:
            return {}
        if option_id:
            chosen = choices[int(option_id)][0]
            return {name: [str(chosen)] if is_list else chosen}
        try:
            return {name: _parse(text, field, choices)}
        except ValueError:
            if other is not None:
                return {other: text}
            host.notify("That is not a number that fits. Please answer again.")


async def _ask(
    host: Host, title: str, detail: str, options: list[Option], *, takes_text: bool
) -> tuple[str, str]:
    choice = await host.ask(title, detail, options, is_question=True, takes_text=takes_text)
    if choice is None:
        raise Cancelled
    if choice.option_id == _DECLINE.id:
        raise Declined
    return choice.option_id, choice.text


def _choices(field: dict[str, Any]) -> list[tuple[str | bool, str, str]]:
    """(value, label, note) for each."""
    if field.get("type") == "boolean":
        return [(True, "Yes", ""), (False, "No", "")]
    source = field.get("items") or field
    titled = source.get("oneOf") or source.get("anyOf") or ()
    return [
        (each["const"], each.get("title") or each["const"], each.get("description", "")) for each in titled
    ] or [(value, value, "") for value in source.get("enum") or ()]


def _parse(text: str, field: dict[str, Any], choices: list[tuple[str | bool, str, str]]) -> Value:
    if choices:
        numbers = [int(word) for word in re.split(r"[\s,]+", text.strip())]
        if field.get("type") != "array" or not all(1 <= number <= len(choices) for number in numbers):
            raise ValueError
        return [str(choices[number - 1][0]) for number in dict.fromkeys(numbers)]
    if field.get("type") not in ("integer", "number"):
        return text
    number = int(text) if field["type"] == "integer" else float(text)
    if not field.get("minimum", -1e308) <= number <= field.get("maximum", 1e308):
        raise ValueError
    return number
