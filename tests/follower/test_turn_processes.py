"""Which processes a stop takes for the turn's own, and which keep the agent from sleeping."""

import pytest

from topicbus_follower.runners.base import KeptAgent
from topicbus_follower.turn_processes import ProcessFacts, background_jobs, started_by_turn

INIT, FOLLOWER, AGENT, ENGINE, SERVER, JOB, TOOL, NEW = 1, 5, 10, 11, 12, 20, 30, 40
KEPT = KeptAgent(AGENT, opened_at=10, turn_began_at=20.004)
OTHERS = [
    ProcessFacts(AGENT, FOLLOWER, AGENT, 1, False),
    ProcessFacts(ENGINE, AGENT, AGENT, 2, False),  # The real agent, behind a launcher such as npx.
    ProcessFacts(SERVER, ENGINE, AGENT, 3, True),
    ProcessFacts(JOB, INIT, 19, 15, False),  # Its shell has exited.
    ProcessFacts(TOOL, ENGINE, TOOL, 21, False),
]
# For one more process: its parent, session, start and whether it is piped; then whether it is the turn's.
CASES = {
    "a tool": (ENGINE, NEW, 22, False, True),
    "a tool with a piped stdin": (ENGINE, NEW, 22, True, True),
    "a tool in the agent's session": (ENGINE, AGENT, 22, False, True),
    "a tool in the turn's first tick": (ENGINE, NEW, 20.0, False, True),
    "a tool's child": (TOOL, TOOL, 22, True, True),
    "a tool's daemon": (INIT, 39, 22, False, True),
    "an orphan in the agent's session": (INIT, AGENT, 22, True, True),
    "a server's tool": (SERVER, NEW, 22, False, True),
    "a job from the tick before": (ENGINE, NEW, 19.99, False, False),
    "a job's worker": (JOB, 19, 22, False, False),
    "a job's worker in a new session": (JOB, NEW, 22, False, False),
    "a job's orphaned worker": (INIT, 19, 22, False, False),
    "a server that starts late": (ENGINE, AGENT, 22, True, False),
    "a server's own child": (SERVER, AGENT, 22, False, False),
    "the follower's git": (FOLLOWER, NEW, 22, False, False),
}


@pytest.mark.parametrize("case", CASES)
def test_whose_process_it_is(case):
    *facts, is_of_turn = CASES[case]
    found = started_by_turn([ProcessFacts(NEW, *facts), *OTHERS], KEPT, FOLLOWER)

    assert found == ({TOOL, NEW} if is_of_turn else {TOOL})


@pytest.mark.parametrize("case", CASES)
def test_all_but_the_agent_its_servers_and_the_followers_git_are_background_jobs(case):
    is_job = case not in ("a server that starts late", "a server's own child", "the follower's git")
    found = background_jobs([ProcessFacts(NEW, *CASES[case][:-1]), *OTHERS], KEPT, FOLLOWER)

    assert found == ({JOB, TOOL, NEW} if is_job else {JOB, TOOL})


def test_a_follower_that_is_pid_1_is_not_taken_for_the_parent_of_orphans():
    assert started_by_turn([ProcessFacts(NEW, INIT, 39, 22, False)], KEPT, INIT) == {NEW}
