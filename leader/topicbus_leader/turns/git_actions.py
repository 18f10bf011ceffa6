"""/diff, /undo, /branch and /unbranch. The repository is where the follower is, so it does the work."""

from pathlib import PurePosixPath

from topicbus_leader.model.state import WorkspaceRecord
from topicbus_leader.render.markdown import unlinked
from topicbus_leader.render.text import Text, styled, utf16_length
from topicbus_leader.store import bindings, dialogs, followers, outbox, records
from topicbus_leader.store.outbox import Button, FileUpload, SendMessage
from topicbus_protocol import capabilities
from topicbus_protocol.items import GitAction, GitProposal, Patch
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import clip
from topicbus_shared.db.transaction import Reader, Tx

_INLINE_UNITS = 3000
_MAX_TITLE = 3000


def request(tx: Tx, workspace_id: str, errand: GitAction) -> None:
    bindings.require(tx.db, workspace_id)
    link = followers.get(tx.db, workspace_id)
    if link.is_away:
        raise Rejected("This workspace is offline. Try again when it is back.")
    if not link.can(capabilities.ERRANDS):
        raise Rejected(f"This follower cannot do /{errand.what}.")
    if errand.what == "unbranch":
        require_alone(tx.db, records.workspace(tx.db, workspace_id))
    followers.deliver(tx, workspace_id, errand)


def require_alone(db: Reader, space: WorkspaceRecord) -> None:
    """A worktree is not removed from under another workspace."""
    for other in records.workspaces(db):
        is_within = other.machine == space.machine and PurePosixPath(other.path).is_relative_to(space.path)
        if is_within and other.id != space.id and not other.deleted and bindings.get(db, other.id):
            raise Rejected(f"The worktree stays: the workspace {other.name} is in it too. Delete that first.")


def show_patch(tx: Tx, workspace_id: str, patch: Patch) -> None:
    title, shown = clip(patch.title, _MAX_TITLE), patch.text.rstrip("\n").expandtabs(4)
    if utf16_length(title + shown) <= _INLINE_UNITS:
        outbox.post(tx, workspace_id, unlinked(f"{title}\n") + styled("pre", shown, "diff"))
    else:
        outbox.post(tx, workspace_id, unlinked(title))
        upload = FileUpload(outbox.keep_bytes(tx, patch.text.encode()), "changes.patch")
        outbox.append(tx, workspace_id, SendMessage(Text(), upload=upload))


def propose(tx: Tx, workspace_id: str, proposal: GitProposal) -> None:
    choices = (Button("Confirm", dialogs.CONFIRM, "danger"), dialogs.CANCEL_BUTTON)
    question = dialogs.GitDialog(workspace_id, proposal.errand)
    dialogs.ask_in_lane(tx, workspace_id, question, unlinked(clip(proposal.text, _MAX_TITLE)), choices)


def confirm(tx: Tx, asked: dialogs.GitDialog) -> str:
    request(tx, asked.workspace_id, GitAction(asked.errand.what, asked.errand.argument, confirmed=True))
    return "✅ Confirmed."
