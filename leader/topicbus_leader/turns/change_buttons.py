"""The Diff, Undo and Ship buttons under an answer that changed files.

Their data holds all that a tap needs, so they store nothing, never expire and can be tapped again. It is
the follower that knows whether the turn's checkpoint is still there.
"""

from topicbus_leader.store import bindings, followers
from topicbus_leader.store.outbox import Button
from topicbus_leader.turns import git_actions
from topicbus_protocol import capabilities
from topicbus_protocol.items import CHECKPOINT_PREFIX, GitAction
from topicbus_shared.base.errors import Rejected
from topicbus_shared.db.transaction import Reader, Tx

BUTTON_PREFIX = "changes"

_LABELS = {"diff": "Diff", "undo": "Undo", "ship": "Ship"}  # By `GitAction.what`.


def buttons(db: Reader, workspace_id: str, checkpoint: int) -> tuple[Button, ...]:
    if not checkpoint or not followers.get(db, workspace_id).can(capabilities.CARDS):
        return ()
    target = f"{workspace_id}:{checkpoint}"
    return tuple(
        Button(label, f"{BUTTON_PREFIX}:{what}:{target}", beside=index > 0, is_lasting=True)
        for index, (what, label) in enumerate(_LABELS.items())
    )


def press(tx: Tx, what: str, workspace_id: str, checkpoint: str) -> str | None:
    """Handles a tap. Returns the toast, or None if there is no such button."""
    if what not in _LABELS or not checkpoint.isdecimal():
        return None
    if bindings.get(tx.db, workspace_id) is None:  # The store may not even know it any more.
        raise Rejected("That workspace has been retired or deleted.")
    follower = git_actions.reachable_follower(tx.db, workspace_id)
    if not follower.can(capabilities.CARDS):  # It could take the tap to mean its last turn.
        raise Rejected("This workspace's follower is too old for this button. Upgrade it.")
    argument = "" if what == "ship" else CHECKPOINT_PREFIX + checkpoint
    git_actions.request(tx, workspace_id, GitAction(what, argument))
    return git_actions.ON_IT
