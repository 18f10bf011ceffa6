"""What an ACP agent sends becomes a transcript, progress, and the start and end of a self-started turn."""

import asyncio

import pytest
from acp import schema

from tests.follower.fakes import ScriptedHost
from topicbus_follower.runners import acp_client
from topicbus_follower.runners.acp_client import AcpClient
from topicbus_follower.runners.dialects import dialect_of
from topicbus_protocol.messages import Progress, ProgressStep

CLAUDE = "@agentclientprotocol/claude-agent-acp"
OPTIONS = [
    schema.PermissionOption(option_id="yes", name="Allow", kind="allow_once"),
    schema.PermissionOption(option_id="no", name="Reject", kind="reject_once"),
]


def chunk(content, message_id=None):
    return schema.AgentMessageChunk(
        session_update="agent_message_chunk", content=content, message_id=message_id
    )


def text(words, message_id=None):
    # Unvalidated, so that it can hold half of a surrogate pair.
    return chunk(schema.TextContentBlock.model_construct(type="text", text=words), message_id)


def tool_call(**fields):
    return schema.ToolCallStart(session_update="tool_call", tool_call_id="1", **fields)


def tool_update(**fields):
    return schema.ToolCallProgress(session_update="tool_call_update", tool_call_id="1", **fields)


def between_turns(host, agent_name=""):
    client = AcpClient(host, woke := asyncio.Event())
    client.dialect = dialect_of(agent_name)
    client.begin_turn()
    client.end_turn()
    return client, woke


async def transcript_of(*updates):
    client = AcpClient(ScriptedHost(), asyncio.Event())
    transcript = client.begin_turn()
    for update in updates:
        await client.session_update("session", update)
    return transcript


async def test_chunks_are_joined_even_inside_an_emoji():
    assert (await transcript_of(text("Hi \ud83d"), text("\ude00!"))).text == "Hi 😀!"


async def test_a_tool_call_starts_a_new_paragraph():
    transcript = await transcript_of(text("Looking."), tool_call(title="Read"), text("Found it."))

    assert (transcript.text, transcript.narration_chars) == ("Looking.\n\nFound it.", len("Looking."))


async def test_text_with_no_final_message_after_it_is_no_narration():
    assert (await transcript_of(text("Saving."), tool_call(title="Write"), text("\n"))).narration_chars == 0


async def test_thoughts_and_unknown_updates_are_left_out():
    content = schema.TextContentBlock(type="text", text="Hmm.")
    thought = schema.AgentThoughtChunk(session_update="agent_thought_chunk", content=content)

    assert (await transcript_of(thought, object(), text("Yes."))).text == "Yes."


async def test_progress_merges_a_tool_call_s_updates_and_shows_the_plan():
    entry = schema.PlanEntry(content="Fix it", priority="high", status="pending")
    transcript = await transcript_of(
        tool_call(title="Run", status="pending", raw_input={"timeout": 5, "command": "make"}),
        tool_update(status="completed"),
        schema.AgentPlanUpdate(session_update="plan", entries=[entry]),
    )

    tools, plan = (ProgressStep("Run", "completed", "make"),), (ProgressStep("Fix it", "pending"),)
    assert transcript.progress("a") == Progress("a", "", tools, plan)


async def test_the_session_s_cost_and_the_context_s_fullness_are_kept():
    cost = schema.Cost(amount=0.126, currency="USD")
    usage = schema.UsageUpdate(session_update="usage_update", used=1, size=2, cost=cost)

    transcript = await transcript_of(usage)
    assert (transcript.cost, transcript.context_percent) == ("0.13 USD this session", 50)


async def test_a_new_message_id_starts_a_new_message():
    parts = text("Checking", "1"), text(" the config."), text("## Result", "2"), text("s", "2")

    assert (await transcript_of(*parts)).text == "Checking the config.\n\n## Results"


