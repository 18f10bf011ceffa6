"""Removes the state directories of workspaces that were deleted, cleaned up or retired long ago.

The latest are kept, because such a workspace can be followed again, and then resumes its agent's session.
A directory that is in use, holds open work or is unknown to the leader's store is never removed.
"""

import logging
import shutil
import sqlite3
from collections.abc import Iterable
from pathlib import Path

from topicbus_leader.store import bindings, own_workspaces, records
from topicbus_shared.base.errors import TopicbusError
from topicbus_shared.base.files import temporary_path
from topicbus_shared.config.home import Home
from topicbus_shared.db.transaction import Reader
from topicbus_shared.journal import open_work
from topicbus_shared.journal.ownership import journal_lock
from topicbus_shared.journal.schema import journal_file, open_read_only

log = logging.getLogger(__name__)

KEPT = 50


def without_slot(db: Reader, home: Home) -> list[Path]:
    """Lists the directories of this home's workspaces that have had a slot and have none now."""
    bound = {binding.workspace_id for binding in bindings.every(db)}
    unbound = (workspace for workspace in records.workspaces(db) if workspace.id not in bound)
    return [path for workspace in unbound if (path := own_workspaces.directory(home, workspace))]


def remove_oldest(unused: Iterable[Path]) -> None:
    """Removes these directories, except the `KEPT` whose journals changed last."""
    directories = [path for path in unused if path.is_dir()]
    for directory in sorted(directories, key=_last_used, reverse=True)[KEPT:]:
        try:
            _remove_if_unneeded(directory)
        except (OSError, sqlite3.Error, TopicbusError) as error:
            log.debug("Kept %s: %s", directory, error)


def _last_used(directory: Path) -> float:
    try:
        return journal_file(directory).stat().st_mtime
    except OSError:
        return 0


def _remove_if_unneeded(directory: Path) -> None:
    lock, journal = journal_lock(directory), journal_file(directory)
    if not lock.try_acquire():
        return
    try:
        if journal.exists():
            with open_read_only(journal) as db:
                if open_work.has_any(db):
                    return
        # A rename takes everything away at once, so a follower that starts now begins with a new directory.
        leftover = directory.rename(temporary_path(directory.parent.parent))
    finally:
        lock.release()
    shutil.rmtree(leftover, ignore_errors=True)
    log.info("Removed %s, whose workspace is long gone", directory)
