"""Finds the workspace that `topicbus desk` is to take, and reads its journal. It needs no running process."""

import contextlib
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from topicbus_shared.base.errors import Rejected, StoreError, StoreLost
from topicbus_shared.config.home import Home
from topicbus_shared.config.host_file import has_store
from topicbus_shared.db import sqlite
from topicbus_shared.db.transaction import Reader
from topicbus_shared.journal import desk
from topicbus_shared.journal.desk import ServedWorkspace
from topicbus_shared.journal.schema import journal_file, journal_files, open_read_only

T = TypeVar("T")


def find_directory(home: Home, query: str) -> Path:
    """Finds the folder of the workspace's journal, whose name is the workspace's id on this machine."""
    if home.remote.exists() or not has_store(home):
        return _find_among_journals(home, query)
    from topicbus_leader import api

    try:
        workspace, directory = api.read_own_workspace(home, query, "Run this there; /desk gives the command.")
    except StoreLost:
        return _find_among_journals(home, query)
    if workspace.deleted:
        raise Rejected(f"{workspace.name} was deleted.")
    return directory


def read_served(directory: Path, name: str) -> ServedWorkspace:
    if served := journal_file(directory).exists() and read_journal(directory, desk.served):
        return served
    raise Rejected(
        f"No follower of this version has served {name}, so its agent is not known. Start or restart its "
        "follower, then try again."
    )


def read_journal(directory: Path, read: Callable[[Reader], T]) -> T:
    path = journal_file(directory)
    with open_read_only(path) as db:
        try:
            return read(db)
        except sqlite3.Error as error:
            raise sqlite.explain(path, error) from None


def _find_among_journals(home: Home, query: str) -> Path:
    known: dict[Path, ServedWorkspace] = {}
    for journal in journal_files(home):
        with contextlib.suppress(StoreError):  # Another workspace's damage must not matter.
            if served := read_journal(journal.parent, desk.served):
                known[journal.parent] = served
    matches = [folder for folder, served in known.items() if query in (folder.name, served.name)] or [
        folder for folder, served in known.items() if query.casefold() == served.name.casefold()
    ]
    if len(matches) == 1:
        return matches[0]
    if matches:
        listed = ", ".join(f"{folder.name} ({known[folder].path})" for folder in matches)
        raise Rejected(f"Several workspaces are named {query}. Use an id: {listed}.")
    names = ", ".join(sorted({served.name for served in known.values()})) or "none yet"
    raise Rejected(f"No workspace on this machine is named {query}. There are: {names}.")
