"""Reads a prompt for the demo's agent, which has no model to do so.

It relies on little of how topicbus words a prompt: what the user replied to is a Markdown quote, a file's
path leads into the inbox folder, and a button that hands work over says to fix it, or names a `git merge`.
"""

import contextlib
import re
import shlex
from enum import StrEnum
from pathlib import Path

from msgspec import Struct

_INBOX_FOLDER = re.compile(r"\.topicbus/inbox/[\w-]+(?=/)")
_HANDED_FAILURE = re.compile(r"Find the cause and fix it\.")
_HANDED_MERGE = re.compile(r"`git merge --no-edit (\S+)`")


class Verb(StrEnum):
    HELP = "help"
    LIST = "list"
    READ = "read"
    RUN = "run"
    WORK = "work"
    BACKGROUND = "background"
    LIMIT = "limit"
    KILL = "kill"
    TOUR = "tour"
    ADD = "add"
    BREAK = "break"
    FIX = "fix"
    NOTE = "note"
    MERGE = "merge"  # Only a button asks for it.


_VERBS = {verb.value: verb for verb in Verb if verb is not Verb.MERGE} | {"ls": Verb.LIST, "cat": Verb.READ}


class DemoPrompt(Struct, frozen=True):
    verb: Verb | None
    argument: str
    words: str  # All but the quote and the files' paths.
    quote: str
    folders: tuple[Path, ...]  # They hold the prompt's files.
    starts_with_verb: bool  # Not so when a turn is continued: topicbus then puts a note first.


def read_prompt(text: str) -> DemoPrompt:
    quoted: list[str] = []
    own: list[str] = []
    folders: dict[Path, None] = {}
    for line in text.splitlines():
        if line.startswith(">"):
            quoted.append(line[1:].removeprefix(" "))
        elif (folder := _INBOX_FOLDER.search(line)) and _split(line)[0] is None:
            folders[Path(folder[0])] = None
        else:
            own.append(line)
    words = "\n".join(own).strip()
    commands = map(_read_paragraph, re.split(r"\n{2,}", words))
    verb, argument = next((command for command in commands if command[0]), (None, ""))
    return DemoPrompt(verb, argument, words, "\n".join(quoted), tuple(folders), _split(words)[0] is not None)


def seconds_in(argument: str, default: int) -> int:
    number = re.search(r"\d{1,4}", argument)
    return int(number[0]) if number else default


def _read_paragraph(paragraph: str) -> tuple[Verb | None, str]:
    if (command := _split(paragraph))[0] is not None:
        return command
    if merge := _HANDED_MERGE.search(paragraph):
        with contextlib.suppress(ValueError):
            return Verb.MERGE, shlex.split(merge[1])[0]
    return Verb.FIX if _HANDED_FAILURE.search(paragraph) else None, ""


def _split(paragraph: str) -> tuple[Verb | None, str]:
    """Splits off the verb. A command that was copied from the help may come as inline code."""
    paragraph = paragraph.strip()
    if code := re.fullmatch(r"`([^`]+)`", paragraph):
        paragraph = code[1]
    first, *rest = paragraph.split(maxsplit=1) or [""]
    return _VERBS.get(first.lower().strip('“”".!')), "".join(rest)
