"""What an admin request's events mean for followers and topics. The effects commit with the events."""

from collections.abc import Iterable
from typing import assert_never

from topicbus_leader.model import events
from topicbus_leader.store import bindings, outbox, records
from topicbus_leader.turns import pauses, queue
from topicbus_leader.workspaces import admission, disconnect
from topicbus_shared.base.errors import Rejected
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.transaction import Tx


def apply(tx: Tx, settings: Settings, happened: Iterable[events.ModelEvent]) -> None:
    for event in happened:
        assert not isinstance(event, events.TurnEvent | events.Paused), "no admin request causes these"
        match event:
            case events.WorkspaceCreated(workspace_id):
                if not admission.claim_slot(tx, settings, workspace_id):
                    raise Rejected("Every slot is taken. Run `topicbus cleanup`, or raise `max_slots`.")
                queue.sync_configuration(tx, workspace_id)
                outbox.post(tx, workspace_id, admission.greeting(tx.db, workspace_id))
            case events.WorkspaceUpdated(workspace_id):
                bindings.revise(tx, workspace_id)  # This wakes the reconciler, which renames the topic.
                queue.sync_configuration(tx, workspace_id)
            case events.Archived(workspace_id) | events.Unarchived(workspace_id):
                queue.sync_configuration(tx, workspace_id, force=True)  # Even if it was paused already.
            case events.Resumed(workspace_id, pause):
                pauses.apply_resumed(tx, workspace_id, pause)
            case events.WorkspaceDeleted(workspace_id):
                disconnect.retire_deleted(tx, workspace_id)
            case events.ProjectUpdated(project_id):
                for workspace in records.workspaces(tx.db):
                    if workspace.project_id == project_id:
                        queue.sync_configuration(tx, workspace.id)
            case events.ProjectCreated() | events.ProjectDeleted():
                pass  # A project has no topic or follower of its own.
            case events.Settled() | events.Unsettled() | events.Snoozed() | events.Woken():
                pass  # These change only how the workspace is shown.
            case events.Pinned() | events.Unpinned():
                pass  # So do these.
            case _:
                assert_never(event)
