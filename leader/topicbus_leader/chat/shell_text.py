"""Reads the shell command that a user meant from the text that their keyboard and client made of it.

Keyboards curl quotes and join hyphens and dots. Clients turn `||`, `__`, `**` and backticks, which all mean
something to a shell, into formatting. A command that is code from end to end has escaped both.
"""

import re

from topicbus_leader.chat.formatting import CODE
from topicbus_leader.render.text import Text

# What the user typed on each side of the words that a client then formatted.
_TYPED_AROUND = {"code": "`", "spoiler": "||", "bold": "**", "italic": "__", "strikethrough": "~~"}
_SPACES = str.maketrans(
    dict.fromkeys("\u00a0\u2007\u2009\u202f", " ") | dict.fromkeys("\u200b\u200e\u200f\u2060\ufeff", "")
)
_STRAIGHT = dict.fromkeys("“”„‟", '"') | dict.fromkeys("‘’‚‛", "'")
_UNQUOTED = {"—": "--", "–": "--", "−": "-", "…": "...", "«": "<<", "»": ">>"}
_GUILLEMETS = re.compile(r"«(?!\s)([^«»\n]*)(?<!\s)»")  # As quotes. Telegram Desktop also makes them of `>>`.
_BACKTICKS = re.compile(r"```(?:[a-z]*\n)?(.*?)```|`([^`]*)`", re.DOTALL)
_FLAG = re.compile(r"(?<=\s)[—–](?=[a-z])")


def read_command(words: Text) -> str:
    plain = words.text.replace("\r\n", "\n").translate(_SPACES).strip()
    start, end = len(words.text) - len(words.text.lstrip()), len(words.text.rstrip())
    around_all = [mark for mark in words.marks if mark.start <= start and mark.end >= end]
    if any(mark.kind in CODE for mark in around_all):
        return plain
    typed = _with_markers(Text(words.text, tuple(mark for mark in words.marks if mark not in around_all)))
    typed = typed.replace("\r\n", "\n").translate(_SPACES).strip()
    if wrapped := _BACKTICKS.fullmatch(typed):  # Not every client makes code of them.
        typed = (wrapped[1] or wrapped[2] or "").strip()
    return _as_typed(typed)


def _with_markers(words: Text) -> str:
    """Puts back the characters that a client took for formatting."""
    text = words.text
    marks = [mark for mark in words.marks if mark.kind in _TYPED_AROUND]
    edges = [(at, _TYPED_AROUND[mark.kind]) for mark in marks for at in (mark.start, mark.end)]
    for at, marker in sorted(edges, reverse=True):
        text = text[:at] + marker + text[at:]
    return text


def _as_typed(text: str) -> str:
    """Takes back a keyboard's replacements. In quotes, a dash stays unless it starts a flag."""
    text = _FLAG.sub("--", _GUILLEMETS.sub(r"“\1”", text) if not re.search("[\"']", text) else text)
    result, quote, is_curled, is_escaped = [], "", False, False
    for char in text:
        straight = _STRAIGHT.get(char, char)
        if quote and not is_curled:  # This keyboard curls nothing, so a curly quote in here is meant.
            straight = char
        if is_escaped:
            is_escaped = False
        elif char == "\\" and quote != "'":
            is_escaped = True
        elif straight == quote:
            quote = ""
        elif not quote and straight in "\"'":
            quote, is_curled = straight, straight != char
        result.append(straight if quote else _UNQUOTED.get(char, straight))
    return "".join(result)
