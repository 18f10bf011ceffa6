"""Cuts text into messages that Telegram accepts, at the most natural places."""

import re
from collections import deque

from topicbus_leader.render.text import Mark, Text, utf16_length

MAX_UNITS = 3960  # Telegram's 4096, less room for a workspace's name and the mark on a possible repeat.
MAX_MARKS = 95  # Telegram silently drops entities past 100.

# Where to cut, best first. Telegram trims each message, so an indented line must not start one.
_BREAKS = tuple(re.compile(pattern) for pattern in (r"\n\n(?=\S)", r"\n(?=\S)", r"\n", r" (?=\S)"))


def split(whole: Text, max_units: int = MAX_UNITS) -> list[Text]:
    """Splits text into messages. Only whitespace at a cut is lost, and formatting carries across it."""
    text = whole.text
    later_marks = deque(sorted(whole.marks, key=lambda mark: (mark.start, -mark.end)))
    near_marks: list[Mark] = []
    parts = []
    start = 0
    while start < len(text):
        while later_marks and later_marks[0].start < start + max_units:
            near_marks.append(later_marks.popleft())
        near_marks = [mark for mark in near_marks if mark.end > start]
        end = _furthest_end(text, near_marks, start, max_units)
        if end < len(text):
            end = _natural_end(text, near_marks, start, end)
        if part := _cut(text, near_marks, start, end):
            parts.append(part)
        start = end
    return parts


def _furthest_end(text: str, marks: list[Mark], start: int, max_units: int) -> int:
    end = min(len(text), start + max_units)
    if len(marks) > MAX_MARKS:
        end = min(end, max(start + 1, marks[MAX_MARKS].start))
    while end > start + 1:
        # Links' addresses count too, since they are written out if the part is resent without formatting.
        links = sum(len(m.extra) + 3 for m in marks if m.kind == "text_link" and m.start < end)
        size = utf16_length(text[start:end]) + links
        if size <= max_units:
            break
        end = start + max(1, (end - start) * max_units // size)
    return end


def _natural_end(text: str, marks: list[Mark], start: int, end: int) -> int:
    earliest = start + (end - start) // 2
    for mark in marks:  # Keep a block whole where it starts late enough to go in the next part.
        if mark.kind in ("pre", "blockquote") and earliest < mark.start < end < mark.end:
            return mark.start
    for pattern in _BREAKS:
        if cuts := [found.end() for found in pattern.finditer(text, earliest, end + 1) if found.end() <= end]:
            return cuts[-1]
    import regex  # Slow to import, and seldom needed.

    # The last character may be incomplete, as in half of a joined emoji.
    last = list(regex.finditer(r"\X", text[start : end + 1]))[-1].start()
    return start + last if last else end


def _cut(text: str, marks: list[Mark], start: int, end: int) -> Text | None:
    part = text[start:end]
    if not part.strip():
        return None
    start, end = start + len(part) - len(part.lstrip("\n")), start + len(part.rstrip())
    return Text(text, tuple(marks)).cut(start, end)
