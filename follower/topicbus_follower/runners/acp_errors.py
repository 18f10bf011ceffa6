"""Puts an ACP agent's error into words. Agents wrap their model's error in layers of JSON."""

import contextlib
import json
from collections.abc import Iterator, Sequence

_FILLER = "Internal error"  # JSON-RPC's name for any failure, which says nothing.
_WORDY_FIELDS = ("message", "details", "error")


def in_words(message: str, data: object = None) -> str:
    """Collects the sentences from an error's message and data, each once."""
    found = list(dict.fromkeys(filter(None, _sentences([message, data]))))
    whole = [text for text in found if not any(text in other for other in found if other != text)]
    return "\n".join(whole) or message


def without_repeat(messages: Sequence[str], explanation: str) -> str:
    """Joins a failed turn's messages. A last one that only repeats the error is dropped."""
    if messages and in_words(messages[-1]) in explanation:
        messages = messages[:-1]
    return "\n\n".join(messages)


def _sentences(value: object) -> Iterator[str]:
    match value:
        case str():
            yield from _unwrap(value.removeprefix(_FILLER).removeprefix(":").strip())
        case list():
            for item in value:
                yield from _sentences(item)
        case dict():
            yield from _sentences([value.get(field) for field in _WORDY_FIELDS])
        case _:
            pass


def _unwrap(text: str) -> Iterator[str]:
    """Replaces the JSON that ends a text, as in `API Error: 400 {…}`, with the sentences in it."""
    start, words = text.find("{"), ""
    if start >= 0:
        with contextlib.suppress(ValueError):
            words = " ".join(_sentences(json.loads(text[start:].removesuffix("]"))))
    yield f"{text[:start].rstrip('[ ')} {words}".strip() if words else text
