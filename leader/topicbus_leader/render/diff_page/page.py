"""Writes the page. It has no script and loads nothing, and all that comes from the patch passes `_text`."""

import base64
import hashlib
import html
import itertools
import re
from collections.abc import Iterator
from importlib.resources import files as package_files

import regex

from topicbus_leader.render.diff_page.budget import CpuBudget
from topicbus_leader.render.diff_page.parse import ADDED, KEPT, REMOVED, DiffLine, FileDiff, parse
from topicbus_leader.render.diff_page.renames import join_renames
from topicbus_leader.render.diff_page.syntax import add_colours
from topicbus_leader.render.diff_page.words import mark_changed_words
from topicbus_shared.base.text import clip, plural

# The processor's time for each thing that a plain page can do without. The topic waits for all three.
RENAMES_S = 0.5
WORDS_S = 1.0
COLOURS_S = 2.0
# More than a phone can show. The patch itself has the rest.
MAX_FILES = 2000
MAX_ROWS = 30_000
MAX_LINE_CHARS = 5000
MAX_PAGE_CHARS = 8_000_000

_MAX_NAME_CHARS = 500
_MAX_TITLE_CHARS = 3000
_MAX_HANG = 16  # A wrapped line goes on under its own indent, up to this many columns.
_TAB_COLUMNS = 2  # As in page.css.
_ROW_CLASSES = {ADDED: "add", REMOVED: "del", KEPT: "same"}
_MODES = {"100644": "not executable", "100755": "executable", "120000": "link", "160000": "submodule"}
# What would be unseen, pass for a space, or reorder the text. An emoji keeps its joiners and selectors.
_HIDDEN = regex.compile(
    r"(?![ \t]|(?<=\p{Emoji})\uFE0F|(?<=[\p{ExtPict}\p{EMod}\uFE0F])\u200D(?=\p{ExtPict}))"
    r"[\p{Cc}\p{Cf}\p{Z}\p{Default_Ignorable_Code_Point}]"
)
_NAMES_AFTER_COUNTS = re.compile(r"(?m)^([\d,]+ files? changed, \+[\d,]+ −[\d,]+): .*")


def make_page(title: str, patch: str) -> str:
    for_renames, for_words, for_colours = CpuBudget(RENAMES_S), CpuBudget(WORDS_S), CpuBudget(COLOURS_S)
    files = parse(patch)
    files = for_renames.run(join_renames, files) or files
    shown = files[:MAX_FILES]
    for file in shown:
        for_words.run(mark_changed_words, file)
        for_colours.run(add_colours, file)
    sections = _sections(shown)
    notes = []
    if len(files) > len(shown):
        notes.append(f"The page lacks {plural(len(files) - len(shown), 'more file')}. See changes.patch.")
    if for_words.was_short or for_colours.was_short:
        notes.append("Some lines lack colours or marked words, since those took too long.")
    # The list of files follows, so the title need not name them.
    title_lines = _NAMES_AFTER_COUNTS.sub(r"\1", clip(title, _MAX_TITLE_CHARS)).split("\n")
    heading = next((line for line in title_lines if line.endswith(":")), title_lines[0])
    title_lines.remove(heading)
    body = [
        f'<header id="top"><h1>{_text(heading.removesuffix(":") or "Changes")}</h1>',
        *(f"<p>{_text(line)}</p>" for line in [*title_lines, *notes]),
        "</header><nav>",
        *(f'<a href="#f{index}">{_label(file)}</a>' for index, file in enumerate(shown)),
        "</nav><main>",
        *sections,
        "</main>",
    ]
    return _document(clip(heading.removesuffix(":"), 100) or "Changes", "\n".join(body))


def _document(title: str, body: str) -> str:
    style = (package_files(__package__) / "page.css").read_text(encoding="utf-8")
    style += "".join(f".i{columns}{{--indent:{columns}ch}}" for columns in range(1, _MAX_HANG + 1))
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    return (
        '<!doctype html>\n<html lang="en" translate="no"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta name="color-scheme" content="light dark">\n'
        '<meta name="format-detection" content="telephone=no, date=no, address=no, email=no">\n'
        f"<title>{html.escape(_HIDDEN.sub(' ', title))}</title>\n<style>{style}</style></head>\n"
        f"<body>{body}</body></html>\n"
    )


def _sections(files: list[FileDiff]) -> list[str]:
    parts, rows_left, chars_left = [], MAX_ROWS, MAX_PAGE_CHARS
    for index, file in enumerate(files):
        digits = len(str(max((line.number for line in file.lines), default=0)))
        back = '<a href="#top" aria-label="Back to the list of files">↑</a>'
        parts.append(f'<details id="f{index}" class="w{min(max(digits, 3), 6)}" open>')
        parts.append(f"<summary>{_label(file)}{back}</summary>")
        for row in _rows(file):
            rows_left, chars_left = rows_left - 1, chars_left - len(row)
            if rows_left < 0 or chars_left < 0:
                parts.append(_note("The page has no room for the rest. See changes.patch."))
                break
            parts.append(row)
        parts.append("</details>")
    return parts


