"""The one word for what a workspace is doing."""

from topicbus_leader.chat import approvals
from topicbus_leader.orchestration.state import Workspace
from topicbus_shared.database import Reader


def activity(db: Reader, workspace: Workspace, *, online: bool) -> str:
    if not online:
        return "offline"
    if approvals.open_requests(db, workspace.id):
        return "needs you"
    return "working" if workspace.running or workspace.waiting else "idle"
