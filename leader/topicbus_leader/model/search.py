"""A search for plain text: every word must occur, in any letter case and however it was typed."""

import re
import unicodedata
from collections.abc import Iterable

from topicbus_shared.base.errors import Rejected

MAX_CHARS = 200

_TERM = re.compile(r'"([^"]*[^"\s][^"]*)"(?!\S)|(\S+)')
# Normalizing a run of accents takes quadratic time. A piece keeps its last letter's accents.
_PIECE = re.compile(r"(?s).{1,200}\W{0,30}")
# What a phone types in place of plain punctuation, and the Turkish i's, whose cases depend on the language.
_VARIANTS = (
    *(("’", "'"), ("‘", "'"), ("“", '"'), ("”", '"'), ("„", '"'), ("—", "--")),
    *(("ı", "i"), ("i\u0307", "i"), ("\ufe0f", "")),
)


class Search:
    """Holds the folded terms of one search. Words in double quotes are one term. No terms match any text."""

    def __init__(self, words: str) -> None:
        if len(words) > MAX_CHARS:
            raise Rejected(f"A search may have {MAX_CHARS} characters. Give a few words of it.")
        terms = [(phrase or word).split() for phrase, word in _TERM.findall(fold(words))]
        # A phrase may have been broken across lines.
        self._terms = [re.compile(r"\s+".join(map(re.escape, term))) for term in terms]

    def matches(self, texts: Iterable[str]) -> bool:
        if not self._terms:
            return True
        folded = "\0".join(map(fold, texts))
        return all(term.search(folded) for term in self._terms)

    def find(self, text: str) -> int | None:
        """Finds about where in the text the first term that it holds is."""
        folded = fold(text) if self._terms else ""
        found = next(filter(None, (term.search(folded) for term in self._terms)), None)
        if found is None or len(folded) == len(text):
            return found and found.start()
        # Folding has changed the length, so bisect for the start of the text that folds to the part before.
        low, high, done = 0, len(text), 0
        while high - low > 1:
            middle = (low + high) // 2
            if (length := done + len(fold(text[low:middle]))) <= found.start():
                low, done = middle, length
            else:
                high = middle
        return low


def _normalized(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


def fold(text: str) -> str:
    if text.isascii():
        return text.lower()
    text = "".join(_normalized(_normalized(piece).casefold()) for piece in _PIECE.findall(text))
    for variant, plain in _VARIANTS:
        text = text.replace(variant, plain)
    return text
