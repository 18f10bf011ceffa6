"""The record of checkpoints: the git tree of the working directory before and after each recent turn.

The trees themselves are in the workspace's repository. The follower's `git` package makes and reads them.
"""

import os
from collections.abc import Iterable

from msgspec import Struct

from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.journal import memory

_CHECKPOINTS_KEPT = 50
_MAX_NOTE_CHARS = 4000
_SESSION_TREE_KEY = "session tree"
_UNDO_NOTE_KEY = "note"


class Snapshot(Struct, frozen=True):
    """The working directory at one moment: its git tree, and what an undo must know that a tree omits."""

    tree: str  # Empty if the snapshot could not be taken.
    taken_at: float = 0.0
    unseen: tuple[str, ...] = ()  # Paths that existed and are not in the tree. A directory ends with a slash.
    folders: tuple[str, ...] = ()  # Directories with no tracked file. An undo keeps them, even if empty.
    private: tuple[str, ...] = ()  # Untracked files that only their owner could read.


class Checkpoint(Struct, frozen=True):
    number: int
    label: str  # The start of the turn's prompt.
    before: str  # A tree. Empty if no snapshot could be taken before the turn.
    after: str | None  # A tree. None while the turn runs, and if it was interrupted.
    exact: bool  # False if `after` was taken later than the turn's end, so it may hold other edits.
    is_undo: bool


def begin(tx: Tx, label: str, before: Snapshot) -> int:
    """Adds a starting turn's checkpoint and drops the oldest. Returns the new checkpoint's number."""
    if before.tree:
        # An interrupted turn has no `after`. This snapshot is the nearest to its end that there will be.
        tx.db.execute("UPDATE checkpoints SET after = ? WHERE after IS NULL", (before.tree,))
        if not session_tree(tx.db):
            memory.remember(tx, memory.SESSION_SCOPE, _SESSION_TREE_KEY, before.tree)
    path_lists = map(_encode_paths, (before.unseen, before.folders, before.private))
    values = (label, before.tree, None if before.tree else "", before.taken_at, *path_lists)
    row = tx.db.execute("INSERT INTO checkpoints VALUES (NULL, ?, ?, ?, 0, 0, ?, ?, ?, ?)", values)
    number = row.lastrowid or 0
    tx.db.execute("DELETE FROM checkpoints WHERE number <= ?", (number - _CHECKPOINTS_KEPT,))
    return number


def complete(tx: Tx, number: int, after: str, *, exact: bool) -> None:
    """Stores the tree after a turn, unless the checkpoint has one already."""
    query = "UPDATE checkpoints SET after = ?, exact = ? WHERE number = ? AND after IS NULL"
    tx.db.execute(query, (after, exact, number))


def add_undo(tx: Tx, undone: Checkpoint, note: str) -> None:
    """Records an undo, and a note that tells the agent of it.

    The undo is the same checkpoint with its two trees swapped, so that it too can be undone.
    """
    tx.db.execute(
        "INSERT INTO checkpoints SELECT NULL, label, after, before, 1, NOT is_undo, "
        "taken_at, unseen, folders, private FROM checkpoints WHERE number = ?",
        (undone.number,),
    )
    notes = f"{undo_note(tx.db)}\n{note}".strip()
    memory.remember(tx, memory.SESSION_SCOPE, _UNDO_NOTE_KEY, notes[-_MAX_NOTE_CHARS:])


def newest_first(db: Reader) -> list[Checkpoint]:
    query = "SELECT number, label, before, after, exact, is_undo FROM checkpoints ORDER BY number DESC"
    return [Checkpoint(**row) for row in db.execute(query)]


def last_change(db: Reader) -> Checkpoint | None:
    """Reads the newest checkpoint that changed a file, or may have because it has no `after` yet."""
    return next((found for found in newest_first(db) if found.before != found.after), None)


def snapshot_before(db: Reader, checkpoint: Checkpoint) -> Snapshot:
    query = "SELECT taken_at, unseen, folders, private FROM checkpoints WHERE number = ?"
    taken_at, *path_lists = db.execute(query, (checkpoint.number,)).fetchone()
    return Snapshot(checkpoint.before, taken_at, *map(_decode_paths, path_lists))


def session_tree(db: Reader) -> str:
    """Reads the tree from before the session's first turn. It is empty until a turn has a checkpoint."""
    return memory.recall(db, memory.SESSION_SCOPE, _SESSION_TREE_KEY)


def undo_note(db: Reader) -> str:
    """Reads the note about the undos that the agent has not been told of yet."""
    return memory.recall(db, memory.SESSION_SCOPE, _UNDO_NOTE_KEY)


def forget_undo_note(tx: Tx) -> None:
    memory.remember(tx, memory.SESSION_SCOPE, _UNDO_NOTE_KEY, "")


def _encode_paths(paths: Iterable[str]) -> bytes:
    """Ends each path with NUL, the one byte that no path holds. A path need not be UTF-8."""
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def _decode_paths(stored: bytes) -> tuple[str, ...]:
    return tuple(os.fsdecode(stored).split("\0")[:-1])
