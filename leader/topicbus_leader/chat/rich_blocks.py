"""Reads a rich message, whose text is a tree of blocks. A type that is new to us keeps all of its words."""

from collections.abc import Iterator
from typing import Any

from topicbus_leader.chat import formatting

_MEDIA_KEYS = ("photo", "document", "video", "audio", "animation", "voice_note")
_TEXT_KEYS = ("summary", "text", "alternative_text", "expression", "button")
_CHILD_KEYS = {"blocks": "\n", "items": "\n", "buttons": " ", "caption": "", "credit": ""}  # With separators.
_AROUND = {
    "marked": ("==", "=="),
    "subscript": ("<sub>", "</sub>"),
    "superscript": ("<sup>", "</sup>"),
    "mathematical_expression": ("$", "$"),
    "divider": ("---", ""),
}


def to_markdown(message: dict[str, Any]) -> str:
    return _write(message.get("blocks"), "\n\n", styles=True)


def plain_text(message: dict[str, Any]) -> str:
    return _write(message.get("blocks"), "\n\n", styles=False)


def media(node: object) -> Iterator[tuple[str, Any]]:
    """Finds the files in a rich message, in order. Yields each with its kind, such as "photo"."""
    if isinstance(node, list):
        for child in node:
            yield from media(child)
    elif isinstance(node, dict):
        for key, value in node.items():
            file = (
                value[-1] if isinstance(value, list) and value else value
            )  # A photo's largest size is last.
            if key in _MEDIA_KEYS and isinstance(file, dict) and "file_id" in file:
                yield key, file
            else:
                yield from media(value)


def _write(node: object, separator: str = "", *, styles: bool) -> str:
    if isinstance(node, list):
        return separator.join(filter(None, (_write(child, styles=styles) for child in node)))
    if not isinstance(node, dict):
        return node if isinstance(node, str) else ""
    inner = styles and node.get("type") not in formatting.CODE
    parts = [_write(node.get(key), styles=inner) for key in _TEXT_KEYS]
    parts.append(_table(node.get("cells") or [], styles=inner))
    parts += [_write(node.get(key), gap, styles=inner) for key, gap in _CHILD_KEYS.items()]
    text = "\n".join(filter(None, parts))
    return _with_markup(node, text) if styles else text


def _with_markup(node: dict[str, Any], text: str) -> str:
    match kind := str(node.get("type")):
        case "pre":
            return formatting.fenced(text, node.get("language") or "")
        case "code":
            return formatting.code_span(text)
        case "heading":
            return f"{'#' * min(node.get('size') or 1, 6)} {text}"
        case "blockquote" | "expandable_blockquote" | "pullquote":
            return formatting.quoted(text)
        case _ if kind in formatting.STYLES:
            return formatting.styled(kind, text)
        case _:
            return text.join(_AROUND[kind]) if kind in _AROUND else _link_or_item(node, text)


def _link_or_item(node: dict[str, Any], text: str) -> str:
    if url := node.get("url"):
        return formatting.link(text or url, url)
    if label := node.get("label"):
        box = ("[x] " if node.get("is_checked") else "[ ] ") if node.get("has_checkbox") else ""
        return f"{label} {box}" + text.replace("\n", "\n" + " " * (len(label) + 1))
    return text


def _table(rows: list[Any], *, styles: bool) -> str:
    cells = [
        [_write(cell, styles=styles).replace("|", r"\|").replace("\n", " ") for cell in row] for row in rows
    ]
    if len(cells) > 1:
        cells.insert(1, ["---"] * len(cells[0]))
    return "\n".join(" | ".join(row) for row in cells)
