"""Printing. All text from elsewhere passes through `printable`."""

import json
import os
import sys
import unicodedata
from collections.abc import Sequence
from datetime import datetime

import msgspec

from topicbus_shared.base.text import printable, redact

_STATE_STYLES = {
    "needs you": "1;33",
    "working": "36",
    "idle": "32",
    "offline": "31",
    "snoozed": "34",
    "settled": "2",
}


def print_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value)), flush=True)


def print_line(text: str) -> None:
    print(redact(printable(text)), flush=True)


def print_note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """Not with rich, whose import alone takes as long as the rest of `status`. The last column may wrap."""
    cells = [
        ["-" if cell is None else redact(printable(str(cell))) for cell in row] for row in (headings, *rows)
    ]
    widths = [max(map(_display_width, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        styles = [
            "1" if row is cells[0] else _STATE_STYLES.get(cell, "") * (name == "State")
            for name, cell in zip(headings, row, strict=True)
        ]
        print(
            "  ".join(
                _styled(cell, style) + " " * (width - _display_width(cell))
                for cell, style, width in zip(row, styles, widths, strict=True)
            ).rstrip()
        )


def colour_by_state(text: str, state: str) -> str:
    return _styled(text, _STATE_STYLES[state])


def format_time(at: float) -> str:
    return datetime.fromtimestamp(at).strftime("%Y-%m-%d %H:%M")


def _styled(text: str, style: str) -> str:
    return (
        f"\x1b[{style}m{text}\x1b[0m"
        if style and sys.stdout.isatty() and not os.environ.get("NO_COLOR")
        else text
    )


def _display_width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(each) else 1 + (unicodedata.east_asian_width(each) in "WF")
        for each in text
    )
