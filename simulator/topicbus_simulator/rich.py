"""Rich messages: the limits on a bot's Markdown, and the words in a user's blocks."""

from typing import Any

from markdown_it import MarkdownIt

from topicbus_simulator import limits
from topicbus_simulator.errors import bad_request, not_simulated
from topicbus_simulator.params import Params, require_utf8

_FORMS = ("markdown", "html", "blocks")
_CONTAINERS = frozenset({"blockquote", "bullet_list", "ordered_list", "table"})
_BLOCKS = _CONTAINERS | {"paragraph", "heading", "fence", "code_block", "html_block", "hr", "list_item", "tr"}
# The parser drops what lies deeper than maxNesting, and a list takes two of its levels.
_PARSER = MarkdownIt("commonmark", {"maxNesting": 4 * limits.RICH_DEPTH}).enable("table")


def read_markdown(params: Params) -> str:
    content = params.json("rich_message", "rich message") if params.text("rich_message") else None
    if not isinstance(content, dict):
        raise bad_request("object expected as rich message")
    forms = [form for form in _FORMS if form in content]
    if len(forms) != 1:
        raise bad_request("rich message must have exactly one of markdown, html and blocks")
    if forms != ["markdown"]:
        raise not_simulated(f"rich messages as {forms[0]}; send markdown instead")
    if not isinstance(source := content["markdown"], str):
        raise bad_request('field "markdown" must be of type String')
    if not require_utf8(source).strip():
        raise bad_request("rich message must be non-empty")
    if len(source) > limits.RICH_CHARS:
        raise bad_request("RICH_MESSAGE_TEXT_TOO_LONG")
    _check_structure(source)
    # Users report that Telegram silently cuts the source at this size.
    return source.encode()[: limits.RICH_BYTES].decode(errors="ignore")


def plain_text(node: Any) -> str:
    """Extracts the text of rich blocks, one line for each block."""
    if isinstance(node, list):
        return "\n".join(filter(None, map(plain_text, node)))
    if not isinstance(node, dict):
        return ""
    parts = (_inline(value) if key == "text" else plain_text(value) for key, value in node.items())
    return "\n".join(filter(None, parts))


def _inline(text: Any) -> str:
    if isinstance(text, list):
        return "".join(map(_inline, text))
    if isinstance(text, dict):
        return _inline(text.get("text"))
    return text if isinstance(text, str) else ""


def _check_structure(source: str) -> None:
    blocks = depth = deepest = media = columns = widest = 0
    for token in _PARSER.parse(source):
        kind = token.type.removesuffix("_open").removesuffix("_close")
        if kind in _CONTAINERS:
            depth += token.nesting
        if token.nesting < 0:
            continue
        blocks += kind in _BLOCKS and not token.hidden  # A tight list's paragraphs are its items.
        media += sum(child.type == "image" for child in token.children or ())
        columns = 0 if kind == "tr" else columns + (kind == "th")
        deepest, widest = max(deepest, depth), max(widest, columns)
    for count, limit, error in (
        (blocks, limits.RICH_BLOCKS, "BLOCKS_TOO_MANY"),
        (deepest, limits.RICH_DEPTH, "DEPTH_INVALID"),
        (media, limits.RICH_MEDIA, "MEDIA_TOO_MANY"),
        (widest, limits.RICH_COLUMNS, "TABLE_COLS_TOO_MANY"),
    ):
        if count > limit:
            raise bad_request(f"RICH_MESSAGE_{error}")
