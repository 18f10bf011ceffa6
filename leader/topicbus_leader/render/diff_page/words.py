"""Marks the words that differ between a removed line and the added line that took its place."""

import itertools
import re
from difflib import SequenceMatcher

from topicbus_leader.render.diff_page.parse import ADDED, KEPT, REMOVED, DiffLine, FileDiff, LineSpan

_WORD = re.compile(r"\w+|[ \t]+|.")
_MAX_LINE_CHARS = 2000
_LOOK_AHEAD = 8  # How many added lines are tried for each removed one.
_MIN_LIKENESS = 0.5  # Lines that share less are different lines, and marks on them would be noise.
_CLOSE_LIKENESS = 0.9  # No later line is tried after one this alike.


def mark_changed_words(file: FileDiff) -> None:
    for hunk in file.hunks:
        for _, run in itertools.groupby(hunk.lines, lambda line: line.sign == KEPT):
            lines = [line for line in run if len(line.text) <= _MAX_LINE_CHARS]
            removed, added = ([line for line in lines if line.sign == sign] for sign in (REMOVED, ADDED))
            _mark_block(removed, added)


def _mark_block(removed: list[DiffLine], added: list[DiffLine]) -> None:
    """Pairs the lines in order, each removed one with the likest of the next few added ones."""
    first = 0
    for old in removed:
        best = None
        for at, new in enumerate(added[first : first + _LOOK_AHEAD], first):
            old_spans, new_spans = _differences(old.text, new.text)
            likeness = _likeness(old.text, new.text, old_spans, new_spans)
            if likeness >= _MIN_LIKENESS and (best is None or likeness > best[0]):
                best = (likeness, at, old_spans, new_spans)
                if likeness >= _CLOSE_LIKENESS:
                    break
        if best:
            _, at, old_spans, new_spans = best
            old.changed_words, added[at].changed_words, first = old_spans, new_spans, at + 1


def _differences(old: str, new: str) -> tuple[list[LineSpan], list[LineSpan]]:
    old_words, new_words = _WORD.findall(old), _WORD.findall(new)
    codes = SequenceMatcher(None, old_words, new_words, autojunk=False).get_opcodes()
    changes = [code for code in codes if code[0] != "equal"]
    return (
        _spans(old_words, [(start, end) for _, start, end, _, _ in changes]),
        _spans(new_words, [(start, end) for _, _, _, start, end in changes]),
    )


def _spans(words: list[str], ranges: list[tuple[int, int]]) -> list[LineSpan]:
    """Turns ranges of words into ranges of characters. Two with only a space between them become one."""
    offsets, text = [0, *itertools.accumulate(map(len, words))], "".join(words)
    spans: list[LineSpan] = []
    for start, end in ((offsets[first], offsets[last]) for first, last in ranges if first < last):
        if spans and text[spans[-1].end : start].isspace():
            start = spans.pop().start
        spans.append(LineSpan(start, end))
    return spans


def _likeness(old: str, new: str, old_spans: list[LineSpan], new_spans: list[LineSpan]) -> float:
    """Measures the share of the two lines that has not changed. Spaces count for nothing."""
    changed = [old[span.start : span.end] for span in old_spans]
    changed += [new[span.start : span.end] for span in new_spans]
    return 1 - _ink("".join(changed)) / max(_ink(old + new), 1)


def _ink(text: str) -> int:
    return sum(map(len, text.split()))
