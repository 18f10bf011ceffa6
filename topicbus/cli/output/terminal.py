"""Prints lines, tables and JSON. Text from users and agents is stripped of control characters first."""

import json
import os
import sys
import unicodedata
from collections.abc import Sequence
from datetime import datetime

import msgspec

from topicbus_shared.base.text import printable, redact

_BOLD = "1"
# The ANSI style of char state that a workspace can be in.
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
    """Prints to stderr, so that the note stays out of piped output."""
    print(printable(text), file=sys.stderr, flush=True)


def print_table(
    headings: Sequence[str], rows: Sequence[Sequence[object]], *, state_column: int | None = None
) -> None:
    """Prints aligned columns, and colours the workspace states in `state_column`. The last column may wrap.

    This avoids rich, whose import alone takes as long as the rest of `topicbus status`.
    """
    table = [
        ["-" if cell is None else redact(printable(str(cell))) for cell in row] for row in (headings, *rows)
    ]
    widths = [max(map(_display_width, column)) for column in zip(*table, strict=True)]
    for row in table:
        cells = []
        for column, cell in enumerate(row):
            state_style = _STATE_STYLES.get(cell, "") if column == state_column else ""
            padding = " " * (widths[column] - _display_width(cell))
            cells.append(_styled(cell, _BOLD if row is table[0] else state_style) + padding)
        print("  ".join(cells).rstrip())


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
    """Counts terminal cells: two for a wide character, and none for a combining one."""
    return sum(
        0 if unicodedata.combining(char) else 1 + (unicodedata.east_asian_width(char) in "WF")
        for char in text
    )
