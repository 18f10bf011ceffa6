"""What a follower is asked to do."""

from msgspec import Struct

from topicbus_follower.launch import Launch
from topicbus_follower.runners.base import Runner
from topicbus_follower.workspace import LocalWorkspace


class FollowerPlan(Struct, frozen=True):
    workspace: LocalWorkspace
    runner: Runner
    promotion: Launch | None = None  # How to start a leader, if it may.
    branching: Launch | None = None  # How to start a follower like itself, if it may.
    may_unbranch: bool = False
    on_exit: str = "keep"
