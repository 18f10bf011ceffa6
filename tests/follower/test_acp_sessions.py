"""Which conversation an agent resumes, and what the user sees of it, with the scripted agent."""

import asyncio
import json

import pytest

from tests.follower.test_acp_settings import CLAUDE, CODEX, GEMINI, Agent, announce, ends_agent
from topicbus_protocol.items import TurnOutcome
from topicbus_shared.base.errors import Rejected

BUSY = {"code": -32600, "message": "In use elsewhere", "data": {"reason": "thread_active_writer"}}


@pytest.fixture
def agent(tmp_path):
    return Agent(tmp_path)


def internal_error(details):
    return {"code": -32603, "message": "Internal error", "data": {"details": details}}


async def fails_to_resume(agent, error):
    await agent.ask_agent("first")
    await agent.end_agent()
    agent.has("resume-error.json", json.dumps(error))


@ends_agent
async def test_a_cleared_context_is_resumed_with_its_mode_and_a_newer_session_is_not(agent):
    agent.has("name", CLAUDE)
    await agent.play(announce("read-only"), ["clear context"])
    agent.has("desk.session", "at the desk;")
    assert await agent.option("session") == agent.memory["session"]
    await agent.end_agent()

    assert (await agent.ask_agent("remember")).text == "earlier: cleared;"
    await agent.play(["clear context"])
    await agent.end_agent()
    assert await agent.in_force("mode") == "read-only"


@ends_agent
async def test_the_plan_toggle_survives_even_a_forgotten_session_but_not_a_replaced_one(agent):
    await agent.play(["collaboration", "plan"])
    await agent.end_agent()
    next(agent.path.glob("*.session")).unlink()
    for _ in range(2):
        assert await agent.option("collaboration_mode") == "plan"
        await agent.end_agent()

    agent.memory["session"] = ""
    assert await agent.option("collaboration_mode") == "default"


@ends_agent
async def test_a_session_that_does_not_resume_is_kept_until_the_user_gives_it_up(agent):
    await fails_to_resume(agent, BUSY)
    session, agent._answers = agent.memory["session"], [None, "Try again", None, "Start a new session"]
    with pytest.raises(Rejected, match="In use elsewhere"):
        await agent.option("model")
    assert (await agent.ask_agent("unanswered")).outcome is TurnOutcome.FAILED
    assert agent.memory["session"] == session

    assert (await agent.ask_agent("remember")).text == "earlier: "
    assert agent.memory["session"] != session and len(agent.questions) == 4


@ends_agent
async def test_a_session_that_killed_the_agent_once_can_be_tried_again(agent):
    await agent.ask_agent("first")
    await agent.end_agent()
    agent.has("die-on-load")
    assert (await agent.ask_agent("fatal")).outcome is TurnOutcome.FAILED
    (agent.path / "die-on-load").unlink()
    agent._answers = ["Try again"]

    assert (await agent.ask_agent("remember")).text == "earlier: first;"
    assert "died or hung" in agent.questions[0][1]


@pytest.mark.parametrize(
    ("name", "details", "is_asked"),
    [
        (CODEX, "no rollout found for thread id 1", False),
        (GEMINI, "No previous sessions found for this project.", False),
        (GEMINI, "EMFILE", True),
        ("OpenCode", "service failure, though it lists the session", True),
    ],
)
@ends_agent
async def test_only_a_session_that_is_gone_is_replaced_unasked(agent, name, details, is_asked):
    agent.has("name", name)
    await fails_to_resume(agent, internal_error(details))
    agent._answers = ["Start a new session"]

    assert (await agent.ask_agent("hello")).text == "echo: hello"
    assert (bool(agent.questions), bool(agent.notices)) == (is_asked, not is_asked)


@ends_agent
async def test_a_session_that_never_had_a_turn_is_replaced_whatever_the_error(agent):
    await agent.option("model")
    await agent.end_agent()
    agent.has("resume-error.json", json.dumps(internal_error("odd")))

    assert (await agent.ask_agent("hello")).text == "echo: hello" and not agent.questions


@ends_agent
async def test_the_last_exchange_is_short_has_no_internal_text_and_joins_no_answer(agent):
    def user(text):
        return ["update", "user_message_chunk", {"content": {"type": "text", "text": text}}]

    agent.has("name", CLAUDE)
    await agent.ask_agent("first")
    await agent.end_agent()
    tool = ["update", "tool_call", {"toolCallId": "1", "title": "Read"}]
    history = [user("old"), ["say", "Old."], user("fix\nit"), ["say", "Looking."], tool, ["say", "Fixed"]]
    history += [["say", "!" * 900], user("<system-reminder>\nHush.</system-reminder>")]
    agent.has("replay.json", json.dumps(history))

    shown = await agent.runner.last_exchange(agent)
    assert shown == f"This session's last exchange:\n\nYou: fix it\n\nAgent: Fixed{'!' * 594}…"
    assert (await agent.ask_agent("hello")).text == "echo: hello"


@pytest.mark.parametrize("ending", [[], [["fail", BUSY]]])
@ends_agent
async def test_a_turn_ends_only_once_its_file_is_sent(agent, ending):
    async def send_slowly(name, data, caption):
        await asyncio.sleep(0.1)
        sent.append(name)

    sent, agent.send_file = [], send_slowly
    image = {"type": "image", "data": "YQ==", "mimeType": "image/png"}
    await agent.play(["update", "agent_message_chunk", {"content": image}], *ending)

    assert sent == ["image-1.png"]
