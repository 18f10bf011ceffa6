"""The result of one check."""

from msgspec import Struct


class Finding(Struct, frozen=True):
    """One line of the report. The fields are public, as the `checks` of `topicbus doctor --json`."""

    check: str
    ok: bool
    text: str
    fix: str = ""


def passed(check: str, text: str) -> Finding:
    return Finding(check, True, text)


def failed(check: str, text: str, fix: str) -> Finding:
    return Finding(check, False, text, fix)
