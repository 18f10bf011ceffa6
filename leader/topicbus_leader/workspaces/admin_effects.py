"""What the events of an order mean for followers and topics. It commits with them, so none is lost."""

from collections.abc import Iterable

from topicbus_leader.model import events
from topicbus_leader.model.events import ModelEvent
from topicbus_leader.store import bindings, outbox, records
from topicbus_leader.turns import queue
from topicbus_leader.workspaces import admission, disconnect
from topicbus_shared.base.errors import Rejected
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.transaction import Tx


def follow(tx: Tx, settings: Settings, happened: Iterable[ModelEvent]) -> None:
    for event in happened:
        match event:
            case events.WorkspaceCreated(workspace_id):
                if not admission.make_room(tx, settings, workspace_id):
                    raise Rejected("Every slot is taken. Run `topicbus cleanup`, or raise `max_slots`.")
                queue.configure(tx, workspace_id)
                outbox.post(tx, workspace_id, admission.greeting(tx.db, workspace_id))
            case events.WorkspaceUpdated(workspace_id):
                bindings.revise(tx, workspace_id)  # The reconciler gives its topic the title.
                queue.configure(tx, workspace_id)
            case events.Archived(workspace_id) | events.Unarchived(workspace_id):
                queue.configure(tx, workspace_id)
            case events.WorkspaceDeleted(workspace_id):
                disconnect.evict(tx, workspace_id)
            case events.ProjectUpdated(project_id):
                for space in records.workspaces(tx.db):
                    if space.project_id == project_id:
                        queue.configure(tx, space.id)
