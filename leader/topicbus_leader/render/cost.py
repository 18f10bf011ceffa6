"""Estimates how long Markdown takes to render, without parsing it. Its length alone says little."""

import re

_MARKUP = re.compile(r"[!-/:-@\[-`{-~\r\n]")
_BYTES_PER_UNIT = 20  # Not characters: a long run of flags or accents is slow to split.
_MAX_READ_CHARS = 100_000


def render_cost(markdown: str) -> int:
    """Counts punctuation, lines, table cells and size. At worst, each unit takes about 40 µs."""
    if len(markdown) > _MAX_READ_CHARS:
        return len(markdown)
    # The parser pads every row to its table's width. A table ends at an empty line.
    blocks = (block.splitlines() for block in markdown.split("\n\n") if "|" in block)
    cells = sum(max(line.count("|") for line in lines) * len(lines) for lines in blocks)
    return _MARKUP.subn("", markdown)[1] + cells + len(markdown.encode()) // _BYTES_PER_UNIT
