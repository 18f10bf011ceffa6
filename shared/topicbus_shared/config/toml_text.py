"""Repairs TOML that went through a chat app or a word processor, which curl its quotes and harden its spaces.

A line is straightened only if the file cannot parse with that line as it is, so a valid value never changes.

The repair goes line by line, and lets `tomllib` judge the statement so far. One line may not settle it: a
line that ends a multi-line string with curly quotes is also valid as more of that string. So both readings
are followed until one fails. If both parse, the string ends there, so that it cannot swallow later settings.
"""

import tomllib
from typing import NamedTuple

_STRAIGHT = str.maketrans("\u00a0“”", ' ""')
_AT_END = "(at end of document)"  # How tomllib's message ends if the text stopped inside a value.


class TomlError(ValueError):
    """The text is not TOML, even when straightened. The message names the line."""


class _Reading(NamedTuple):
    """One way to read the lines so far."""

    finished: str  # Whole statements.
    pending: str  # The lines of a multi-line array or string that has not ended.

    @property
    def text(self) -> str:
        return self.finished + self.pending


def repair(text: str) -> str:
    """Makes `text`, whose lines end in LF, valid TOML. Raises `TomlError` if straightening is not enough."""
    if _error_in(text) is None:
        return text
    lines = [f"{line}\n" for line in text.removesuffix("\n").split("\n")]
    reading = _furthest_reading(lines)
    unread = lines[reading.text.count("\n") :]
    # The next line fails either way. Straightened, its error points at the real fault and not at a quote.
    repaired = reading.text + "".join(unread[:1]).translate(_STRAIGHT)
    if error := _error_in(repaired):
        first_line = reading.finished.count("\n") + 1
        raise TomlError(error.replace(_AT_END, f"(in the value that starts at line {first_line})"))
    return repaired


def _furthest_reading(lines: list[str]) -> _Reading:
    """Finds the reading that finishes the most statements. If the lines can be repaired, it has them all."""
    furthest = _Reading("", "")
    # Keyed by the parser's state: the line that the pending statement starts at, and what it still lacks.
    readings = {(0, ""): furthest}
    for number, line in enumerate(lines, 1):
        # The first reading to reach a state keeps it, so those that ended more multi-line strings go first.
        earlier = sorted(readings.items(), key=lambda entry: -entry[1].text.count('"""'))
        readings = {}
        for (start, _), (finished, pending) in earlier:
            for spelling in _spellings(line):
                statement = pending + spelling
                if (error := _error_in(statement)) is None:
                    readings.setdefault((number, ""), _Reading(finished + statement, ""))
                elif error.endswith(_AT_END):
                    readings.setdefault((start, error), _Reading(finished, statement))
        furthest = max([furthest, *readings.values()], key=lambda r: (len(r.finished), len(r.pending)))
    return furthest


def _spellings(line: str) -> list[str]:
    """Lists what the line may have been, best first. The last keeps curly quotes that belong to a value."""
    return list(dict.fromkeys([line, line.translate(_STRAIGHT), line.replace("\u00a0", " ")]))


def _error_in(text: str) -> str | None:
    try:
        tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        return str(error)
    return None
