"""Writes a user's formatting as Markdown, which agents read best. Text without formatting stays as it is."""

import itertools
import re
from bisect import bisect_left
from collections.abc import Sequence

from msgspec.structs import replace

from topicbus_leader.render.text import Mark, Text, utf16_offsets
from topicbus_leader.telegram.updates import Entity
from topicbus_shared.base.text import backticks_around

CODE = ("code", "pre")
QUOTES = ("blockquote", "expandable_blockquote")
# What opens and closes each style. Of two that cover the same words, the earlier one here goes outside.
STYLES = {
    "spoiler": ("||", "||"),
    "strikethrough": ("~~", "~~"),
    "underline": ("<u>", "</u>"),
    "bold": ("**", "**"),
    "italic": ("*", "*"),
}
_INLINE = (*STYLES, "text_link", "code")


def read(text: str, entities: Sequence[Entity]) -> Text:
    """Converts entities to marks. Those that Telegram finds in any text, such as hashtags, are left out."""
    wanted = [entity for entity in entities if entity.type in (*_INLINE, "pre", *QUOTES)]
    if not wanted:
        return Text(text)
    offsets = utf16_offsets(text)
    marks = (
        Mark(
            entity.type,
            bisect_left(offsets, entity.offset),
            bisect_left(offsets, entity.offset + entity.length),
            entity.url or entity.language,
        )
        for entity in wanted
    )
    return Text(text, tuple(marks)).cut(0, len(text))


def rejoin(first: Text, separator: str, second: Text) -> Text:
    """Joins two parts of a text that a client split. A mark that was cut in two becomes one again."""
    whole, seam = first + separator + second, len(first.text)
    left, right = list(whole.marks[: len(first.marks)]), list(whole.marks[len(first.marks) :])
    for index, mark in enumerate(left):
        for other in right if mark.end == seam else ():
            if (other.kind, other.extra, other.start) == (mark.kind, mark.extra, seam + len(separator)):
                left[index] = replace(mark, end=other.end)
                right.remove(other)
                break
    return Text(whole.text, (*left, *right))


def to_markdown(text: Text) -> str:
    """Writes marked text as Markdown. Nothing is escaped, so Markdown that the user typed stays too."""
    if not text.marks:
        return text.text
    blocks = [mark for mark in text.marks if _is_block(mark, text.text)]
    chunks, done = [], 0
    for block in sorted(blocks, key=lambda mark: (mark.start, -mark.end, mark.kind in CODE)):
        if block.start >= done:  # Any other is inside the block before it.
            chunks += [_styled_lines(text.cut(done, block.start)), _block(block, text)]
            done = block.end
    chunks.append(_styled_lines(text.cut(done, len(text.text))))
    return _on_their_own_lines(chunks)


def code_span(code: str) -> str:
    ticks = backticks_around(code, 1)
    padding = " " * (code.startswith("`") or code.endswith("`"))
    return f"{ticks}{padding}{code}{padding}{ticks}"


def fenced(code: str, language: str) -> str:
    fence = backticks_around(code)
    return "\n".join([fence + re.sub(r"[`\s]", "", language), code.removesuffix("\n"), fence])


def quoted(text: str) -> str:
    return "\n".join(f"> {line}" for line in text.splitlines())


def link(label: str, url: str) -> str:
    return url if label == url else f"[{label}{_link_end(url)}"


def styled(kind: str, words: str) -> str:
    return _styled_lines(Text(words, (Mark(kind, 0, len(words)),)))


def _is_block(mark: Mark, text: str) -> bool:
    """Checks for a quote or a code block. Code of several lines counts, as backticks would join its lines."""
    is_long_code = mark.kind == "code" and "\n" in text[mark.start : mark.end].strip()
    return is_long_code or mark.kind in ("pre", *QUOTES)


def _block(mark: Mark, text: Text) -> str:
    inside = text.cut(mark.start, mark.end)
    if mark.kind in CODE:
        return fenced(inside.text, mark.extra)
    return quoted(to_markdown(Text(inside.text, tuple(m for m in inside.marks if m.kind not in QUOTES))))


def _on_their_own_lines(chunks: list[str]) -> str:
    """Joins prose and blocks, which alternate. A quote needs a blank line after it, or it would go on."""
    result, gap = "", 0
    for index, chunk in enumerate(chunks):
        is_block = index % 2 == 1
        if chunk.strip("\n") and result:
            newlines = len(result) - len(result.rstrip("\n")) + len(chunk) - len(chunk.lstrip("\n"))
            result += "\n" * (max(gap, is_block) - newlines)
        result += chunk
        if is_block:
            gap = 2 if chunk.startswith(">") else 1
    return result


def _styled_lines(text: Text) -> str:
    """Styles each line by itself, since Markdown's styles end with their paragraph or list item."""
    if not text.marks:
        return text.text
    lines = re.finditer(r"(?m)^.*$", text.text)
    return "\n".join(_styled_line(text.cut(*line.span())) for line in lines)


def _styled_line(line: Text) -> str:
    """Styles one line. Where marks overlap, the inner one is closed and opened again."""
    marks = _merged([mark for mark in line.marks if mark.kind in _INLINE], line.text)
    edges = sorted({0, len(line.text), *(edge for mark in marks for edge in (mark.start, mark.end))})
    result, pending_space = "", ""
    opened: list[Mark] = []
    for start, end in itertools.pairwise(edges):
        words = line.text[start:end]
        active = [mark for mark in marks if mark.start <= start < mark.end]
        if any(mark.kind == "code" for mark in active):
            before, words, after = "", code_span(words), ""
        elif not words.strip():
            pending_space += words
            continue
        else:  # Markdown ignores a marker that has a space on its inner side.
            before, after = words[: len(words) - len(words.lstrip())], words[len(words.rstrip()) :]
            words = words.strip()
        kept = list(itertools.takewhile(active.__contains__, opened))
        new = [mark for mark in active if mark not in kept and mark.kind != "code"]
        result += _closers(opened[len(kept) :]) + pending_space + before
        result += "".join(STYLES[mark.kind][0] if mark.kind in STYLES else "[" for mark in new) + words
        opened, pending_space = kept + new, after
    return result + _closers(opened) + pending_space


def _merged(marks: list[Mark], text: str) -> list[Mark]:
    """Joins like marks that touch, as Telegram cuts a style wherever another begins. Longest first."""
    merged: list[Mark] = []
    for mark in sorted(marks, key=lambda mark: (mark.kind, mark.extra, mark.start)):
        last = merged[-1] if merged else None
        if last and (last.kind, last.extra) == (mark.kind, mark.extra) and mark.start <= last.end:
            merged[-1] = replace(last, end=max(last.end, mark.end))
        elif text[mark.start : mark.end] != mark.extra:  # A link that shows its address needs no markup.
            merged.append(mark)
    return sorted(merged, key=lambda mark: (-mark.end, _INLINE.index(mark.kind)))


def _closers(marks: list[Mark]) -> str:
    return "".join(STYLES[m.kind][1] if m.kind in STYLES else _link_end(m.extra) for m in reversed(marks))


def _link_end(url: str) -> str:
    return f"](<{url}>)" if re.search(r"[\s()]", url) else f"]({url})"
