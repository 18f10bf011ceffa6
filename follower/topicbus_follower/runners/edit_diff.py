"""The whole diff of an edit that an agent proposes, however large the file."""

import difflib
import re

_CONTEXT_LINES = 2
_MAX_COMPARED_LINES = 20_000  # difflib is quadratic at worst.


def unified_diff(old_text: str, new_text: str) -> str:
    """Lists the hunks. A changed stretch that is too long to compare is shown as removed and then added."""
    old, new = old_text.splitlines(), new_text.splitlines()
    if old == new:
        return "(no lines change)" if old_text == new_text else "(only line endings change)"
    skipped = max(0, _count_equal(old, new) - _CONTEXT_LINES)
    old, new = old[skipped:], new[skipped:]
    spare = min(_count_equal(old[::-1], new[::-1]), len(old) - _CONTEXT_LINES, len(new) - _CONTEXT_LINES)
    if (tail := spare - _CONTEXT_LINES) > 0:
        old, new = old[:-tail], new[:-tail]
    if len(old) + len(new) > _MAX_COMPARED_LINES:
        header = f"@@ -{min(1, len(old))},{len(old)} +{min(1, len(new))},{len(new)} @@"
        lines = [header, *(f"-{line}" for line in old), *(f"+{line}" for line in new)]
    else:
        lines = list(difflib.unified_diff(old, new, lineterm="", n=_CONTEXT_LINES))[2:]
    return "\n".join(_renumber(line, skipped) if line.startswith("@@") else line for line in lines)


def _count_equal(old: list[str], new: list[str]) -> int:
    """Counts the lines that both begin with."""
    differing = (index for index, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1])
    return next(differing, min(len(old), len(new)))


def _renumber(header: str, skipped: int) -> str:
    return re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + skipped), header)
