"""A starting model and mode, with the scripted agent as a child of the test."""

import sys

from tests.follower.test_acp_settings import SCRIPT, agent, announce, ends_agent  # noqa: F401
from topicbus_follower.runners.acp import AcpRunner
from topicbus_follower.runners.presets import AgentSpec


def start_with(host, ask_mode="default", **starting):
    spec = AgentSpec("scripted", (sys.executable, "-S", SCRIPT), ask_mode=ask_mode, **starting)
    host.runner = AcpRunner(spec, host.path, ())


@ends_agent
async def test_they_hold_only_until_the_user_or_the_agent_chooses(agent):  # noqa: F811
    agent.project_model = "small"
    start_with(agent, starting_model="LARGE", starting_mode="Read-Only")
    assert (await agent.in_force("model"), await agent.in_force("mode")) == ("large", "read-only")

    await agent.option("model", "small")
    await agent.play(["mode", "auto"], announce("auto"))
    await agent.end_agent()
    assert (await agent.in_force("model"), await agent.in_force("mode")) == ("small", "auto")

    await agent.end_agent()
    agent.memory["session"] = ""
    assert (await agent.in_force("model"), await agent.in_force("mode")) == ("small", "read-only")
    assert agent.notices == []


@ends_agent
async def test_what_the_agent_lacks_is_told_with_its_offer_and_it_asks_first(agent):  # noqa: F811
    start_with(agent, starting_model="huge", starting_mode="plan")

    assert await agent.in_force("mode") == "default"
    await agent.ask_agent("again")
    assert agent.notices == [
        "The agent does not offer the starting model, huge, so its model is small. "
        "/model chooses from: small, large.",
        "The agent does not offer the starting mode, plan, so its mode is default. "
        "/mode chooses from: auto, default, read-only.",
    ]


@ends_agent
async def test_an_agent_with_no_ask_first_mode_is_not_left_free_in_silence(agent):  # noqa: F811
    start_with(agent, ask_mode=None, starting_mode="plan")

    assert await agent.in_force("mode") == "auto"
    [notice] = agent.notices
    assert "so its mode is auto" in notice and "may act without asking" in notice
