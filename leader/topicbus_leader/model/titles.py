"""What each topic should be called, for each `title_style`."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

MAX_TITLE = 128
_SLOT_SUFFIX_CHARS = len(" (ZZ)")


class TitleSource(NamedTuple):
    slot_label: str
    name: str
    path: str
    chosen: str | None = None  # The user's own title, which is used as it is.


def titles(sources: Sequence[TitleSource], style: str) -> list[str]:
    """Makes a title for each source. Pass the oldest first: of two equal titles, the later adds its slot."""
    tails = _shortest_unique_tails({source.path for source in sources}) if style in ("snake", "title") else {}
    taken = {source.chosen for source in sources}
    result = []
    for source in sources:
        title = source.chosen
        if title is None:
            title = (
                normalize(_styled(source, style, tails), MAX_TITLE - _SLOT_SUFFIX_CHARS) or source.slot_label
            )
            if title in taken:
                title += f" ({source.slot_label})"
            taken.add(title)
        result.append(title)
    return result


def normalize(title: str, limit: int = MAX_TITLE) -> str:
    """Cleans a title up as Telegram will, so that the wanted title can be compared with the shown one."""
    return " ".join(re.sub(r"[\x00-\x1f]", " ", title).split())[:limit].rstrip()


def _styled(source: TitleSource, style: str, tails: dict[str, tuple[str, ...]]) -> str:
    if not tails:
        return source.slot_label if style == "letter" else source.name
    parts = tails[source.path]
    if source.name != PurePosixPath(source.path).name:  # Two names may share a directory.
        parts = (*parts, source.name)
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", " ".join(parts))
    words = [word for word in re.split(r"[\s_./-]+", spaced) if word]
    if style == "snake":
        return "_".join(words).lower()
    return " ".join(word[0].upper() + word[1:] for word in words)


def _shortest_unique_tails(paths: set[str]) -> dict[str, tuple[str, ...]]:
    """Finds for each path the fewest last components that no other path ends in."""
    split = {path: PurePosixPath(path).parts for path in paths}
    uses = Counter(parts[start:] for parts in split.values() for start in range(len(parts)))
    return {
        path: next(
            (parts[start:] for start in reversed(range(len(parts))) if uses[parts[start:]] == 1), parts
        )
        for path, parts in split.items()
    }