def _label(file: FileDiff) -> str:
    folder, slash, name = clip(file.path or "(no name)", _MAX_NAME_CHARS).rpartition("/")
    folders = "/<wbr>".join(map(_text, (folder + slash).split("/")))
    tags = "".join(f" <small>{_text(tag)}</small>" for tag in _tags(file))
    added, removed = file.count(ADDED), file.count(REMOVED)
    counts = [f"<ins>+{added:,}</ins>"] * bool(added) + [f"<del>−{removed:,}</del>"] * bool(removed)
    return (
        f'<span class="path"><b>{_text(name)}</b>{tags}<span class="folder">{folders}</span></span>'
        f'<span class="counts">{" ".join(counts)}</span>'
    )


def _tags(file: FileDiff) -> list[str]:
    tags = ["new"] * file.is_new + ["deleted"] * file.is_deleted
    if file.old_path:
        tags.append("copied" if file.is_copy else "renamed")
    mode = file.new_mode or file.old_mode
    has_changed = bool(file.old_mode and file.new_mode) and file.old_mode != file.new_mode
    if has_changed:
        tags.append(f"now {_MODES.get(mode, clip(mode, 10))}")
    elif mode in ("120000", "160000") or (file.is_new and mode == "100755"):
        tags.append(_MODES[mode])
    return tags + ["binary"] * file.is_binary + ["CRLF"] * _is_all_crlf(file) + ["cut"] * file.is_cut


def _is_all_crlf(file: FileDiff) -> bool:
    """If only some lines end so, each of those shows its carriage return."""
    ended = [line for line in file.lines if not line.lacks_newline]
    return bool(ended) and all(line.text.endswith("\r") for line in ended)


def _rows(file: FileDiff) -> Iterator[str]:
    if file.old_path:
        verb = "Copied" if file.is_copy else "Renamed"
        yield _note(f"{verb} from {file.old_path}" + ("" if file.hunks or file.is_binary else ", unchanged"))
    if file.old_mode and file.new_mode and file.old_mode != file.new_mode:
        yield _note(f"Mode {file.old_mode} → {file.new_mode}")
    if file.is_binary:
        yield _note("A binary file, which is not shown")
    elif (file.is_new or file.is_deleted) and not file.hunks and not file.is_cut:
        yield _note("An empty file")
    yield from map(_note, file.remarks)
    hides_return = _is_all_crlf(file)
    for hunk in file.hunks:
        if hunk is not file.hunks[0] or (hunk.lines and hunk.lines[0].number > 1):
            yield f'<div class="hunk">{_text(clip(hunk.context, 200))}</div>'
        for line in hunk.lines:
            yield _row(line, line.text.removesuffix("\r") if hides_return else line.text)
            if len(line.text) > MAX_LINE_CHARS:
                more = plural(len(line.text) - MAX_LINE_CHARS, "more character")
                yield _note(f"That line has {more}. See changes.patch.")
            if line.lacks_newline and "120000" not in (file.old_mode, file.new_mode):  # No link has one.
                yield _note("No newline at the end of the file")
    if file.is_cut:
        yield _note("The patch is cut here.")


def _note(text: str) -> str:
    return f'<p class="note">{_text(clip(text, MAX_LINE_CHARS))}</p>'


def _row(line: DiffLine, text: str) -> str:
    text = text[:MAX_LINE_CHARS]
    indent = min(len(text[: len(text) - len(text.lstrip(" \t"))].expandtabs(_TAB_COLUMNS)), _MAX_HANG)
    classes = _ROW_CLASSES[line.sign] + (f" i{indent}" if indent else "")
    return f'<div class="{classes}" data-n="{line.number}"><code>{_marked_up(line, text)}</code></div>'


def _marked_up(line: DiffLine, text: str) -> str:
    parts, at = [], 0
    for start, end, _ in line.changed_words:
        parts += [_coloured(line, text, at, start), f"<mark>{_coloured(line, text, start, end)}</mark>"]
        at = end
    return "".join([*parts, _coloured(line, text, at, len(text))])


def _coloured(line: DiffLine, text: str, start: int, end: int) -> str:
    parts, at = [], start
    for span in itertools.takewhile(lambda span: span.start < end, line.colours):
        if span.end > start:
            first, last = max(span.start, start), min(span.end, end)
            parts += [_text(text[at:first]), f'<i class="{span.style}">{_text(text[first:last])}</i>']
            at = last
    return "".join([*parts, _text(text[at:end])])


def _text(text: str) -> str:
    """Escapes text, and spells out the characters that would not be seen."""
    escaped = html.escape(text, quote=False)
    return escaped if text.isascii() and text.isprintable() else _HIDDEN.sub(_spelled_out, escaped)


def _spelled_out(found: regex.Match[str]) -> str:
    name = {"\r": "CR", "\n": "LF", "\x1b": "ESC"}.get(found[0], f"U+{ord(found[0]):04X}")
    return f"<kbd>{name}</kbd>"
