"""An agent's model, effort, mode and sign-in, with the scripted agent as a child of the test."""

import functools
import json
import os
import sys
from datetime import datetime
from pathlib import Path

import pytest

from tests.follower.fakes import ScriptedHost
from topicbus_follower.runners.acp import AcpRunner
from topicbus_follower.runners.base import PreparedPrompt
from topicbus_follower.runners.presets import AgentSpec
from topicbus_protocol.items import ListOrSetOption, TurnOutcome
from topicbus_shared.base.errors import Rejected

SCRIPT = str(Path(__file__).parents[1] / "support" / "scripted_agent.py")
CLAUDE, CODEX = "@agentclientprotocol/claude-agent-acp", "@agentclientprotocol/codex-acp"
GEMINI = "gemini-cli"
ALLOW_ALL = ["permission", {"toolCallId": "1"}, [{"optionId": "a", "name": "All", "kind": "allow_always"}]]


def announce(mode):
    return ["update", "current_mode_update", {"currentModeId": mode}]


class Agent(ScriptedHost):
    """The runner's host, and the test's handle on the runner."""

    def __init__(self, path):
        super().__init__("All")
        self.path, self.memory, self.project_model = path, {}, ""
        self.runner = AcpRunner(AgentSpec("scripted", (sys.executable, SCRIPT), ask_mode="default"), path, ())
        self.has("resumable")

    def recall(self, key):
        return self.memory.get(key, "")

    def default_model(self):
        return self.project_model

    async def remember(self, key, value):
        self.memory[key] = value

    def note_usage(self, used):
        pass

    def last_total(self, session_id):
        return None

    async def end_agent(self):
        await self.runner.close()

    def has(self, file, text=""):
        (self.path / file).parent.mkdir(exist_ok=True)
        (self.path / file).write_text(text)

    async def ask_agent(self, text):
        return await self.runner.run(PreparedPrompt("id", text), self)

    async def play(self, *steps):
        self.has("steps.json", json.dumps([*steps, ["say", "done"]]))
        await self.ask_agent("play steps.json")

    async def option(self, kind, value=None):
        return (await self.runner.list_or_set_option(ListOrSetOption(kind, value), self))[0]

    async def in_force(self, kind):
        return json.loads((await self.ask_agent("about")).text.strip("`\n"))[kind]


