"""Two rules of CommonMark that misread what agents write, and their replacements.

Emphasis: stars with punctuation on their inner side count only with a space or punctuation on their outer
side. Scripts that put no space there, such as Chinese, Japanese and Thai, could never end a bold label with
a colon. Beside such a script, stars need only touch their words.

Escapes: a backslash before any punctuation is dropped. But agents also write regular expressions, Windows
paths and LaTeX in their prose, so here it is dropped only where it plainly holds markup back.
"""

import re
import unicodedata
from collections.abc import Callable

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline, emphasis, escape, strikethrough

InlineRule = Callable[[StateInline, bool], bool]

_MARKERS = re.compile(r"\*+|~~+")
_ESCAPE = re.compile(r"\\[!-/:-@\[-`{-~\n]")
_STYLE_ESCAPE = re.compile(r"\\[*_~`]")
_BLOCK_ESCAPE = re.compile(r"(?:\\#+|\\[-+>]|\d{1,9}\\[.)])(?!\S)")  # At a line's start.
# What shows a word to be a pattern or a path: another backslash, an anchor, a drive or a dot folder.
_PATTERN_OR_PATH = re.compile(r"\\[^*_~`]|\^|\$\W*$|\b[A-Za-z]:\\|(?<!\w)\.\.?\\")
_BOLD_PATH = re.compile(r"\*\*[^*\s]*\\[^*]*\Z")  # As in **C:\temp\**, up to its last backslash.
_BOLD_PATH_END = re.compile(r"\\\*\*")
_REACH = 80  # How far a word is read on each side, so that a huge one is not read again for each backslash.


def install(parser: MarkdownIt) -> None:
    parser.inline.ruler.at("escape", _escape)
    parser.inline.ruler.at("emphasis", _in_any_script(emphasis.tokenize))
    parser.inline.ruler.at("strikethrough", _in_any_script(strikethrough.tokenize))


def may_differ_from_commonmark(markdown: str) -> bool:
    """Checks for text that these rules are needed for, which another parser would therefore get wrong."""
    padded = f" {markdown} "
    neighbours = (padded[run.start() - 1] + padded[run.end()] for run in _MARKERS.finditer(padded))
    return bool(_ESCAPE.search(markdown)) or any(
        any(map(_needs_no_space, pair))
        and not any(map(str.isspace, pair))
        and sum(unicodedata.category(char)[0] in "PS" for char in pair) == 1
        for pair in neighbours
    )


def _in_any_script(rule: InlineRule) -> InlineRule:
    def tokenize(state: StateInline, silent: bool) -> bool:
        start, first_new = state.pos, len(state.delimiters)
        if not rule(state, silent):
            return False
        before = state.src[start - 1] if start else " "
        after = state.src[state.pos] if state.pos < state.posMax else " "
        if state.src[start] != "_" and (_needs_no_space(before) or _needs_no_space(after)):
            for delimiter in state.delimiters[first_new:]:
                # Stars just inside a bracket face its contents, as in (**kwargs).
                delimiter.open |= not after.isspace() and unicodedata.category(after) != "Pe"
                delimiter.close |= not before.isspace() and unicodedata.category(before) != "Ps"
        return True

    return tokenize


def _needs_no_space(char: str) -> bool:
    """Checks for wide punctuation, or a letter of a script that has no capitals.

    Those scripts either write no spaces, or attach small words to a quotation, as Korean and Arabic do.
    """
    category = unicodedata.category(char)
    is_wide_punctuation = category[0] == "P" and unicodedata.east_asian_width(char) in ("W", "F", "H")
    return is_wide_punctuation or category in ("Lo", "Lm", "Mn", "Mc")


def _escape(state: StateInline, silent: bool) -> bool:
    found = _ESCAPE.match(state.src, state.pos, state.posMax)
    if found is None or _holds_markup_back(state.src, state.pos):
        return escape(state, silent)
    kept = found[0].rstrip("\n")  # A line's last backslash continues a command, or ends a path.
    if _BOLD_PATH_END.match(state.src, state.pos) and _BOLD_PATH.search(
        state.src, max(0, state.pos - _REACH), state.pos
    ):
        kept = "\\"
    if not silent:
        state.pending += kept
    state.pos += len(kept)
    return True


def _holds_markup_back(source: str, at: int) -> bool:
    before = source[max(0, at - _REACH) : at]
    if _STYLE_ESCAPE.match(source, at):
        word = f"{before}\\".split()[-1] + source[at + 1 : at + _REACH].split()[0]
        return not _PATTERN_OR_PATH.search(word)
    found = _BLOCK_ESCAPE.match(source, at - len(before.rpartition("\n")[2]))
    return found is not None and found.end() > at
