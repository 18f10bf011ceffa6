"""Picks the few lines of a failed command's output that say what went wrong. No I/O.

The last lines of most tools are totals, stack frames and advice. So the excerpt is the last lines that name
a failure, what follows each of them, and the output's end, all without that boilerplate.
"""

import re

from topicbus_shared.base.text import clip

MAX_LINES, MAX_CHARS = 12, 900

_MAX_LINE_CHARS = 160
_MAX_FAILURES = 7
_LINES_AFTER_FAILURE = 4

_BOILERPLATE = re.compile(
    r"""
      E?[\W_]*$                                                 # A rule, or carets under code
    | g?make(\[\d+\])?:\ (Entering|Leaving|\*\*\*\ \[.*\]\ Error)
    | npm\ (notice|warn|WARN)
    | npm\ (error|ERR!)\s*($|(code|errno|path|workspace|location|command|Lifecycle)\b)
    | .*A\ complete\ log\ of\ this\ run | >\ \S+@\S+\ \S+$
    | \s*ELIFECYCLE | error\ Command\ failed\ with | info\ Visit\ | Node\.js\ v\d
    | \s+at\ .*(node_modules|node:|/rustc/|\.rs:\d) | \s+\d+:\ \S*:: | \s+\d+:\ < | stack\ backtrace:
    | note:\ .*RUST_BACKTRACE | For\ more\ information\ about | error:\ test\ failed,\ to\ rerun
    | warning:\ (build\ failed|.*generated\ \d+\ warning) | \s+(Compiling|Finished|Running)\s | failures:$
    | ok\s | \?\s.*no\ test\ files | \s*(---\ )?PASS\b | ===\ (RUN|PAUSE|CONT) | FAIL$ | exit\ status\ \d+$
    | test\ .*\ \.\.\.\ ok$ | \s*[✓✔√]
    | (Snapshots|Time):\s | Ran\ all\ test\ suites | ([^|]*\|){5}[^|]*$     # The last is a coverage table
    | --\ Docs:\ | =+\ (warnings\ summary|short\ test\ summary\ info|FAILURES|ERRORS)\ =+ | -+\ Captured\s
    """,
    re.VERBOSE,
)
_FAILURE = re.compile(
    r"""
      E\ {3} | \s*(---\ )?(FAIL|FAILED|ERROR)\b | \s*[●✕✗✖×]\s | not\ ok\s | panic:
    | \s*(Expected|Received)\b.*: | \s*[\w.]*(Error|Exception)\b.*:
    | (.*[\s:])?(error|fatal)(\[\w+\]|\ TS\d+)?: | \s+\d+:\d+\s+error\s
    | thread\ .*\ panicked | \s+\w+_test\.go:\d+: | .*:\ (command\ )?not\ found$
    | \S+:\d+(:\d+)?:\s
    """,
    re.VERBOSE,
)
_WARNING = re.compile(r"(\S+ )?(warning|note|\w+Warning): ")
_QUOTED_SOURCE = re.compile(r"\s*(\d* +\||-->|= )")
_OTHER_SUBJECT = re.compile(rf"{_WARNING.pattern}|[=_-]{{3,}} ")
_PADDING = re.compile(r"^[=_-]{4,} | [=_-]{4,}$")


def failure_excerpt(output: str) -> str:
    """Gives at most `MAX_LINES` lines and `MAX_CHARS` characters. A short output is given whole."""
    lines = [clip(line, _MAX_LINE_CHARS) for line in output.split("\n")]
    if len(lines) <= MAX_LINES and len(output) <= MAX_CHARS:
        return output
    telling = _telling(lines) or [*range(len(lines))]
    failures = [at for at in telling if _FAILURE.match(lines[at])][-_MAX_FAILURES:]
    if failures:
        details = [_lines_after(lines, at) for at in failures]
        nearest_first = sorted((rank, -at) for each in details for rank, at in enumerate(each))
        wanted = [*telling[:-3:-1], *reversed(failures), *(-at for _, at in nearest_first)]
    else:
        wanted = telling[: -MAX_LINES - 1 : -1]
    chosen: dict[int, str] = {}
    for at in dict.fromkeys(wanted):
        line = _PADDING.sub("", lines[at])
        if len(chosen) == MAX_LINES or len("\n".join([*chosen.values(), line])) > MAX_CHARS:
            break
        chosen[at] = line
    return "\n".join(line for _, line in sorted(chosen.items()))


def _telling(lines: list[str]) -> list[int]:
    """Finds the lines that are neither boilerplate nor a warning with its quoted source."""
    found, is_warning = [], False
    for at, line in enumerate(lines):
        is_warning = bool(_WARNING.match(line) or (is_warning and _QUOTED_SOURCE.match(line)))
        if not (is_warning or _BOILERPLATE.match(line)):
            found.append(at)
    return found


def _lines_after(lines: list[str], failure: int) -> list[int]:
    """Finds the lines that go on about a failure: those up to a blank line or another subject."""
    found: list[int] = []
    for at in range(failure + 1, min(failure + 1 + 2 * _LINES_AFTER_FAILURE, len(lines))):
        if not lines[at] or _OTHER_SUBJECT.match(lines[at]):
            break
        if not _BOILERPLATE.match(lines[at]):
            found.append(at)
    return found[:_LINES_AFTER_FAILURE]
