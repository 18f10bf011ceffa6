"""Lays a table that is too wide for a grid out as a block for each row, with a labelled line per cell."""

from collections.abc import Callable
from enum import Enum, auto

from topicbus_leader.render.text import Mark, Text
from topicbus_shared.base.text import clip

_EMPTY_CELL = Text("—")
# A header past either of these is given whole only in the first row, since every row repeats it.
_MAX_LABEL_CHARS = 80
_MAX_LABEL_MARKS = 2


class BoldLabels(Enum):
    """Which labels of a row are bold, best first. Each takes one of a message's 100 entities."""

    ALL = auto()
    FIRST = auto()
    NONE = auto()


def row_lines(rows: list[list[Text]], bold: BoldLabels, plain: Callable[[str], Text]) -> list[Text]:
    """Lists the lines, with an empty one between rows. `plain` marks a label that drops its formatting."""
    header, *body = rows
    if not body or len(header) == 1:
        titles = [_bold(cell) for cell in header if cell.text]
        return titles + [Text("• ") + cell for (cell,) in body if cell.text]
    repeated = [
        cell if bold is BoldLabels.ALL and _is_short(cell) else plain(clip(cell.text, _MAX_LABEL_CHARS))
        for cell in header
    ]
    bold_columns = {BoldLabels.ALL: len(header), BoldLabels.FIRST: 1, BoldLabels.NONE: 0}[bold]
    first_labels, later_labels = _labels(header, bold_columns), _labels(repeated, bold_columns)
    lines: list[Text] = []
    for index, row in enumerate(body):
        if bold_columns and not header[0].text:
            row = [_bold(row[0]), *row[1:]]  # Under an empty corner, the first cell names its row.
        block = [
            label + (cell if cell.text else _EMPTY_CELL)
            for label, cell in zip(later_labels if index else first_labels, row, strict=True)
            if label.text or cell.text
        ]
        lines += [Text(), *block] if lines and block else block
    return lines


def _is_short(header: Text) -> bool:
    return len(header.marks) <= _MAX_LABEL_MARKS and len(header.unformatted().text) <= _MAX_LABEL_CHARS


def _labels(header: list[Text], bold_columns: int) -> list[Text]:
    return [_label(cell, is_bold=column < bold_columns) for column, cell in enumerate(header)]


def _label(header: Text, *, is_bold: bool) -> Text:
    if not header.text:
        return header
    label = header if header.text.endswith((":", "：", "?", "？", "؟")) else header + ":"
    return (_bold(label) if is_bold else label) + " "


def _bold(text: Text) -> Text:
    others = (mark for mark in text.marks if mark.kind != "bold")
    return Text(text.text, (Mark("bold", 0, len(text.text)), *others)) if text.text else text
