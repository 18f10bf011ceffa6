"""Lays a table out in columns, for a font in which each character takes one cell or two."""

import unicodedata

_MAX_PADDING = 40
_LEFT_TO_RIGHT = "\u200e"  # An invisible letter of a left-to-right script.


def grid(rows: list[list[str]]) -> str:
    """Aligns the cells, with a rule under the first row."""
    cells = [[cell.replace("\t", " ") for cell in row] for row in rows]
    widths = [min(_MAX_PADDING, max(map(_width, column))) for column in zip(*cells, strict=False)]
    cells.insert(1, ["─" * width for width in widths])
    lines = ["  ".join(map(_padded, row, widths)).rstrip() for row in cells]
    # Telegram would trim an empty first cell, if the table starts its message.
    return _LEFT_TO_RIGHT * lines[0].startswith(" ") + "\n".join(lines)


def _padded(cell: str, width: int) -> str:
    padding = " " * (width - _width(cell))
    # Neighbouring cells of Arabic or Hebrew, and the numbers beside them, would swap places as one run.
    if not cell.isascii() and any(unicodedata.bidirectional(char) in ("R", "AL", "AN") for char in cell):
        cell = f"{_LEFT_TO_RIGHT}{cell}{_LEFT_TO_RIGHT}"
    return cell + padding


def _width(cell: str) -> int:
    if cell.isascii():
        return len(cell)
    from rich.cells import cell_len  # Its tables would cost an idle leader memory.

    return cell_len(cell)
