"""Colours a file's lines with Pygments. A patch has only hunks, so each is lexed as if it were a file."""

import functools
import itertools
from typing import Any

from pygments.lexers import find_lexer_class_for_filename
from pygments.token import Token

from topicbus_leader.render.diff_page.parse import ADDED, REMOVED, DiffLine, FileDiff, LineSpan

_MAX_LINE_CHARS = 2000  # A hunk with a longer line is minified or data, and stays plain.
# The classes of page.css. The first that matches counts.
_STYLES = (
    (Token.Comment.Preproc, "k"),
    (Token.Comment, "c"),
    (Token.Keyword.Constant, "n"),
    (Token.Keyword.Type, "n"),
    (Token.Keyword, "k"),
    (Token.Operator.Word, "k"),
    (Token.String, "s"),
    (Token.Number, "n"),
    (Token.Name.Builtin, "n"),
    (Token.Name.Constant, "n"),
    (Token.Name.Attribute, "n"),
    (Token.Name.Tag, "n"),
    (Token.Name.Function, "f"),
    (Token.Name.Class, "f"),
    (Token.Name.Decorator, "f"),
    (Token.Generic.Heading, "f"),
    (Token.Generic.Subheading, "f"),
)


def add_colours(file: FileDiff) -> None:
    if not file.hunks or (lexer := _lexer_for(file.path.rpartition("/")[2])) is None:
        return
    for hunk in file.hunks:
        if all(len(line.text) <= _MAX_LINE_CHARS for line in hunk.lines):
            # Each version is lexed by itself. The lines that they share keep the new one's colours.
            if any(line.sign == REMOVED for line in hunk.lines):
                _colour(lexer, [line for line in hunk.lines if line.sign != ADDED])
            _colour(lexer, [line for line in hunk.lines if line.sign != REMOVED])


@functools.cache
def _lexer_for(name: str) -> Any:
    lexer_class = find_lexer_class_for_filename(name)
    return lexer_class() if lexer_class else None


@functools.cache
def _style(token: Any) -> str:
    return next((style for kind, style in _STYLES if token in kind), "")


def _colour(lexer: Any, lines: list[DiffLine]) -> None:
    texts = [line.text.removesuffix("\r") for line in lines]
    opening = _missing_opening(texts) if lines and lines[0].number > 1 else ""
    source = "\n".join([opening, *texts, ""] if opening else [*texts, ""])
    try:
        tokens = [(token, text) for _, token, text in lexer.get_tokens_unprocessed(source)]
    except Exception:  # A lexer's bug must not cost the user the page.
        return
    if "".join(text for _, text in tokens) != source:  # Some lexers drop or add text.
        return
    rows: list[list[LineSpan]] = [[]]
    column = 0
    for token, text in tokens:
        for index, piece in enumerate(text.split("\n")):
            if index:
                rows.append([])
                column = 0
            start, column, row = column, column + len(piece), rows[-1]
            if piece and (style := _style(token)):
                if row and row[-1].end == start and row[-1].style == style:
                    start = row.pop().start
                row.append(LineSpan(start, column, style))
    for line, row in zip(lines, rows[bool(opening) :], strict=False):
        line.colours = row


def _missing_opening(texts: list[str]) -> str:
    """Guesses what a hunk begins inside of. Otherwise the code after a docstring would pass for a string."""
    rows = [text.strip() for text in texts if text.strip()]
    before, quotes = next((pair for pair in itertools.pairwise(["", *rows]) if '"""' in pair[1]), ("", ""))
    is_alone = quotes == '"""' and not before.endswith((":", "("))
    if is_alone or (quotes.count('"""') == 1 and quotes.endswith('."""')):
        return '"""'
    comment = next((row for row in rows if "/*" in row or "*/" in row), "")
    return "/*" if "/*" not in comment and (comment == "*/" or comment.endswith(" */")) else ""
