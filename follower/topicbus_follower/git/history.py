"""The journal's record of checkpoints, and the hidden refs that keep their trees from being collected."""

from pathlib import Path

from msgspec import Struct

from topicbus_follower.git.command import fields, git, line, listing
from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.journal import memory

KEPT = 50
_BASE = "session tree"
_NOTE = "note"


class Snapshot(Struct, frozen=True):
    tree: str  # Empty if it could not be taken.
    taken_at: float = 0.0
    unseen: tuple[str, ...] = ()  # What was there and is not in the tree. A directory ends with a slash.
    folders: tuple[str, ...] = ()  # Those with nothing tracked in them, which may have been empty.
    private: tuple[str, ...] = ()  # Untracked files that only their owner could read.


class Checkpoint(Struct, frozen=True):
    number: int
    label: str  # The start of its prompt.
    before: str  # Empty for a turn that had to go without.
    after: str | None  # None while its turn runs, and for one that was cut short.
    exact: bool  # Else `after` was taken later, and may hold others' edits.
    is_undo: bool


def begin(tx: Tx, label: str, before: Snapshot) -> int:
    if before.tree:
        tx.db.execute("UPDATE checkpoints SET after = ? WHERE after IS NULL", (before.tree,))
        if not session_base(tx.db):
            memory.remember(tx, memory.SESSION_SCOPE, _BASE, before.tree)
    lists = map(listing, (before.unseen, before.folders, before.private))
    values = (label, before.tree, None if before.tree else "", before.taken_at, *lists)
    number = (
        tx.db.execute("INSERT INTO checkpoints VALUES (NULL, ?, ?, ?, 0, 0, ?, ?, ?, ?)", values).lastrowid
        or 0
    )
    tx.db.execute("DELETE FROM checkpoints WHERE number <= ?", (number - KEPT,))
    return number


def before_of(db: Reader, checkpoint: Checkpoint) -> Snapshot:
    query = "SELECT taken_at, unseen, folders, private FROM checkpoints WHERE number = ?"
    taken_at, *lists = db.execute(query, (checkpoint.number,)).fetchone()
    return Snapshot(checkpoint.before, taken_at, *(tuple(fields(each)) for each in lists))


def complete(tx: Tx, number: int, after: str, *, exact: bool) -> None:
    query = "UPDATE checkpoints SET after = ?, exact = ? WHERE number = ? AND after IS NULL"
    tx.db.execute(query, (after, exact, number))


def add_undo(tx: Tx, undone: Checkpoint, note: str) -> None:
    """An undo is the same checkpoint the other way round, so it can be undone in its turn."""
    tx.db.execute(
        "INSERT INTO checkpoints SELECT NULL, label, after, before, 1, NOT is_undo, "
        "taken_at, unseen, folders, private FROM checkpoints WHERE number = ?",
        (undone.number,),
    )
    memory.remember(tx, memory.SESSION_SCOPE, _NOTE, f"{note_for_agent(tx.db)}\n{note}".strip()[-4000:])


def every(db: Reader) -> list[Checkpoint]:
    """Newest first."""
    query = "SELECT number, label, before, after, exact, is_undo FROM checkpoints ORDER BY number DESC"
    return [Checkpoint(**row) for row in db.execute(query)]


def last_change(db: Reader) -> Checkpoint | None:
    return next((each for each in every(db) if each.before != each.after), None)


def session_base(db: Reader) -> str:
    return memory.recall(db, memory.SESSION_SCOPE, _BASE)


def note_for_agent(db: Reader) -> str:
    return memory.recall(db, memory.SESSION_SCOPE, _NOTE)


def forget_note(tx: Tx) -> None:
    memory.remember(tx, memory.SESSION_SCOPE, _NOTE, "")


def wanted_refs(db: Reader) -> dict[str, str]:
    trees = {
        f"{each.number}/{side}": getattr(each, side) for each in every(db) for side in ("before", "after")
    }
    return {name: tree for name, tree in (trees | {"session": session_base(db)}).items() if tree}


async def set_refs(directory: Path, workspace_id: str, wanted: dict[str, str]) -> None:
    """They point at trees and not at commits, so `git log --all` does not show them."""
    prefix = f"refs/topicbus/{workspace_id}/"
    listed = await line(directory, "for-each-ref", "--format=%(refname:lstrip=3) %(objectname)", prefix)
    present = dict(each.split(" ") for each in listed.splitlines())
    missing = {name: tree for name, tree in wanted.items() if present.get(name) != tree}
    # A repository that was cloned afresh lacks the old trees, and one of those would fail them all.
    known = await git(
        directory, "cat-file", "--batch-check", stdin="".join(f"{t}\n" for t in missing.values()).encode()
    )
    steps = [
        f"update {prefix}{name} {tree}\n"
        for name, tree in missing.items()
        if f"{tree} tree".encode() in known
    ]
    steps += [f"delete {prefix}{name}\n" for name in present.keys() - wanted.keys()]
    await git(directory, "update-ref", "--stdin", stdin="".join(steps).encode())
