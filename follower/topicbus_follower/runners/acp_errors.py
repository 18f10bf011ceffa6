"""Puts an ACP agent's error into words. Agents wrap their model's error in layers of JSON."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

_FILLER = "Internal error"  # JSON-RPC's name for any failure, which says nothing.
_WORDY_FIELDS = ("message", "details", "error")
# "429: …", "API Error: 402 …", "Request rejected (429)", "last status: 429", "unexpected status 402"
_HTTP_STATUS = re.compile(r"(?:^|API Error: |rejected \(|\bstatus:? )([45]\d\d)(?=[ :)]|$)")
_URL_NOTE = re.compile(r", url: http\S+(?:, [\w -]+: \S+)*$")  # Codex adds the address and request ids.


class AgentError(Struct, frozen=True):
    """An error as the agent gave it: in its reply to a request, or in some way of its own."""

    message: str
    code: int = 0  # JSON-RPC's. Gemini puts the HTTP status here.
    data: object = None
    needs_sign_in: bool = False  # The agent says so itself.
    shown: str = ""  # The message text that the agent also sent it as, if any.

    @property
    def words(self) -> str:
        return _URL_NOTE.sub("", in_words(self.message, self.data))

    @property
    def http_status(self) -> int:
        """The status that the model answered with. It is 0 if the agent does not say."""
        if 400 <= self.code < 600:
            return self.code
        return int(found[1]) if (found := _HTTP_STATUS.search(self.words)) else 0

    def field(self, name: str) -> object:
        return self.data.get(name) if isinstance(self.data, dict) else None


def in_words(message: str, data: object = None) -> str:
    """Collects the sentences from an error's message and data, each once."""
    found = list(dict.fromkeys(filter(None, _sentences([message, data]))))
    whole = [text for text in found if not any(text in other for other in found if other != text)]
    return "\n".join(whole) or message


def without_repeat(messages: Sequence[str], explanation: str, shown: str = "") -> str:
    """Joins a failed turn's messages, without an end that is `shown` or only repeats the explanation."""
    if shown := shown.strip():  # It may have run into the message before it.
        return "\n\n".join(messages).rstrip().removesuffix(shown).rstrip()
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
    """Replaces the JSON in a text, as in `API Error: 400 {…}`, with the sentences in it."""
    start, words = text.find("{"), ""
    if start >= 0:
        with contextlib.suppress(ValueError, RecursionError):
            body, end = json.JSONDecoder().raw_decode(text, start)
            if words := " ".join(dict.fromkeys(filter(None, _sentences(body)))):
                rest = text[end:].removeprefix("]")
                words = (words.removesuffix(".") if rest.startswith(".") else words) + rest
    yield f"{text[:start].rstrip('[ ')} {words}".strip() if words else text
