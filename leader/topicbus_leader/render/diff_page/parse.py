"""Reads git's patches. It never refuses one: whatever it does not know, it keeps as a remark.

The unidiff library refuses a patch that was cut, and leaves git's quoted names as they are.
"""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

ADDED, REMOVED, KEPT = "+", "-", " "

_FILE_START = "diff --git "
_HUNK_START = re.compile(r"@@ -(\d{1,12})(?:,(\d{1,12}))? \+(\d{1,12})(?:,(\d{1,12}))? @@ ?(.*)")
_HEADER = re.compile(
    r"(new file mode|deleted file mode|old mode|new mode|(?:rename|copy) (?:from|to)|index"
    r"|(?:dis)?similarity index|Binary files|---|\+\+\+) (.*)"
)


class LineSpan(NamedTuple):
    """A part of a line's text."""

    start: int
    end: int
    style: str = ""


@dataclass(slots=True)
class DiffLine:
    sign: str
    number: int  # In the old file if it was removed, and otherwise in the new one.
    text: str  # It keeps the carriage return of a CRLF.
    lacks_newline: bool = False
    colours: list[LineSpan] = field(default_factory=list)
    changed_words: list[LineSpan] = field(default_factory=list)


@dataclass(slots=True)
class Hunk:
    context: str = ""  # Git's guess at the function that it is in.
    lines: list[DiffLine] = field(default_factory=list)


@dataclass(slots=True)
class FileDiff:
    path: str
    old_path: str = ""  # Set if it was renamed or copied.
    is_new: bool = False
    is_deleted: bool = False
    is_copy: bool = False
    is_binary: bool = False
    is_cut: bool = False  # The patch ends in the middle of it.
    old_mode: str = ""
    new_mode: str = ""
    old_blob: str = ""
    new_blob: str = ""
    hunks: list[Hunk] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    @property
    def lines(self) -> list[DiffLine]:
        return [line for hunk in self.hunks for line in hunk.lines]

    def count(self, sign: str) -> int:
        return sum(line.sign == sign for line in self.lines)


def parse(patch: str) -> list[FileDiff]:
    files: list[FileDiff] = []
    old = new = old_left = new_left = 0
    # Not `splitlines`: to git, a form feed or a lone carriage return is part of a line.
    for row in patch.removesuffix("\n").split("\n") if patch else []:
        if row.startswith(_FILE_START):
            files.append(FileDiff(_path_in_header(row.removeprefix(_FILE_START))))
            old_left = new_left = 0
            continue
        if not files:
            files.append(FileDiff(""))
        file, sign = files[-1], row[:1] or KEPT
        if (old_left > 0 or new_left > 0) and sign in (ADDED, REMOVED, KEPT):
            file.hunks[-1].lines.append(DiffLine(sign, old if sign == REMOVED else new, row[1:]))
            if sign != ADDED:
                old, old_left = old + 1, old_left - 1
            if sign != REMOVED:
                new, new_left = new + 1, new_left - 1
        elif sign == "\\" and file.hunks and file.hunks[-1].lines:
            file.hunks[-1].lines[-1].lacks_newline = True
        elif start := _HUNK_START.match(row):
            old, old_left, new, new_left = (int(number or 1) for number in start.groups()[:4])
            file.hunks.append(Hunk(start[5].rstrip()))
        elif header := _HEADER.match(row):
            if header[1] == "---" and file.hunks:  # A patch that git did not make has no other start.
                files.append(file := FileDiff(""))
            _read_header(file, header[1], header[2])
        elif row:
            file.remarks.append(row)
    if files:
        files[-1].is_cut = old_left > 0 or new_left > 0 or not patch.endswith("\n")
    return files


def _read_header(file: FileDiff, name: str, value: str) -> None:
    match name:
        case "new file mode":
            file.is_new, file.new_mode = True, value
        case "deleted file mode":
            file.is_deleted, file.old_mode = True, value
        case "old mode":
            file.old_mode = value
        case "new mode":
            file.new_mode = value
        case "rename from" | "copy from":
            file.old_path, file.is_copy = _unquoted(value), name == "copy from"
        case "rename to" | "copy to":
            file.path = _unquoted(value)
        case "index":
            blobs, _, mode = value.partition(" ")
            file.old_blob, _, file.new_blob = blobs.partition("..")
            file.old_mode, file.new_mode = file.old_mode or mode, file.new_mode or mode
        case "Binary files":
            file.is_binary = True
        case "---" | "+++" if not file.path and value != "/dev/null":
            file.path = re.sub(r"^[ab]/", "", _unquoted(value.partition("\t")[0]))
        case _:
            pass


def _path_in_header(names: str) -> str:
    """Reads `a/NAME b/NAME`. A name may hold " b/", but both are the same, unless a later line renames it."""
    half = len(names) // 2
    old, new = _unquoted(names[:half]), _unquoted(names[half + 1 :])
    return new[2:] if old[2:] == new[2:] else names.removeprefix("a/")


def _unquoted(name: str) -> str:
    """Undoes git's quoting, which is C's, with the bytes of other alphabets in octal."""
    if len(name) < 2 or not name[0] == name[-1] == '"':
        return name
    escapes = {b"a": b"\a", b"b": b"\b", b"t": b"\t", b"n": b"\n", b"v": b"\v", b"f": b"\f", b"r": b"\r"}
    raw = re.sub(
        rb"\\(?:([0-3][0-7]{2})|(.))",
        lambda found: bytes([int(found[1], 8)]) if found[1] else escapes.get(found[2], found[2]),
        name[1:-1].encode(),
    )
    return raw.decode(errors="backslashreplace")
