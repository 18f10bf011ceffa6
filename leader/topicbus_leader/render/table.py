"""Lays a table out in columns, for a font in which each character takes one cell or two."""

import unicodedata

from topicbus_leader.render.split import MAX_UNITS

MAX_WIDTH = 40  # About what a phone's code block shows before it wraps.

_GAP = "  "
_LEFT_TO_RIGHT = "\u200e"  # An invisible letter of a left-to-right script.
_NEVER_SPLIT_CHARS = MAX_UNITS // 3  # A code block this short moves whole to the next message.


def grid(rows: list[list[str]], alignments: list[str]) -> str | None:
    """Aligns the cells, with a rule under the first row. Returns None if a phone would wrap the lines."""
    cells = [[cell.replace("\t", " ") for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=False)]
    if sum(widths) + len(_GAP) * (len(widths) - 1) > MAX_WIDTH:
        return None
    cells.insert(1, ["─" * width for width in widths])
    lines = [_GAP.join(map(_padded, row, widths, alignments)).rstrip() for row in cells]
    # Telegram would trim the padding of a line that starts a message.
    may_start = len(lines) if len("\n".join(lines)) > _NEVER_SPLIT_CHARS else 1
    lines[:may_start] = [_LEFT_TO_RIGHT * line.startswith(" ") + line for line in lines[:may_start]]
    return "\n".join(lines)


def _padded(cell: str, width: int, alignment: str) -> str:
    spare = width - _width(cell)
    before = {"right": spare, "center": spare // 2}.get(alignment, 0)
    # Neighbouring cells of Arabic or Hebrew, and the numbers beside them, would swap places as one run.
    if not cell.isascii() and any(unicodedata.bidirectional(char) in ("R", "AL", "AN") for char in cell):
        cell = f"{_LEFT_TO_RIGHT}{cell}{_LEFT_TO_RIGHT}"
    return " " * before + cell + " " * (spare - before)


def _width(cell: str) -> int:
    if cell.isascii():
        return len(cell)
    from rich.cells import cell_len  # Its tables would cost an idle leader memory.

    return cell_len(cell)
