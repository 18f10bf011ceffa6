"""Steps for tests of a race's first follower."""

import contextlib
from pathlib import Path

from tests.follower.fakes import Follower
from tests.support.cluster import git
from topicbus_follower.workspace import LocalWorkspace
from topicbus_protocol.items import RaceBegun, RaceStepEnded
from topicbus_protocol.races import RaceErrand


async def step(follower, name, agent="", race_id="r1", **keys):
    kind = RaceBegun if name == "begin" else RaceStepEnded
    number = len(follower.leader.received(kind)) + 1
    await follower.leader.deliver(RaceErrand(name, race_id, agent, **keys).as_action())
    report = await follower.leader.report(kind, number)
    assert report.race_id == race_id and getattr(report, "agent", "") == agent
    return report


async def begin(follower, *agents):
    """Begins a race, and returns each entrant's directory."""
    begun = await step(follower, "begin", agents=agents or ("claude",))
    assert [begun.failure, *(each.failure for each in begun.worktrees)] == [""] * (1 + len(agents or "1"))
    return [Path(each.path) for each in begun.worktrees]


async def keep(follower, agent="claude"):
    return await step(
        follower, "keep", agent, version=(await step(follower, "measure", agent)).changes.version
    )


@contextlib.asynccontextmanager
async def serving(follower, number=0):
    """Runs the follower of an entrant of the last race."""
    place = follower.leader.received(RaceBegun)[-1].worktrees[number]
    entrant = Follower(follower.home.state.parent, place.path, checkpoints=True)
    entrant.workspace = LocalWorkspace(entrant.path, place.name, follower.path)
    entrant.state_directory = follower.home.workspace(entrant.workspace.id)
    async with entrant.running():
        yield entrant


def files(directory):
    found = (file for file in directory.rglob("*") if ".git" not in file.parts and file.is_file())
    return {str(file.relative_to(directory)): file.read_bytes() for file in found}


def branches(repository):
    return git(repository, "branch", "--format=%(refname:short)").split()
