"""The record of checkpoints: the git tree of the working directory before and after each recent turn.

The follower's `git` package makes and reads the trees. An undo has a checkpoint too, so that it can be
taken back. One that a released version made has no row in `checkpoint_details`.
"""

import os
import sqlite3
from collections.abc import Iterable

import msgspec
from msgspec import Struct

from topicbus_shared.base.ids import digest
from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.journal import memory

CHECKPOINTS_KEPT = 50
_MAX_NOTE_CHARS = 4000
_SESSION_TREE_KEY = "session tree"
_UNDO_NOTE_KEY = "note"
_WITH_DETAILS = "checkpoints LEFT JOIN checkpoint_details USING (number)"


class Snapshot(Struct, frozen=True):
    """The working directory at one moment: its git tree, and what an undo must know that a tree omits."""

    tree: str  # Empty if the snapshot could not be taken.
    taken_at: float = 0.0
    unseen: tuple[str, ...] = ()  # Paths that existed and are not in the tree. A directory ends with a slash.
    folders: tuple[str, ...] = ()  # Directories with no tracked file. An undo keeps them, even if empty.
    private: tuple[str, ...] = ()  # Untracked files that only their owner could read.
    head: str = ""
    nested: dict[str, str] = {}  # Fingerprints of nested repositories, and of submodules with changes.


class TurnEnd(Struct, frozen=True):
    """The tree after a turn, and what the turn did that no tree shows."""

    tree: str
    head: str = ""
    deleted: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()  # A nested repository or a submodule ends with a slash.


class Checkpoint(Struct, frozen=True):
    number: int
    label: str  # The start of the turn's prompt. For an undo, the name of what it took back.
    before: str  # A tree. Empty if no snapshot could be taken before the turn.
    after: str | None  # A tree. None while the turn runs, and if it was interrupted.
    exact: bool = True  # False if `after` was taken later than the turn's end, so it may hold other edits.
    is_undo: bool = False
    undoes: tuple[int, ...] = ()  # The checkpoints that an undo took back. Empty for a released version's.
    head_before: str = ""
    head_after: str = ""
    deleted: tuple[str, ...] = ()  # As in `TurnEnd`.
    changed: tuple[str, ...] = ()

    @property
    def changed_files(self) -> bool:
        """Whether it changed a file in the trees, or may have because it has no `after` yet."""
        return self.before != self.after

    @property
    def key(self) -> int:
        """Names it to the leader, once it has its `after`. A restored journal would use its number again."""
        return int(digest(self.number, self.label, self.before, self.after)[:15], 16)


def begin(tx: Tx, label: str, before: Snapshot) -> int:
    """Adds a starting turn's checkpoint and drops the oldest. Returns the new checkpoint's number."""
    if before.tree and not session_tree(tx.db):
        memory.remember(tx, memory.SESSION_SCOPE, _SESSION_TREE_KEY, before.tree)
    return _add(tx, label, before, None if before.tree else "", ())


def complete(tx: Tx, number: int, end: TurnEnd, *, exact: bool) -> None:
    """Stores the end of a turn, unless the checkpoint has one already."""
    query = "UPDATE checkpoints SET after = ?, exact = ? WHERE number = ? AND after IS NULL"
    if tx.db.execute(query, (end.tree, exact, number)).rowcount:
        tx.db.execute(
            "UPDATE checkpoint_details SET head_after = ?, deleted = ?, changed = ? WHERE number = ?",
            (end.head, encode_paths(end.deleted), encode_paths(end.changed), number),
        )


def add_undo(tx: Tx, label: str, before: Snapshot, after: str, undoes: tuple[int, ...], note: str) -> int:
    """Records an undo, and a note that tells the agent of it. Returns the undo's number."""
    add_note(tx, note)
    return _add(tx, label, before, after, undoes)


def add_note(tx: Tx, note: str) -> None:
    """Has the next prompt tell the agent of a change that it did not make."""
    notes = f"{undo_note(tx.db)}\n{note}".strip()
    memory.remember(tx, memory.SESSION_SCOPE, _UNDO_NOTE_KEY, notes[-_MAX_NOTE_CHARS:])


def add_change(tx: Tx, label: str, before: Snapshot, after: str, note: str) -> int:
    """Records, as a turn, a change that the agent did not make and is to be told of. Returns its number."""
    return add_undo(tx, label, before, after, (), note)


