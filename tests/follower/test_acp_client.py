"""What an ACP agent sends becomes a transcript, progress, notices and approvals."""

import pytest
from acp import schema

from tests.follower.fakes import ScriptedHost, until
from topicbus_follower.runners import acp_client
from topicbus_follower.runners.acp_client import AcpClient, Transcript
from topicbus_protocol.messages import Progress, ProgressStep

OPTIONS = [
    schema.PermissionOption(option_id="yes", name="Allow", kind="allow_once"),
    schema.PermissionOption(option_id="no", name="Reject", kind="reject_once"),
]


def chunk(content):
    return schema.AgentMessageChunk(session_update="agent_message_chunk", content=content)


def text(words):
    # Unvalidated, so that it can hold half of a surrogate pair.
    return chunk(schema.TextContentBlock.model_construct(type="text", text=words))


def tool_call(**fields):
    return schema.ToolCallStart(session_update="tool_call", tool_call_id="1", **fields)


async def transcript_of(*updates):
    client = AcpClient(ScriptedHost())
    client.begin_turn(transcript := Transcript())
    for update in updates:
        await client.session_update("session", update)
    return transcript


async def test_chunks_are_joined_even_inside_an_emoji():
    assert (await transcript_of(text("Hi \ud83d"), text("\ude00!"))).text == "Hi 😀!"


async def test_a_tool_call_starts_a_new_paragraph():
    transcript = await transcript_of(text("Looking."), tool_call(title="Read"), text("Found it."))

    assert transcript.text == "Looking.\n\nFound it."


async def test_content_that_is_not_text_is_named():
    link = schema.ResourceContentBlock(type="resource_link", name="a", uri="file:///a")
    image = schema.ImageContentBlock(type="image", data="", mime_type="image/png")

    assert (await transcript_of(chunk(link), chunk(image))).text == "a (file:///a)[image not shown]"


async def test_thoughts_and_unknown_updates_are_left_out():
    content = schema.TextContentBlock(type="text", text="Hmm.")
    thought = schema.AgentThoughtChunk(session_update="agent_thought_chunk", content=content)

    assert (await transcript_of(thought, object(), text("Yes."))).text == "Yes."


async def test_progress_merges_a_tool_call_s_updates_and_shows_the_plan():
    entry = schema.PlanEntry(content="Fix it", priority="high", status="pending")
    transcript = await transcript_of(
        tool_call(title="Run", status="pending", raw_input={"timeout": 5, "command": "make"}),
        schema.ToolCallProgress(session_update="tool_call_update", tool_call_id="1", status="completed"),
        schema.AgentPlanUpdate(session_update="plan", entries=[entry]),
    )

    tools, plan = (ProgressStep("Run", "completed", "make"),), (ProgressStep("Fix it", "pending"),)
    assert transcript.progress("a") == Progress("a", "", tools, plan)


async def test_the_session_s_cost_is_kept():
    cost = schema.Cost(amount=0.126, currency="USD")
    usage = schema.UsageUpdate(session_update="usage_update", used=1, size=2, cost=cost)

    assert (await transcript_of(usage)).cost == "0.13 USD this session"


async def test_replayed_history_is_dropped_but_a_mode_change_is_not():
    client = AcpClient(host := ScriptedHost())
    client.modes = schema.SessionModeState(current_mode_id="ask", available_modes=[])
    await client.session_update("session", text("An old answer."))
    mode = schema.CurrentModeUpdate(session_update="current_mode_update", current_mode_id="plan")
    await client.session_update("session", mode)
    client.begin_turn(transcript := Transcript())

    assert (transcript.text, host.notices, client.modes.current_mode_id) == ("", [], "plan")


async def test_text_between_turns_is_posted_and_joins_no_answer(monkeypatch):
    monkeypatch.setattr(acp_client, "_IDLE_TEXT_DELAY_S", 0)
    client = AcpClient(host := ScriptedHost())
    client.begin_turn(first := Transcript())
    client.end_turn()
    await client.session_update("session", text("The build ended."))
    await until(lambda: host.notices, "a notice")
    await client.session_update("session", text("So did the tests."))
    client.begin_turn(second := Transcript())

    assert (host.notices, first.text, second.text) == (["The build ended.", "So did the tests."], "", "")


@pytest.mark.parametrize(
    ("fields", "detail"),
    [
        ({"raw_input": {"command": "rm a"}}, "rm a"),
        ({"raw_input": {"path": "a"}}, '{\n  "path": "a"\n}'),
        (
            {"content": [schema.FileEditToolCallContent(type="diff", path="a", old_text="x", new_text="y")]},
            "a\n@@ -1 +1 @@\n-x\n+y",
        ),
    ],
)
async def test_an_approval_shows_what_an_earlier_update_said_of_the_call(fields, detail):
    client = AcpClient(host := ScriptedHost("Reject"))
    client.begin_turn(Transcript())
    await client.session_update("session", tool_call(title="Change a", **fields))
    response = await client.request_permission("session", schema.ToolCallUpdate(tool_call_id="1"), OPTIONS)

    assert host.questions == [("Change a", detail, ["Allow", "Reject"])]
    assert (response.outcome.outcome, response.outcome.option_id) == ("selected", "no")


async def test_an_approval_whose_turn_ended_is_cancelled():
    client = AcpClient(ScriptedHost(None))
    response = await client.request_permission("session", schema.ToolCallUpdate(tool_call_id="1"), OPTIONS)

    assert response.outcome.outcome == "cancelled"
