"""/diff, /undo and the other git actions. The repository is where the follower is, so it does the work."""

from pathlib import PurePosixPath

from msgspec.structs import replace

from topicbus_leader.model.state import WorkspaceRecord
from topicbus_leader.render.notice import follower_notice
from topicbus_leader.store import (
    assignments,
    bindings,
    dialogs,
    followers,
    leader_state,
    openings,
    outbox,
    records,
)
from topicbus_leader.store.followers import FollowerRecord
from topicbus_leader.store.openings import Asker, DirectoryRequest
from topicbus_leader.store.outbox import Button
from topicbus_protocol import capabilities
from topicbus_protocol.items import GitAction, GitOffer, GitProposal, WorktreeMade
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.base.naming import workspace_name
from topicbus_shared.db.transaction import Reader, Tx

ON_IT = "On it…"  # The toast of a button whose result comes as a message.


def reachable_follower(db: Reader, workspace_id: str) -> FollowerRecord:
    bindings.require(db, workspace_id)
    follower = followers.get(db, workspace_id)
    if follower.is_away:
        raise Rejected("This workspace is offline. Try again when it is back.")
    return follower


def request(tx: Tx, workspace_id: str, action: GitAction) -> None:
    follower = reachable_follower(tx.db, workspace_id)
    if not follower.can(capabilities.GIT_ACTIONS):
        raise Rejected(f"This follower cannot do /{action.what}.")
    counts_turns = action.what == "undo" and not action.confirmed and action.argument not in ("", "1")
    if counts_turns and not follower.can(capabilities.UNDO_TURNS):  # It would ignore the argument.
        raise Rejected("This follower can undo only its last turn. Send /undo alone, or upgrade it.")
    if action.what == "unbranch":
        require_unshared_worktree(tx.db, records.workspace(tx.db, workspace_id))
    if action.what == "run" and not action.sent_at:  # From a button or a terminal.
        action = replace(action, sent_at=tx.now)
    followers.deliver(tx, workspace_id, action)


def require_unshared_worktree(db: Reader, workspace: WorkspaceRecord) -> None:
    """Refuses to remove a worktree that another workspace is inside of."""
    for other in records.workspaces(db):
        is_inside = other.machine == workspace.machine and PurePosixPath(other.path).is_relative_to(
            workspace.path
        )
        if is_inside and other.id != workspace.id and not other.deleted and bindings.get(db, other.id):
            raise Rejected(f"The worktree stays: the workspace {other.name} is in it too. Delete that first.")


def assign_worktree(tx: Tx, parent_id: str, made: WorktreeMade) -> None:
    """Has the supervisor of the parent's machine keep a worktree that /branch has made."""
    machine, name = records.workspace(tx.db, parent_id).machine, workspace_name(made.path, made.name)
    workspace_id = assignments.id_of(machine, made.path, name)
    if (
        not made.is_followed
        and bindings.get_live(tx.db, workspace_id)
        and not followers.get(tx.db, workspace_id).is_away
    ):
        outbox.post(tx, parent_id, f"{name} is already served, in a topic of its own.")
        return
    assignments.assign(tx, machine, made.path, name, "")
    if not made.is_followed:
        opening_id = digest("branch", workspace_id, leader_state.next_revision(tx))
        openings.add(tx, opening_id, DirectoryRequest(Asker(parent_id), machine, made.path, name=name))
        openings.await_follower(tx, opening_id, workspace_id)


def ask_to_confirm(tx: Tx, workspace_id: str, proposal: GitProposal) -> None:
    choices = (Button("Confirm", dialogs.CONFIRM, "danger"), dialogs.CANCEL_BUTTON)
    dialog = dialogs.GitDialog(workspace_id, proposal.action)
    dialogs.ask_in_lane(tx, workspace_id, dialog, follower_notice(proposal.text), choices)


def show_offer(tx: Tx, workspace_id: str, text: str, offer: GitOffer) -> None:
    """Posts the result of an action, with one button for the action that may follow it."""
    dialog = dialogs.GitDialog(workspace_id, offer.action, offer.label)
    button = Button(offer.label, dialogs.CONFIRM)
    dialogs.ask_in_lane(tx, workspace_id, dialog, follower_notice(text), (button,))


def confirm(tx: Tx, dialog: dialogs.GitDialog) -> str:
    request(tx, dialog.workspace_id, replace(dialog.action, confirmed=True))
    if not dialog.label:
        return "✅ Confirmed."
    dialogs.close(tx, dialog, dialog.label, is_shown=False)
    return ON_IT