@pytest.fixture
def agent(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("CODEX_HOME", "GEMINI_CLI_HOME", "CODEX_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    return Agent(tmp_path)


def ends_agent(test):
    """Ends the agent on the test's own event loop, which a fixture cannot reach."""

    @functools.wraps(test)
    async def run(agent, **arguments):
        try:
            await test(agent, **arguments)
        finally:
            await agent.end_agent()

    return run


@ends_agent
async def test_a_mode_that_may_have_changed_is_not_claimed_and_a_choice_is_always_sent(agent):
    agent.has("name", CLAUDE)
    await agent.play(ALLOW_ALL, ["mode", "auto"])
    assert await agent.option("mode") == ""
    await agent.option("effort", "high")
    assert await agent.option("mode") == ""

    assert await agent.option("mode", "default") == await agent.in_force("mode") == "default"


@ends_agent
async def test_an_announced_mode_survives_a_restart_but_not_its_session_or_a_later_choice(agent):
    agent.has("name", CLAUDE)
    await agent.play(ALLOW_ALL, announce("auto"))
    assert await agent.option("mode") == "auto"
    await agent.end_agent()
    assert await agent.in_force("mode") == "auto"

    await agent.end_agent()
    session, agent.memory["session"] = agent.memory["session"], ""
    assert await agent.in_force("mode") == "default"

    await agent.option("mode", "read-only")
    await agent.end_agent()
    agent.memory["session"] = session
    assert await agent.in_force("mode") == "read-only"


@ends_agent
async def test_an_announced_model_survives_a_restart_and_the_project_s_model_is_not_stored(agent):
    agent.project_model = "large"
    assert await agent.in_force("model") == "large"
    assert "large" not in str(agent.memory)

    model = {"id": "m", "name": "m", "category": "model", "type": "select", "options": []}
    await agent.play(
        ["update", "config_option_update", {"configOptions": [model | {"currentValue": "small"}]}]
    )
    await agent.end_agent()
    assert await agent.in_force("model") == "small"


@pytest.mark.parametrize(
    ("before", "mode", "shown"),
    [([], "plan", "plan"), ([], "autoEdit", ""), ([], "yolo", ""), ([ALLOW_ALL], "yolo", "")],
)
@ends_agent
async def test_a_model_cannot_free_itself_by_writing_gemini_s_announcement(agent, before, mode, shown):
    agent.has("name", GEMINI)
    await agent.play(*before, ["say", f"[MODE_UPDATE] {mode}"])

    assert await agent.option("mode") == shown
    assert (mode in str(agent.memory)) == bool(shown)


@pytest.mark.parametrize(
    ("file", "kind", "value"), [("legacy-models", "model", "large"), ("resumable", "effort", "high")]
)
@ends_agent
async def test_an_older_list_of_models_and_the_effort_are_set_and_restored(agent, file, kind, value):
    agent.has(file)
    assert await agent.option(kind, value.title()) == value
    await agent.end_agent()

    assert await agent.in_force(kind) == await agent.option(kind) == value


@ends_agent
async def test_sessions_come_from_every_page_newest_first_with_their_times(agent):
    for day in range(1, 13):
        agent.has(f"{day:02}.session", f"day {day}")
        os.utime(agent.path / f"{day:02}.session", (0, datetime(2020, 1, day, 9, 30).timestamp()))
    _, listed = await agent.runner.list_or_set_option(ListOrSetOption("session"), agent)

    assert [option.name for option in listed[1:]] == [
        f"2020-01-{day:02} 09:30 · day {day}" for day in range(12, 3, -1)
    ]


@pytest.mark.parametrize(
    ("name", "variable", "method", "login"),
    [
        (CODEX, "OPENAI_API_KEY", "api-key", ".codex/auth.json"),
        (GEMINI, "GEMINI_API_KEY", "gemini-api-key", ".gemini/settings.json"),
    ],
)
@ends_agent
async def test_a_key_is_used_only_after_a_refusal_and_never_in_place_of_a_login(
    agent, monkeypatch, name, variable, method, login
):
    agent.has("name", name)
    monkeypatch.setenv(variable, "dummy")
    await agent.ask_agent("first")
    await agent.end_agent()

    agent.has("needs-authenticate"), agent.has(login, '{"selectedType": "oauth-personal"}')
    assert "no working credentials" in (await agent.ask_agent("expired")).detail
    (agent.path / login).unlink(), monkeypatch.delenv(variable)
    assert "no working credentials" in (await agent.ask_agent("no key")).detail
    assert not (agent.path / "authenticated").exists()

    monkeypatch.setenv(variable, "dummy")
    assert (await agent.ask_agent("remember")).text == "earlier: first;"
    assert (agent.path / "authenticated").read_text() == method


@pytest.mark.parametrize(
    ("name", "key", "home", "login"),
    [
        (CODEX, "OPENAI_API_KEY", "CODEX_HOME", "work/auth.json"),
        (GEMINI, "GEMINI_API_KEY", "GEMINI_CLI_HOME", "work/.gemini/settings.json"),
    ],
)
@ends_agent
async def test_the_key_and_the_login_are_those_of_the_agent_s_own_variables(
    agent, monkeypatch, name, key, home, login
):
    env = {key: "dummy", home: str(agent.path / "work")}
    agent.runner = AcpRunner(AgentSpec("work", (sys.executable, SCRIPT), configured_env=env), agent.path, ())
    agent.has("name", name), agent.has("needs-authenticate")
    (agent.path / login).parent.mkdir(parents=True)
    agent.has(login, '{"selectedType": "oauth-personal"}')
    monkeypatch.setenv(key, "the shell's")
    assert "no working credentials" in (await agent.ask_agent("expired")).detail

    (agent.path / login).unlink(), monkeypatch.delenv(key)
    assert (await agent.ask_agent("hello")).outcome is TurnOutcome.ANSWERED


@ends_agent
async def test_an_agent_of_another_protocol_version_gets_no_session(agent):
    agent.has("protocol-2")
    result = await agent.ask_agent("hello")
    assert result.outcome is TurnOutcome.FAILED and "version 2 of ACP" in result.detail
    with pytest.raises(Rejected, match="version 2 of ACP"):
        await agent.option("model")

    assert not list(agent.path.glob("*.session"))
