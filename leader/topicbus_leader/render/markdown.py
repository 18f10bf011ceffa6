"""Converts Markdown to text with marks. Nothing is sent as markup, so no answer can fail to parse."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from markdown_it import MarkdownIt
from markdown_it.rules_block.table import escapedSplit
from markdown_it.tree import SyntaxTreeNode as Node

from topicbus_leader.render import inline_rules
from topicbus_leader.render.file_names import FILE_NAME, unlinked
from topicbus_leader.render.split import MAX_MARKS, split
from topicbus_leader.render.table import grid
from topicbus_leader.render.table_rows import BoldLabels, row_lines
from topicbus_leader.render.text import Mark, Text

_STYLES = {"strong": "bold", "em": "italic", "s": "strikethrough"}
_WEB_ADDRESS = re.compile(r"https?://([a-z0-9-]+\.)+[a-z]{2,}(:[1-9][0-9]{0,3})?([/?#][!-~]{0,800})?", re.I)
_MAX_CHARS = 200_000  # Past this or `_MAX_CELLS`, an answer is sent unformatted.
_MAX_CELLS = 50_000


class _Parser(MarkdownIt):
    """Leaves addresses as they were written; `_WEB_ADDRESS` decides which become links."""

    def validateLink(self, url: str) -> bool:
        return True

    def normalizeLink(self, url: str) -> str:
        return url

    def normalizeLinkText(self, link: str) -> str:
        return link


# With no HTML, entities or references, `Vec<String>`, `&amp;` and `[1]: note` stay as written.
_PARSER = _Parser("commonmark", {"html": False}).enable(["table", "strikethrough"])
_PARSER.disable(["entity", "reference"])
inline_rules.install(_PARSER)


def render(markdown: str) -> Text:
    lines = markdown.splitlines() or [""]
    # The parser pads every row to its table's width, so a short text can ask for very many cells.
    cells = max(line.count("|") for line in lines) * len(lines)
    if len(markdown) > _MAX_CHARS or cells > _MAX_CELLS:
        return Text(markdown)
    try:
        tree = Node(_PARSER.parse(markdown))
        writer = _written(tree)
        text = writer.result()
        layouts = [text]
        if writer.has_row_blocks and len(text.marks) > MAX_MARKS and len(text.text) <= _MAX_CHARS:
            layouts += [_written(tree, bold).result() for bold in (BoldLabels.FIRST, BoldLabels.NONE)]
        has_extra_cells = _has_extra_cells(tree, markdown)
    except RecursionError:
        return Text(markdown)
    # The parser drops a few things, such as a table row's extra cells. Then the source is sent instead.
    lost = Counter(markdown) - (_characters([text]) - writer.repeated)
    if not text.text.strip() or has_extra_cells or any(character.isalnum() for character in lost):
        return Text(markdown)
    # Bold labels are not worth another message.
    return min(layouts, key=lambda layout: len(split(layout))) if len(layouts) > 1 else text


class _Writer:
    """Walks a Markdown tree. It owns the text and marks written so far, and the marks still open."""

    def __init__(self, bold_labels: BoldLabels) -> None:
        self.has_row_blocks = False
        self.repeated: Counter[str] = Counter()  # The characters that row blocks add to their tables' own.
        self._bold_labels = bold_labels
        self._chunks: list[str] = []
        self._length = 0
        self._marks: list[Mark] = []
        self._open: list[str] = []
        self._indent = ""

    def result(self) -> Text:
        return Text("".join(self._chunks), tuple(self._marks))

    def blocks(self, parent: Node, gap: str) -> None:
        for index, node in enumerate(parent.children):
            if index:
                self._write(gap if node.type in ("fence", "code_block", "table") else gap + self._indent)
            self._block(node)

    def _block(self, node: Node) -> None:
        match node.type:
            case "heading":
                with self._marked("bold"):
                    self._inlines(node)
            case "blockquote":
                with self._marked("blockquote"):
                    self.blocks(node, "\n\n")
            case "bullet_list" | "ordered_list":
                self.blocks(node, "\n")
            case "list_item":
                self._write(f"{node.info}. " if node.info else "• ")
                self._indent += "    "
                self.blocks(node, "\n")
                self._indent = self._indent[:-4]
            case "fence" | "code_block":
                self._code(node.content.rstrip("\n"), node.info.strip())
            case "table":
                self._table(node)
            case "hr":
                self._write("———")
            case _:
                self._inlines(node)

    def _table(self, node: Node) -> None:
        rows = [row.children for section in node.children for row in section.children]
        cells = [[_written(cell).result() for cell in row] for row in rows]
        alignments = [str(cell.attrs.get("style", "")).removeprefix("text-align:") for cell in rows[0]]
        aligned = grid([[cell.unformatted().text for cell in row] for row in cells], alignments)
        if aligned is not None:
            self._code(aligned, "")
            return
        lines = row_lines(cells, self._bold_labels, unlinked)
        self.has_row_blocks = True
        self.repeated += _characters(lines) - _characters([cell for row in cells for cell in row])
        for index, line in enumerate(lines):
            if index:
                self._write("\n")
            if line.text and (index or node.previous_sibling):  # Else the line follows its item's bullet.
                self._write(self._indent)
            at = self._length
            self._marks += [Mark(m.kind, at + m.start, at + m.end, m.extra) for m in line.marks]
            self._write(line.text)

    def _code(self, code: str, info: str) -> None:
        is_language = re.fullmatch(r"[\w+#.-]{0,32}", info)
        if not is_language:
            self._write(f"{info}\n")
        with self._marked("pre", info if is_language else ""):
            self._write(code.expandtabs(4))  # Telegram would turn each tab into one space.

    def _inlines(self, parent: Node) -> None:
        for node in parent.children:
            match node.type:
                case "text" | "text_special":
                    self._words(node.content)
                case "softbreak" | "hardbreak":
                    self._write("\n" + self._indent)
                case "code_inline":
                    with self._marked("code"):
                        self._write(node.content)
                case "link" | "image":
                    self._link(node)
                case "strong" | "em" if self._is_literal(node.markup):
                    self._write(node.markup)
                    self._inlines(node)
                    self._write(node.markup)
                case kind if kind in _STYLES:
                    with self._marked(_STYLES[kind]):
                        self._inlines(node)
                case _:
                    self._inlines(node)

    def _is_literal(self, markup: str) -> bool:
        """Checks for markers that are not emphasis, as in __init__.py, src/*/*.o, [a-z]* and 2*3*4."""
        before = self._chunks[-1][-1:] if self._chunks else ""
        return markup == "__" or (markup == "*" and bool(re.match(r"[A-Za-z0-9/.)\]]", before)))

    def _link(self, node: Node) -> None:
        address = str(node.attrs.get("href") or node.attrs.get("src") or "")
        label = "".join(leaf.content for leaf in node.walk(include_self=False) if not leaf.children)
        if label.strip() and "text_link" not in self._open and _WEB_ADDRESS.fullmatch(address):
            with self._marked("text_link", address):
                self._inlines(node)
        else:
            self._inlines(node)
            if address.removeprefix("mailto:") not in (label, ""):
                self._words(f" ({address})")
        if title := node.attrs.get("title"):
            self._write(f" ({title})")

    def _words(self, words: str) -> None:
        if "text_link" not in self._open:
            at = self._length
            self._marks += [Mark("code", at + m.start(), at + m.end()) for m in FILE_NAME.finditer(words)]
        self._write(words)

    def _write(self, text: str) -> None:
        self._chunks.append(text)
        self._length += len(text)

    @contextmanager
    def _marked(self, kind: str, extra: str = "") -> Iterator[None]:
        # Telegram allows no quote inside a quote, and no code inside a link.
        wanted = kind not in self._open and not (kind == "code" and "text_link" in self._open)
        start = self._length
        self._open.append(kind)
        yield
        self._open.pop()
        if wanted and self._length > start:
            self._marks.append(Mark(kind, start, self._length, extra))


def _written(node: Node, bold_labels: BoldLabels = BoldLabels.ALL) -> _Writer:
    writer = _Writer(bold_labels)
    writer.blocks(node, "\n\n")
    return writer


def _characters(texts: list[Text]) -> Counter[str]:
    return Counter("".join(text.text + "".join(mark.extra for mark in text.marks) for text in texts))


def _has_extra_cells(tree: Node, markdown: str) -> bool:
    """Checks for a table row that has text beyond its header's last column."""
    lines = re.split(r"\r\n?|\n", markdown)
    rows = (row for body in tree.walk() if body.type == "tbody" for row in body.children)
    for row in rows:
        source = lines[row.map[0]].lstrip("> \t").removeprefix("|") if row.map else ""
        if "".join(escapedSplit(source)[len(row.children) :]).strip():
            return True
    return False
