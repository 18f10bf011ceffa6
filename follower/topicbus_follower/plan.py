"""What the command line asks a follower to do."""

from enum import StrEnum

from msgspec import Struct

from topicbus_follower.launch import Launch
from topicbus_follower.runners.base import Runner
from topicbus_follower.sandbox import Sandbox
from topicbus_follower.workspace import LocalWorkspace
from topicbus_shared.config.follow_options import FollowOptions


class OnExit(StrEnum):
    """What becomes of the workspace's topic when its follower exits cleanly."""

    KEEP = "keep"
    CLOSE = "close"
    DELETE = "delete"


class FollowerPlan(Struct, frozen=True):
    workspace: LocalWorkspace
    runner: Runner
    leader_launch: Launch | None = None  # How to start a leader. None if this follower may not.
    branch_launch: Launch | None = None  # How to start `topicbus` for a worktree. None if it may make none.
    may_unbranch: bool = False
    on_exit: str = OnExit.KEEP  # One of the values of `OnExit`.
    is_assigned: bool = False  # The supervisor started it for the leader, and starts it again after a sleep.
    branch_options: FollowOptions | None = None  # For a follower that /branch starts, but for its `worktree`.
    agent: str = ""  # The name of the runner's agent. Empty for a command or a handler.
    options: FollowOptions | None = None  # To save, for whoever starts this workspace next.
    auto_allows: bool = False  # In a sandbox, routine requests are allowed without asking.
    setup: str = ""  # The shell command for a new worktree.
    check: str = ""  # The shell command that says whether the files are good.
    allows_run: bool = False  # The chat may run any shell command here.
    follow_command: str = ""  # What the user can run to start this follower again. Empty under `serve`.
    sandbox: Sandbox | None = None  # Whatever runs the workspace's files must be wrapped by this.
