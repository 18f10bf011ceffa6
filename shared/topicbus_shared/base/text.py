"""Making other people's text safe to show and to store."""

import re
from collections.abc import Mapping

_TOKEN = re.compile(r"[0-9]{5,16}(?::|%3[Aa])[A-Za-z0-9_-]{30,}")
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_ANSI = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")

_secrets: dict[str, str] = {}  # Each value that this process hides, with what shows in its place.


def add_secrets(variables: Mapping[str, str]) -> None:
    """Has `hide_secrets` and `redact` hide these variables' values from now on."""
    _secrets.update({value: f"<{name}>" for name, value in variables.items()})


def hide_secrets(text: str) -> str:
    """Hides only what `add_secrets` was given. An answer must keep what merely looks like a token."""
    for secret in sorted(_secrets, key=len, reverse=True):  # One may be a part of another.
        text = text.replace(secret, _secrets[secret])
    return text


def redact(text: str, token: str = "") -> str:
    """Hides those secrets, `token`, and anything else shaped like a bot token."""
    text = hide_secrets(text)
    return _TOKEN.sub("<token>", text.replace(token, "<token>") if token else text)


def printable(text: str, keep: str = "") -> str:
    """Spells out control characters, so that text cannot drive a terminal or forge a log line."""
    return _CONTROLS.sub(lambda m: m[0] if m[0] in keep else m[0].encode("unicode_escape").decode(), text)


def without_colours(text: str) -> str:
    return _ANSI.sub("", text)


def encodable(text: str) -> str:
    """Replaces lone surrogates, which neither SQLite nor MessagePack takes."""
    return text.encode(errors="replace").decode()


def clip(text: str, limit: int) -> str:
    """Cuts text to `limit` characters, the last of which is then an ellipsis."""
    return text if len(text) <= limit else text[: limit - 1] + "…"


def last_lines(text: str, max_lines: int, max_chars: int) -> str:
    """Keeps the end of a program's output. It starts with an ellipsis if anything was cut."""
    tail = "\n".join(text.split("\n")[-max_lines:])[-max_chars:]
    return tail if tail == text else f"…{tail}"


def backticks_around(text: str, shortest: int = 3) -> str:
    """Makes a Markdown fence that nothing in the text can close."""
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def excerpt(text: str) -> str:
    """Shortens a prompt to one line that is enough to recognise it."""
    return clip(" ".join(text[:1000].split()), 120)