async def test_replayed_history_is_dropped_but_a_mode_change_is_not():
    client = AcpClient(host := ScriptedHost(), woke := asyncio.Event())
    client.settings.modes = schema.SessionModeState(current_mode_id="ask", available_modes=[])
    await client.session_update("session", text("An old answer."))
    mode = schema.CurrentModeUpdate(session_update="current_mode_update", current_mode_id="plan")
    await client.session_update("session", mode)

    assert not woke.is_set()
    assert (client.begin_turn().text, host.notices, client.settings.modes.current_mode_id) == ("", [], "plan")


@pytest.mark.parametrize(
    ("update", "wakes"),
    [
        (text("The build ended."), True),
        (tool_call(title="Read"), True),
        (text("\n"), False),
        (text("[MODE_UPDATE] yolo"), False),
        (tool_update(status="failed"), False),
        (schema.UsageUpdate(session_update="usage_update", used=1, size=2), False),
    ],
)
async def test_only_new_work_between_turns_wakes_the_agent(update, wakes):
    client, woke = between_turns(ScriptedHost(), "gemini-cli")
    await client.session_update("session", update)

    assert woke.is_set() == wakes
    transcript = client.begin_turn()
    assert bool(transcript.text or transcript.tools) == wakes and not woke.is_set()


async def test_a_notice_is_posted_once_and_joins_no_answer():
    client, woke = between_turns(host := ScriptedHost())
    notice = schema.SessionUpdateNotice(severity="warning", title="Old model", description="Pick another.")
    for _ in range(2):
        await client.session_update("session", notice)

    assert host.notices == ["A notice from the agent: Old model\nPick another."] and not woke.is_set()


async def test_pi_s_banner_joins_no_answer():
    client, _ = between_turns(ScriptedHost(), "pi-acp")
    transcript = client.begin_turn()
    for words in ("pi v1.10.0\n---\n", "Hello."):
        await client.session_update("session", text(words))

    assert transcript.text == "Hello."


async def test_a_request_between_turns_waits_for_its_turn():
    client, woke = between_turns(host := ScriptedHost("Allow"))
    call = schema.ToolCallUpdate(tool_call_id="1", title="Lint")
    request = asyncio.create_task(client.request_permission("session", call, OPTIONS))
    await woke.wait()
    assert not host.questions

    client.begin_turn()
    assert (await request).outcome.option_id == "yes"


async def test_text_that_no_turn_took_is_posted_when_the_agent_is_ended():
    client, woke = between_turns(host := ScriptedHost())
    await client.session_update("session", text("The build ended."))
    client.mute()

    assert host.notices == ["The build ended."] and not woke.is_set()


async def self_started_turn(client, *updates):
    for update in updates:
        await client.session_update("session", update)
    return asyncio.create_task(client.wait_for_self_started_end(client.begin_turn()))


async def test_silence_ends_a_self_started_turn_only_with_no_tool_call_open():
    client, _ = between_turns(ScriptedHost())
    client.dialect.quiet_s = 0.001
    turn = await self_started_turn(client, tool_call(title="Test", status="in_progress"))
    await asyncio.sleep(0.05)
    assert not turn.done()

    await client.session_update("session", tool_update(status="completed"))
    await turn


async def test_a_cancelled_self_started_turn_ends_with_a_tool_call_open(monkeypatch):
    monkeypatch.setattr(acp_client, "_QUIET_AFTER_CANCEL_S", 0.001)
    client, _ = between_turns(ScriptedHost(), CLAUDE)
    turn = await self_started_turn(client, tool_call(title="Test", status="in_progress"))
    client.note_cancel()

    assert await asyncio.wait_for(turn, 30) is None


async def test_claude_s_signal_ends_its_self_started_turn_but_not_the_next():
    def usage(**fields):
        cost = schema.Cost(amount=1, currency="USD")
        return schema.UsageUpdate(session_update="usage_update", used=1, size=2, cost=cost, **fields)

    signal = usage(field_meta={"_claude/origin": {"kind": "task-notification"}})
    client, _ = between_turns(ScriptedHost(), CLAUDE)
    await asyncio.wait_for(await self_started_turn(client, text("Done."), signal), 30)
    client.end_turn()

    turn = await self_started_turn(client, text("More."), usage())
    await asyncio.sleep(0.05)
    assert not turn.done()
    await client.session_update("session", signal)
    await asyncio.wait_for(turn, 30)
