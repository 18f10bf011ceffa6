"""Git actions that were delivered and are not finished yet. One that a crash cut short is run again.

An action that changes the repository first commits an intent. While there is one no turn starts, and the
journal's next owner finishes the change, or tells the user how far it came.
"""

import os
from typing import assert_never

import msgspec
from msgspec import Struct

from topicbus_protocol import codec
from topicbus_protocol.items import GitAction, Notice, Report
from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.journal import reports, signals

WORKTREE_REMOVED = Notice(
    "The worktree is removed, and its follower stops. /delete removes this topic.", ends_assignment=True
)
_UNDO_CUT_SHORT = Notice(
    "⚠️ The follower died during the undo. Each file is whole, but some may not be back yet. "
    "The undo is finished when the follower starts again."
)
_WORKTREE_STAYS = Notice("The follower died before it removed the worktree, which stays whole.")


class UndoIntent(Struct, frozen=True, tag="undo"):
    """Some files are going from one tree to another. The trees hold only those files."""

    before: str
    after: str
    undoes: tuple[int, ...]  # The checkpoints that it takes back.
    subject: str  # Such as: the turn “fix the tests”.
    remarks: str  # What the user must know that it leaves as it is.
    takes_undo_back: bool
    # These are lists of `checkpoints.encode_paths`.
    private: bytes  # Files that only their owner may read, in either tree.
    folders: bytes  # Directories that stay even if they end up empty.


class RemovalIntent(Struct, frozen=True, tag="removal"):
    """The workspace's worktree is being removed. It goes in one rename."""

    path: str


class StepIntent(Struct, frozen=True, tag="step"):
    """Any other action has begun a step that must not be run twice. Its handler goes on from `state`."""

    action: GitAction
    state: bytes
    cut_short: str  # What to tell the user if the follower dies, before another has started.


Intent = UndoIntent | RemovalIntent | StepIntent


def add(tx: Tx, seq: int, action: GitAction) -> None:
    tx.db.execute("INSERT OR REPLACE INTO errands VALUES (?, ?)", (seq, codec.encode(action)))
    tx.wake(signals.GIT_ACTIONS)


def next_due(db: Reader) -> tuple[int, GitAction] | None:
    """Reads the oldest action, with its delivery's number."""
    row = db.execute("SELECT seq, body FROM errands ORDER BY seq LIMIT 1").fetchone()
    return (row[0], msgspec.msgpack.decode(row[1], type=GitAction)) if row else None


def begin(tx: Tx, seq: int, intent: Intent) -> None:
    query = "INSERT OR REPLACE INTO git_intents (seq, body) VALUES (?, ?)"
    tx.db.execute(query, (seq, msgspec.msgpack.encode(intent)))


def intent(db: Reader) -> tuple[int, Intent] | None:
    """Reads the change that has begun and not ended, with its delivery's number."""
    row = db.execute("SELECT seq, body FROM git_intents").fetchone()
    return (row[0], msgspec.msgpack.decode(row[1], type=Intent)) if row else None


def finish(tx: Tx, seq: int, result: Report | None) -> None:
    tx.db.execute("DELETE FROM errands WHERE seq = ?", (seq,))
    if tx.db.execute("DELETE FROM git_intents WHERE seq = ?", (seq,)).rowcount:
        tx.wake(signals.PROMPTS)
    if result is not None:
        reports.add(tx, result)
    tx.wake(signals.REPORTS)  # Whoever waits for the follower to be quiet watches this.


def report_cut_short(tx: Tx) -> None:
    """Tells the user what became of a change whose follower died. Call it only on that follower's machine."""
    if (found := intent(tx.db)) is None:
        return
    seq, begun = found
    match begun:
        case UndoIntent() | StepIntent():
            if tx.db.execute("UPDATE git_intents SET is_announced = 1 WHERE NOT is_announced").rowcount:
                reports.add(tx, Notice(begun.cut_short) if isinstance(begun, StepIntent) else _UNDO_CUT_SHORT)
        case RemovalIntent():
            finish(tx, seq, _WORKTREE_STAYS if os.path.lexists(begun.path) else WORKTREE_REMOVED)
        case _:
            assert_never(begun)


def drop_through(tx: Tx, seq: int) -> None:
    tx.db.execute("DELETE FROM errands WHERE seq <= ?", (seq,))