def drop_through(tx: Tx, number: int) -> None:
    tx.db.execute("DELETE FROM checkpoints WHERE number <= ?", (number,))
    tx.db.execute("DELETE FROM checkpoint_details WHERE number <= ?", (number,))


def newest_first(db: Reader) -> list[Checkpoint]:
    columns = (
        "number, label, before, after, exact, is_undo, undoes, head_before, head_after, deleted, changed"
    )
    return list(map(_read, db.execute(f"SELECT {columns} FROM {_WITH_DETAILS} ORDER BY number DESC")))


def key_of_change(db: Reader, number: int) -> int:
    """Reads the key of a checkpoint that has ended. It is 0 if that changed no file."""
    return next((each.key for each in newest_first(db) if each.number == number and each.changed_files), 0)


def drop(tx: Tx, number: int) -> None:
    tx.db.execute("DELETE FROM checkpoints WHERE number = ?", (number,))
    tx.db.execute("DELETE FROM checkpoint_details WHERE number = ?", (number,))


def newest_number(db: Reader) -> int:
    return int(db.execute("SELECT coalesce(max(number), 0) FROM checkpoints").fetchone()[0])


def has_change_after(db: Reader, number: int) -> bool:
    """Checks for a later checkpoint that changed files, or may have because it has no end yet."""
    query = "SELECT 1 FROM checkpoints WHERE number > ? AND before IS NOT after"
    return db.execute(query, (number,)).fetchone() is not None


def without_end(db: Reader) -> list[int]:
    return [row[0] for row in db.execute("SELECT number FROM checkpoints WHERE after IS NULL")]


def snapshot_before(db: Reader, number: int) -> Snapshot:
    columns = "before, taken_at, head_before, nested, unseen, folders, private"
    row = db.execute(f"SELECT {columns} FROM {_WITH_DETAILS} WHERE number = ?", (number,)).fetchone()
    tree, taken_at, head, *path_lists = row
    nested, unseen, folders, private = map(decode_paths, path_lists)
    fingerprints = dict(zip(nested[::2], nested[1::2], strict=True))
    return Snapshot(tree, taken_at, unseen, folders, private, head or "", fingerprints)


def session_tree(db: Reader) -> str:
    """Reads the tree from before the session's first turn. It is empty until a turn has a checkpoint."""
    return memory.recall(db, memory.SESSION_SCOPE, _SESSION_TREE_KEY)


def undo_note(db: Reader) -> str:
    """Reads the note about the undos that the agent has not been told of yet."""
    return memory.recall(db, memory.SESSION_SCOPE, _UNDO_NOTE_KEY)


def forget_undo_note(tx: Tx) -> None:
    memory.remember(tx, memory.SESSION_SCOPE, _UNDO_NOTE_KEY, "")


def encode_paths(paths: Iterable[str]) -> bytes:
    """Ends each path with NUL, the one byte that no path holds. A path need not be UTF-8."""
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def decode_paths(stored: bytes | None) -> tuple[str, ...]:
    return tuple(os.fsdecode(stored or b"").split("\0")[:-1])


def _add(tx: Tx, label: str, before: Snapshot, after: str | None, undoes: tuple[int, ...]) -> int:
    path_lists = map(encode_paths, (before.unseen, before.folders, before.private))
    values = (label, before.tree, after, bool(after), bool(undoes), before.taken_at, *path_lists)
    number = tx.db.execute(
        "INSERT INTO checkpoints VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", values
    ).lastrowid
    assert number is not None
    nested = encode_paths(word for pair in before.nested.items() for word in pair)
    tx.db.execute(
        "INSERT INTO checkpoint_details (number, undoes, head_before, nested) VALUES (?, ?, ?, ?)",
        (number, msgspec.json.encode(undoes), before.head, nested),
    )
    drop_through(tx, number - CHECKPOINTS_KEPT)
    return number


def _read(row: sqlite3.Row) -> Checkpoint:
    number, label, before, after, exact, is_undo, undoes, head_before, head_after, deleted, changed = row
    numbers = msgspec.json.decode(undoes or b"[]", type=tuple[int, ...])
    details = (numbers, head_before or "", head_after or "", decode_paths(deleted), decode_paths(changed))
    return Checkpoint(number, label, before, after, bool(exact), bool(is_undo), *details)
