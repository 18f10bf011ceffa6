"""Work that an agent begins by itself, between prompts, is a turn like any other."""

import json

import pytest

from tests.support.cluster import SCRIPTED, make_repository, wait_for

LINT = [
    "permission",
    {"toolCallId": "lint", "title": "Lint", "rawInput": {"command": "npm run lint"}},
    [{"optionId": "y", "name": "Allow", "kind": "allow_once"}],
]
CLAUDE_IS_DONE = [
    "update",
    "usage_update",
    {
        "used": 1,
        "size": 9,
        "cost": {"amount": 1, "currency": "USD"},
        "_meta": {"_claude/origin": {"kind": "task-notification"}},
    },
]
RUNNING_TOOL = ["update", "tool_call", {"toolCallId": "t", "title": "Test", "status": "in_progress"}]


def wake(workspace, *steps):
    """Has the agent take these steps by itself, once a turn has ended and its answer is in the topic."""
    (workspace.path / "after-turn.json").write_text(json.dumps([["wait", "released"], *steps]))
    workspace.ask("start the job")
    workspace.release()


@pytest.fixture
def claude(cluster, leader):
    make_repository(cluster.root / "api", name="@agentclientprotocol/claude-agent-acp")
    with (cluster.root / "api/.git/info/exclude").open("a") as exclude:
        exclude.write("after-turn.json\n")
    return cluster.follow("api", "--acp", SCRIPTED)


def test_its_request_reaches_the_user_and_prompts_wait_for_its_answer(cluster, claude):
    wake(claude, ["say", "The tests **failed**."], LINT, ["write", "a", "fixed\n"], CLAUDE_IS_DONE)
    approval = claude.hears("npm run lint")
    claude.queue("next")
    claude.has_status(state="needs you", waiting=1)
    assert claude.started == ["start the job"]

    cluster.user.tap(approval, "Allow")
    following = claude.hears("echo: next")
    (answer,) = claude.saying("chose y\n\nThe tests failed.")
    assert answer.message_id < following.message_id
    assert "1 file changed" in answer.text
    history = cluster.run("history", "api").stdout
    assert "started by itself" in history and "The tests **failed**." in history


def test_silence_ends_it_where_the_agent_gives_no_signal(agent):
    wake(agent, ["say", "The job"], ["say", " is done."])

    agent.hears("The job is done.")
    agent.has_status(state="idle")


def test_stop_ends_it_and_the_queue_goes_on(claude):
    wake(claude, ["say", "Running the tests."], RUNNING_TOOL, ["listen"])
    claude.has_status(state="working")
    claude.queue("next")
    claude.say("/stop")

    claude.hears("echo: next")
    assert claude.saying("Running the tests.") and claude.saying("Stopped.")


def test_after_a_crash_it_is_interrupted_and_can_be_continued(cluster, claude):
    wake(claude, RUNNING_TOOL)
    claude.has_status(state="working")
    claude.process.kill()

    notice = claude.start().hears("This turn was interrupted.")
    assert notice.buttons == ["Continue"]
    cluster.user.tap(notice, "Continue")
    wait_for(lambda: "Your last turn was cut short" in claude.started[-1])


def test_an_agent_that_exits_during_it_is_a_failure(claude):
    wake(claude, ["say", "Half of it."], ["exit"])

    assert "exited with status 1" in claude.hears("This turn failed.").text
    assert claude.saying("Half of it.")
    assert claude.ask("again").text.startswith("echo: again")
