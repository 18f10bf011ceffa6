"""What the words after /open mean, given the repositories and agents of every machine. No I/O."""

import unicodedata
from collections import Counter
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import NamedTuple

from topicbus_leader.chat.reply_input import unquoted
from topicbus_leader.store.dialogs import FoundRepository
from topicbus_protocol.messages import Inventory


class SearchResult(NamedTuple):
    query: str
    agent: str
    found: list[FoundRepository]  # The latest used first.
    is_exact: bool  # The query is the whole name of all that were found.


class _Copy(NamedTuple):
    machine: str
    path: str
    used_at: float


def search(words: str, inventories: Mapping[str, Inventory]) -> SearchResult:
    """Reads `[NAME [AGENT]]`. A name may have spaces, so the last word is an agent only if that fits."""
    copies = [
        _Copy(machine, repository.path, repository.used_at)
        for machine, inventory in inventories.items()
        for repository in inventory.repositories
    ]
    copies.sort(key=lambda copy: (-copy.used_at, copy.path))
    query, agent = unquoted(words), ""
    if not _named(copies, query) and len(parts := words.rsplit(maxsplit=1)) == 2:
        name, last = unquoted(parts[0]), parts[1].lower()
        is_agent = any(last in inventory.agents for inventory in inventories.values())
        if is_agent or (_named(copies, name) and not _containing(copies, query, inventories)):
            query, agent = name, last
    if named := _named(copies, query):
        return SearchResult(query, agent, _as_lines(named), is_exact=True)
    return SearchResult(query, agent, _as_lines(_containing(copies, query, inventories)), is_exact=False)


def is_path(query: str) -> bool:
    return "/" in query or query.startswith(("~", "."))


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()  # macOS may store an accent apart from its letter.


def _named(copies: list[_Copy], query: str) -> list[_Copy]:
    """Finds those whose path ends with the whole query, such as `api` or `work/api`."""
    wanted = _fold(query).rstrip("/")
    if not wanted or wanted.startswith("/"):
        return [copy for copy in copies if copy.path == query.rstrip("/")]
    return [copy for copy in copies if _fold(copy.path).endswith(f"/{wanted}")]


def _containing(copies: list[_Copy], query: str, inventories: Mapping[str, Inventory]) -> list[_Copy]:
    """Finds those that have every word of the query somewhere below their root."""
    words = _fold(query).split()

    def below_root(copy: _Copy) -> str:
        path = PurePosixPath(copy.path)
        roots = [root for root in inventories[copy.machine].roots if path.parent.is_relative_to(root)]
        return _fold(str(path.relative_to(roots[0])) if roots else path.name)

    if query.startswith(("/", "~", "./", "..")):
        return []
    return [copy for copy in copies if not words or all(word in below_root(copy) for word in words)]


def _as_lines(copies: list[_Copy]) -> list[FoundRepository]:
    """Labels each by its name, with its parent's if that machine has another of the name."""
    uses = Counter((copy.machine, PurePosixPath(copy.path).name) for copy in copies)
    lines: dict[str, list[tuple[str, str]]] = {}
    for copy in copies:
        path = PurePosixPath(copy.path)
        label = path.name if uses[copy.machine, path.name] == 1 else f"{path.parent.name}/{path.name}"
        lines.setdefault(label or copy.path, []).append((copy.machine, copy.path))
    return [FoundRepository(label, tuple(places)) for label, places in lines.items()]
