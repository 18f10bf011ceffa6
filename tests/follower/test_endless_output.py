"""An agent that prints without end. The limits are lowered here; `bench/flood.py` meets the real ones."""

import json
import shlex

import pytest

from tests.follower.fakes import until
from tests.support.cluster import SCRIPTED, is_running
from topicbus_follower.runners import acp, acp_transcript, acp_transport, process
from topicbus_follower.runners.base import PreparedPrompt
from topicbus_follower.runners.exec import ExecRunner
from topicbus_follower.runners.presets import AgentSpec
from topicbus_protocol.items import TurnOutcome
from topicbus_shared.base.sizes import MIB

BLOCK = "x" * 50_000


def update(kind, **fields):
    params = {"sessionId": "s", "update": {"sessionUpdate": kind, **fields}}
    return json.dumps({"jsonrpc": "2.0", "method": "session/update", "params": params}) + "\n"


def chunk(text, kind="agent_message_chunk"):
    return update(kind, content={"type": "text", "text": text})


def tool_call(**fields):
    return update("tool_call", toolCallId="t#", title="Read", **fields)


REQUEST = json.dumps({"jsonrpc": "2.0", "id": "#", "method": "unknown"}) + "\n"


class Host(acp._NullHost):
    def __init__(self, runner):
        self.end_agent = runner.close


@pytest.fixture
def runner(tmp_path):
    """If a test fails before it has closed the runner, the agent ends when its pipes do."""
    return acp.AcpRunner(AgentSpec("scripted", tuple(shlex.split(SCRIPTED))), tmp_path, ())


async def ask(runner, text):
    return await runner.run(PreparedPrompt("a", text), Host(runner))


@pytest.mark.parametrize(
    ("descriptor", "text", "module", "limit", "value", "words"),
    [
        (1, BLOCK, acp_transport, "MAX_OTHER_BYTES", MIB, "1 MiB of output that is not ACP"),
        (1, BLOCK + "\n", acp_transport, "MAX_OTHER_BYTES", MIB, "1 MiB of output that is not ACP"),
        (1, "{" + BLOCK, acp_transport, "MAX_MESSAGE_BYTES", MIB, "1 MiB in one message"),
        (1, "y\n", acp_transport, "MAX_LINES_PER_MINUTE", 1000, "1,000 lines a minute"),
        (1, chunk(BLOCK, "agent_thought_chunk"), acp_transport, "MAX_STDOUT_BYTES", MIB, "1 MiB of output"),
        (1, REQUEST, acp_transport, "MAX_OPEN_REQUESTS", 100, "100 open requests"),
        (1, chunk(BLOCK), acp_transcript, "MAX_TEXT_CHARS", MIB, "1 MiB of text"),
        (1, tool_call(), acp_transcript, "MAX_STEPS", 50, "50 messages and tool calls"),
        (1, tool_call(rawInput=[BLOCK]), acp_transcript, "MAX_DETAIL_CHARS", MIB, "1 MiB of tool calls"),
        (2, BLOCK, process, "MAX_STDERR_BYTES", MIB, "1 MiB of output on stderr"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("MAX") else "",
)
async def test_the_turn_fails_at_a_limit_and_the_next_has_a_fresh_agent(
    runner, tmp_path, monkeypatch, descriptor, text, module, limit, value, words
):
    await ask(runner, "hello")
    pid = runner.kept_agent.pid
    monkeypatch.setattr(module, limit, value)
    (tmp_path / "next-turn.json").write_text(json.dumps([["say", "So far."], ["flood", descriptor, text]]))
    result = await ask(runner, "go")

    assert result.outcome is TurnOutcome.FAILED and f"was ended after {words}, which" in result.detail
    assert result.text.startswith("So far.") and len(result.text) <= 4000
    assert not is_running(pid) and not runner.woke.is_set()
    assert (await ask(runner, "again")).text == "echo: again"
    await runner.close()


async def test_endless_output_between_turns_fails_a_turn_of_its_own(runner, tmp_path, monkeypatch):
    monkeypatch.setattr(process, "MAX_STDERR_BYTES", MIB)
    (tmp_path / "after-turn.json").write_text(json.dumps([["wait", "go"], ["flood", 2, BLOCK]]))
    await ask(runner, "hello")
    (tmp_path / "go").touch()
    await until(runner.woke.is_set, "a self-started turn")

    assert "1 MiB of output on stderr" in (await runner.run_self_started(Host(runner))).detail
    assert not runner.woke.is_set()


async def test_limits_count_each_turn_apart_and_not_what_finished_tools_read(runner, tmp_path, monkeypatch):
    monkeypatch.setattr(acp_transport, "MAX_STDOUT_BYTES", MIB)
    monkeypatch.setattr(acp_transcript, "MAX_DETAIL_CHARS", 3 * len(BLOCK))
    read = {"title": "Read", "status": "completed", "rawInput": {"text": BLOCK}}
    steps = [["update", "tool_call", read | {"toolCallId": str(number)}] for number in range(15)]
    (tmp_path / "steps").write_text(json.dumps([*steps, ["say", "Done."]]))

    assert [(await ask(runner, "play steps")).text for _ in range(2)] == ["Done."] * 2
    await runner.close()


async def test_a_running_command_s_output_counts_towards_no_total(runner, tmp_path, monkeypatch):
    """opencode and pi send the last 30 to 50 KB of it again with each new line."""
    monkeypatch.setattr(acp_transport, "MAX_STDOUT_BYTES", MIB)
    content = [{"type": "content", "content": {"type": "text", "text": BLOCK}}]
    steps = [["update", "tool_call_update", {"toolCallId": "t", "content": content}]] * 30
    (tmp_path / "steps").write_text(json.dumps([*steps, ["say", "Built."]]))

    assert (await ask(runner, "play steps")).text == "Built."
    await runner.close()


async def test_a_command_s_stderr_has_a_limit_too(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "MAX_STDERR_BYTES", MIB)
    result = await ask(ExecRunner(["sh", "-c", "echo So far; exec yes >&2"], tmp_path), "")

    assert (result.outcome, result.text) == (TurnOutcome.FAILED, "So far\n")
    assert "sh was ended after 1 MiB of output on stderr" in result.detail
