"""Tells a checkout's topics that a worktree was merged into it. The worktree's follower did the merge."""

from pathlib import PurePosixPath

from topicbus_leader.render.file_names import unlinked
from topicbus_leader.store import bindings, followers, last_checks, outbox, records
from topicbus_protocol import capabilities
from topicbus_protocol.items import CHECK_AFTER_MERGE, BranchMerged, CheckEnded, CheckState
from topicbus_shared.base.text import clip
from topicbus_shared.db.transaction import Tx

_MAX_CHARS = 1000


def tell_parent(tx: Tx, workspace_id: str, merged: BranchMerged) -> None:
    """Posts only on the worktree's own machine, since a path means nothing on another."""
    worktree = records.workspace(tx.db, workspace_id)
    lines = [f"🔀 {worktree.name} merged {merged.branch} into {merged.into}.", merged.changes]
    if not merged.is_checked_out:
        lines.append(f"The files here are as they were, since {merged.into} is not checked out.")
    text = unlinked(clip("\n".join(filter(None, lines)), _MAX_CHARS))
    for other in records.workspaces(tx.db):
        is_inside = other.machine == worktree.machine and PurePosixPath(other.path).is_relative_to(
            merged.checkout
        )
        if (
            is_inside
            and other.id != workspace_id
            and not other.archived
            and bindings.get_live(tx.db, other.id)
        ):
            outbox.post(tx, other.id, text)
            if merged.is_checked_out:
                _outdate_check(tx, other.id)


def _outdate_check(tx: Tx, workspace_id: str) -> None:
    last_checks.record(tx, workspace_id, CheckEnded(False, "", CheckState.OUTDATED))
    follower = followers.get(tx.db, workspace_id)
    if follower.can(capabilities.CARDS) and not follower.is_away:
        followers.deliver(tx, workspace_id, CHECK_AFTER_MERGE)
