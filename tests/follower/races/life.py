"""One life of a race's first follower. Run as a program, it can be killed at a crash point."""

import asyncio
import sys
from pathlib import Path
from unittest import mock

from msgspec.structs import replace

from tests.follower.fakes import Follower, until
from topicbus_follower import worktree_followers
from topicbus_follower.launch import Launch
from topicbus_follower.races import beginning
from topicbus_protocol import codec
from topicbus_protocol.items import GitAction
from topicbus_protocol.races import RACE_ACTION
from topicbus_shared.config.follow_options import FollowOptions
from topicbus_shared.journal import git_actions, reports


def first_workspace(root, directory="work", main_checkout=None, **options):
    options = FollowOptions(str(root.resolve() / directory), **options)
    plan = {"agent": options.agent or "", "check": options.check or "", "branch_options": options}
    follower = Follower(root, directory, checkpoints=True, branch_launch=Launch((), {}), **plan)
    if main_checkout:
        follower._plan = replace(
            follower._plan, workspace=replace(follower.workspace, project_root=main_checkout)
        )
    return follower


def under_up_with_two_agents(patch):
    patch(worktree_followers, "is_supervised", lambda: True)
    patch(beginning, "available_agents", lambda settings: ["claude", "codex"])
    patch(beginning, "is_inside_roots", lambda settings, path: True)


async def live(root, *actions):
    """Finishes what the last life left, and then these actions. Returns the reports of all lives."""
    follower = first_workspace(root)
    with mock.patch.object(follower.leader, "send"):  # Unacknowledged, they stay in the journal.
        async with follower.running():
            for seq, action in enumerate(actions, 1):
                await follower.db.write(
                    "test", lambda tx, seq=seq, action=action: git_actions.add(tx, seq, action)
                )
            await until(lambda: git_actions.next_due(follower.db.read) is None, "the actions to end")
            return [codec.REPORTS.decode(body) for _, body in reports.after(follower.db.read, 0, 100)]


if __name__ == "__main__":
    under_up_with_two_agents(setattr)
    asyncio.run(live(Path(sys.argv[1]), GitAction(RACE_ACTION, sys.argv[2])))
