"""How the turn loop hands a message to a running turn, and how it waits for the leader after a blocker."""

import asyncio

import pytest

from tests.follower.fakes import Follower, until
from topicbus_follower.runners.base import SteerOutcome, TurnResult
from topicbus_protocol.items import Blocker, Configure, Prompt, Started, SteerTurn, TurnOutcome
from topicbus_protocol.messages import Ack
from topicbus_shared.journal import turn_queue


@pytest.fixture
def follower(tmp_path):
    return Follower(tmp_path)


def make_steerable(follower, outcome):
    """Returns the list of what the agent is handed. `outcome` may be a future."""
    handed = []

    async def can_steer():
        return True

    async def steer(prompt):
        assert turn_queue.waiting_prompt(follower.db.read, prompt.id) is None, "it is not on disk as joined"
        handed.append(prompt.text)
        return await outcome if isinstance(outcome, asyncio.Future) else outcome

    follower.runner.can_steer, follower.runner.steer = can_steer, steer
    return handed


async def steer(follower):
    await follower.hold("a")
    await follower.leader.deliver(Prompt("b", "later"), Prompt("s", "use tabs"), SteerTurn("s", "a"))


@pytest.mark.parametrize(
    ("outcome", "ending", "heard"),
    [
        (SteerOutcome.JOINED, TurnOutcome.ANSWERED, ["hold", "later"]),
        (SteerOutcome.TURN_OVER, TurnOutcome.ANSWERED, ["hold", "use tabs", "later"]),
        (SteerOutcome.UNKNOWN, TurnOutcome.FAILED, ["hold", "later"]),
    ],
)
async def test_a_turn_that_ends_meanwhile_waits_for_the_agent_s_word(follower, outcome, ending, heard):
    reply = asyncio.get_running_loop().create_future()
    handed = make_steerable(follower, reply)
    async with follower.running():
        await steer(follower)
        await until(lambda: handed, "the message to be handed over")
        follower.runner.released.set()
        for _ in range(20):
            await asyncio.sleep(0)
        reply.set_result(outcome)
        await follower.leader.ending("b")

        assert (await follower.leader.ending("s")).outcome is ending
        assert handed == ["use tabs"] and follower.runner.heard == heard
        assert (Started("s", joins="a") in follower.leader.reports) == (outcome is SteerOutcome.JOINED)


@pytest.mark.parametrize("refuses", [False, True])
async def test_a_turn_that_cannot_take_it_is_stopped_and_it_runs_next(follower, refuses):
    if refuses:
        make_steerable(follower, SteerOutcome.REFUSED)
    async with follower.running():
        await steer(follower)
        await follower.leader.ending("b")

        stopped = await follower.leader.ending("a")
        assert stopped.outcome is TurnOutcome.STOPPED and "could not take your message" in stopped.detail
        assert follower.runner.heard == ["hold", "use tabs", "later"]


async def test_a_late_request_leaves_the_next_turn_alone(follower):
    async with follower.running():
        await follower.ask("a", "done")
        await follower.hold("b")
        await follower.leader.deliver(Prompt("s", "use tabs"), SteerTurn("s", "a"))
        follower.runner.released.set()
        await follower.leader.ending("s")

        assert (await follower.leader.ending("b")).outcome is TurnOutcome.ANSWERED


async def test_after_a_blocker_no_prompt_starts_before_the_leader_s_pause_arrives(follower):
    leader = follower.leader

    async def meet_limit(prompt, host):
        follower.runner.script = None
        # From now on, acknowledgements say that a third delivery is on its way.
        push = leader.push
        leader.push = lambda sent: push(Ack(sent.cursor, 3) if isinstance(sent, Ack) else sent)
        return TurnResult(TurnOutcome.FAILED, blocker=Blocker("usage_limit"))

    follower.runner.script = meet_limit
    async with follower.running():
        await leader.deliver(Prompt("a", "one"), Prompt("b", "two"))
        await leader.ending("a")
        await leader.deliver(Configure(paused=True))
        await leader.deliver(Prompt("c", "three"))
        assert follower.runner.heard == ["one"]

        await leader.deliver(Configure(paused=False))
        await leader.ending("c")
