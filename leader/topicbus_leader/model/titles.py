"""What each topic should be called. Pure."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

MAX_TITLE = 128


class TitleSource(NamedTuple):
    letter: str
    name: str
    path: str
    chosen: str | None = None


def titles(subjects: Sequence[TitleSource], style: str) -> list[str]:
    """One each, in order. Give the oldest first: where two would be the same, the later one adds its slot."""
    tails = _shortest_tails({subject.path for subject in subjects}) if style in ("snake", "title") else {}
    taken = {subject.chosen for subject in subjects}
    found = []
    for subject in subjects:
        title = subject.chosen
        if title is None:
            title = tidy(_styled(subject, style, tails), MAX_TITLE - 5) or subject.letter
            title += f" ({subject.letter})" * (title in taken)
            taken.add(title)
        found.append(title)
    return found


def tidy(title: str, limit: int = MAX_TITLE) -> str:
    """As Telegram will write it, so that what is wanted can be compared with what is shown."""
    return " ".join(re.sub(r"[\x00-\x1f]", " ", title).split())[:limit].rstrip()


def _styled(subject: TitleSource, style: str, tails: dict[str, tuple[str, ...]]) -> str:
    if not tails:
        return subject.letter if style == "letter" else subject.name
    parts = tails[subject.path]
    if subject.name != PurePosixPath(subject.path).name:  # Two names may share a directory.
        parts = (*parts, subject.name)
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", " ".join(parts))
    words = [word for word in re.split(r"[\s_./-]+", spaced) if word]
    return (
        "_".join(words).lower()
        if style == "snake"
        else " ".join(word[0].upper() + word[1:] for word in words)
    )


def _shortest_tails(paths: set[str]) -> dict[str, tuple[str, ...]]:
    parts = {path: PurePosixPath(path).parts for path in paths}
    uses = Counter(each[start:] for each in parts.values() for start in range(len(each)))
    return {
        path: next((each[start:] for start in reversed(range(len(each))) if uses[each[start:]] == 1), each)
        for path, each in parts.items()
    }
