"""Gets a new worktree a follower: through the supervisor under `up`, and else by starting one."""

import asyncio
import subprocess
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from topicbus_follower.action_calls import FollowerParts
from topicbus_follower.git.command import is_in_repository
from topicbus_follower.launch import last_log_line
from topicbus_follower.ownership import has_registered
from topicbus_protocol import capabilities
from topicbus_shared.base.crash import crash_point
from topicbus_shared.base.errors import Rejected, StoreError
from topicbus_shared.base.ids import workspace_id
from topicbus_shared.config.follow_options import FollowOptions
from topicbus_shared.config.saved_options import save_options
from topicbus_shared.journal.ownership import recorded_owner
from topicbus_shared.process.birth import Liveness, liveness
from topicbus_shared.process.supervision import is_supervised

_REGISTER_TIMEOUT_S = 30.0
_POLL_S = 0.1
_NOT_ALLOWED = "This follower makes no worktrees. Start it with --allow-branch to let it."
_NOT_ALLOWED_UNDER_UP = (
    "This follower makes no worktrees. To let it, put allow_branch = true in its [[workspaces]] or "
    "[[projects]] table, and run `topicbus restart`."
)


class StartedFollower(NamedTuple):
    pid: int
    log_file: Path
    has_registered: bool  # If not, it may be slow, or of a version that does not confirm.


class WorktreeFollowers:
    """Owns the followers that it has started."""

    def __init__(self, parts: FollowerParts) -> None:
        self._home = parts.home
        self._plan = parts.plan
        self._host = parts.turns.host
        self._children: list[subprocess.Popen[bytes]] = []  # Kept so that those that exit can be reaped.

    def allowed_options(self) -> FollowOptions:
        """Gives the options that a worktree inherits. Raises `Rejected` if this follower may make none."""
        if self._plan.branch_launch is None or self._plan.branch_options is None:
            if not is_in_repository(self._plan.workspace.path):  # Then no setting would help.
                raise Rejected("This workspace is not in a git repository, so it can have no worktree.")
            raise Rejected(_NOT_ALLOWED_UNDER_UP if is_supervised() else _NOT_ALLOWED)
        return replace(self._plan.branch_options, allow_branch=True)

    def live_follower(self, path: Path, name: str) -> int | None:
        """Finds the pid of the follower that serves this workspace."""
        try:
            owner = recorded_owner(self._home.workspace(workspace_id(str(path), name)))
        except StoreError as error:  # The damaged journal is another workspace's, so this follower goes on.
            raise Rejected(f"{name} cannot be served: {error}") from None
        return owner.pid if owner and liveness(owner) is Liveness.ALIVE else None

    async def serve(self, path: Path, name: str, options: FollowOptions) -> StartedFollower | None:
        """Saves the options, and starts the follower. Returns None if that is left to the supervisor."""
        await asyncio.to_thread(save_options, self._home, workspace_id(str(path), name), options)
        if self._host.leader_can(capabilities.SUPERVISORS) and is_supervised():
            return None
        return await self._start(path, name, options)

    async def _start(self, path: Path, name: str, options: FollowOptions) -> StartedFollower:
        """Starts the follower in this one's environment, which a supervisor would not have."""
        assert self._plan.branch_launch
        state_directory = self._home.workspace(workspace_id(str(path), name))
        log_file = state_directory / "follower.log"
        log_start = log_file.stat().st_size if log_file.exists() else 0  # Earlier followers wrote up to here.
        arguments = options.arguments(promote=self._plan.leader_launch is not None)
        crash_point("branch.spawn", "before")
        child = self._plan.branch_launch.start(log_file, *arguments)
        crash_point("branch.spawn", "after")
        self._children = [child, *(earlier for earlier in self._children if earlier.poll() is None)]
        for _ in range(int(_REGISTER_TIMEOUT_S / _POLL_S)):
            await asyncio.sleep(_POLL_S)
            if (status := child.poll()) is not None:
                # A follower that died here may have started another, which was quicker than this child.
                if pid := self.live_follower(path, name):
                    return StartedFollower(pid, log_file, has_registered(state_directory, pid))
                cause = last_log_line(log_file, log_start) or f"it exited with status {status}."
                raise Rejected(f"{path} was made, but its follower is not online: {cause}")
            if has_registered(state_directory, child.pid):
                return StartedFollower(child.pid, log_file, has_registered=True)
        return StartedFollower(child.pid, log_file, has_registered=False)
