"""The options that a workspace was last followed with. They never go on the bus.

What the workspace's project gives is left out, but for the runner. It is filled in at each start, so that a
change to the config also reaches the workspaces that are started from these.
"""

from pathlib import Path

import msgspec

from topicbus_shared.base.files import write_atomically
from topicbus_shared.config.follow_options import FollowOptions
from topicbus_shared.config.home import Home, make_private

FILE_NAME = "follow.json"


def save_options(home: Home, workspace_id: str, options: FollowOptions) -> None:
    """Stores options whose `path`, and any program's, is absolute."""
    if saved_options(home, workspace_id) != options:
        for folder in (home.state, home.workspace(workspace_id)):
            make_private(folder)
        write_atomically(_path(home, workspace_id), msgspec.json.encode(options))


def saved_options(home: Home, workspace_id: str) -> FollowOptions | None:
    try:
        return msgspec.json.decode(_path(home, workspace_id).read_bytes(), type=FollowOptions)
    except (OSError, msgspec.DecodeError):
        return None


def saved_files(home: Home) -> list[Path]:
    return sorted(home.state.glob(f"workspaces/*/{FILE_NAME}"))


def _path(home: Home, workspace_id: str) -> Path:
    return home.workspace(workspace_id) / FILE_NAME
