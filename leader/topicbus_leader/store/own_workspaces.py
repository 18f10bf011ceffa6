"""Which workspaces have their files in this home. All reading of another process's journal starts here.

A follower names its directory by its path and name alone. So two hosts that serve the same path use the same
directory name, and only the workspace's `machine` tells whose that is.
"""

from pathlib import Path

from topicbus_leader.model.state import WorkspaceRecord
from topicbus_leader.store import records
from topicbus_shared.base.ids import workspace_id
from topicbus_shared.config.home import Home
from topicbus_shared.config.host_file import own_scope
from topicbus_shared.db.transaction import Reader
from topicbus_shared.journal.schema import journal_file


def directory(home: Home, workspace: WorkspaceRecord) -> Path | None:
    """Gives the workspace's state directory, which need not exist. None if it is on another machine."""
    if workspace.machine != own_scope(home):
        return None
    return home.workspace(workspace_id(workspace.path, workspace.name) if workspace.machine else workspace.id)


def journal(db: Reader, home: Home, workspace_id: str) -> Path | None:
    """Finds the workspace's journal, if this home has it."""
    found = directory(home, records.workspace(db, workspace_id))
    return journal_file(found) if found and journal_file(found).exists() else None
