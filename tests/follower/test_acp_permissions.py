"""What the user is shown of an ACP agent's request for permission."""

import asyncio
import json
import re
from unittest import mock

import pytest
from acp import schema
from hypothesis import given
from hypothesis import strategies as st

from tests.follower.fakes import ScriptedHost
from topicbus_follower.runners import edit_diff
from topicbus_follower.runners.acp_client import AcpClient
from topicbus_follower.runners.base import TooLongToShow
from topicbus_follower.runners.dialects import dialect_of
from topicbus_follower.runners.edit_diff import unified_diff

OPTIONS = [
    schema.PermissionOption(option_id="yes", name="Allow", kind="allow_once"),
    schema.PermissionOption(option_id="no", name="Reject", kind="reject_once"),
]


def tool_call(**fields):
    return schema.ToolCallStart(session_update="tool_call", tool_call_id="1", **fields)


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
    client = AcpClient(host := ScriptedHost("Reject"), asyncio.Event())
    client.begin_turn()
    await client.session_update("session", tool_call(title="Change a", **fields))
    response = await client.request_permission("session", schema.ToolCallUpdate(tool_call_id="1"), OPTIONS)

    assert host.questions == [("Change a", detail, ["Allow", "Reject"])]
    assert (response.outcome.outcome, response.outcome.option_id) == ("selected", "no")


async def test_an_approval_whose_turn_ended_is_cancelled():
    client = AcpClient(ScriptedHost(None), asyncio.Event())
    response = await client.request_permission("session", schema.ToolCallUpdate(tool_call_id="1"), OPTIONS)

    assert response.outcome.outcome == "cancelled"


async def asked_about(*, said="", **fields):
    """Returns the title, the detail and the extras that the user is shown for a tool call."""
    client = AcpClient(host := ScriptedHost("Reject"), asyncio.Event())
    client.begin_turn().add_text(said)
    await client.request_permission("session", schema.ToolCallUpdate(tool_call_id="1", **fields), OPTIONS)
    return *host.questions[0][:2], host.extras[0]


def chunk(text):
    content = schema.TextContentBlock(type="text", text=text)
    return schema.AgentMessageChunk(session_update="agent_message_chunk", content=content)


def words(text):
    return [schema.ContentToolCallContent(type="content", content=chunk(text).content)]


async def test_a_command_and_its_reason_are_each_shown_once():
    raw_input = {"command": "rm a", "description": "Tidy up", "timeout": 5, "dangerouslyDisableSandbox": True}

    assert await asked_about(
        said="It is stale.", title="rm a", raw_input=raw_input, content=words("Tidy up")
    ) == (
        "Run a command",
        "rm a\n# dangerouslyDisableSandbox: true",
        {"reason": "Tidy up", "said": "It is stale."},
    )


async def test_a_reason_that_only_an_earlier_update_gave_is_kept():
    client = AcpClient(host := ScriptedHost("Reject"), asyncio.Event())
    client.begin_turn()
    await client.session_update("session", tool_call(title="bash", raw_input={"description": "Tidy up"}))
    request = schema.ToolCallUpdate(tool_call_id="1", raw_input={"command": "rm a"})
    await client.request_permission("session", request, OPTIONS)

    assert host.extras == [{"reason": "Tidy up"}]


async def test_a_plan_is_markdown_and_is_shown_once():
    fields = {
        "title": "Approve",
        "kind": "switch_mode",
        "raw_input": {"plan": "# A\n"},
        "content": words("# A"),
    }

    assert await asked_about(said="Here:\n# A", **fields) == ("Approve", "# A\n", {"is_plan": True})


async def test_the_agent_s_words_do_not_hide_a_tool_s_input():
    _, detail, extras = await asked_about(raw_input={"url": "u", "prompt": "a\nb"}, content=words("a\nb"))

    assert (json.loads(detail), extras) == ({"url": "u", "prompt": "a\nb"}, {})


async def test_what_the_agent_said_goes_with_only_the_first_of_its_requests():
    client = AcpClient(host := ScriptedHost("Allow", "Allow"), asyncio.Event())
    client.begin_turn().add_text("Two steps.")
    for call_id in "12":
        await client.request_permission("session", schema.ToolCallUpdate(tool_call_id=call_id), OPTIONS)

    assert host.extras == [{"said": "Two steps."}, {}]


@pytest.mark.parametrize(
    ("title", "raw_input", "expected"),
    [
        ("mcp__topicbus__notify", {"text": "Half way"}, ("Post a notice here", "Half way")),
        ("topicbus_send_file", {"path": "a.png"}, ("Send you the file a.png", "")),
        ("list_workspaces (topicbus MCP Server)", None, ("List your workspaces", "")),
        (
            "topicbus: message",
            {"server": "topicbus", "tool": "message", "arguments": {"target": "web", "text": "Hi"}},
            ("Send a message to the agent of web", "Hi"),
        ),
        ("mcp__other__notify", {"text": "a"}, ("mcp__other__notify", '{\n  "text": "a"\n}')),
        ("topicbus_notify", {"text": "a", "b": 1}, ("topicbus_notify", '{\n  "text": "a",\n  "b": 1\n}')),
    ],
)
async def test_only_topicbus_s_own_tools_are_put_into_words(title, raw_input, expected):
    assert (await asked_about(title=title, raw_input=raw_input))[:2] == expected


@pytest.mark.parametrize(("options", "outcome"), [(OPTIONS, "no"), (OPTIONS[:1], None)])
async def test_a_request_that_is_too_long_to_show_is_rejected(options, outcome):
    client = AcpClient(ScriptedHost(TooLongToShow("")), asyncio.Event())
    response = await client.request_permission("session", schema.ToolCallUpdate(tool_call_id="1"), options)

    assert getattr(response.outcome, "option_id", None) == outcome


def edit_of(*paths, named):
    content = [schema.FileEditToolCallContent(type="diff", path=path, new_text="y") for path in paths]
    return {"kind": "edit", "content": content, "locations": [{"path": path} for path in named]}


def mcp_call(explanation):
    return {"content": words(explanation), "field_meta": {"gemini-cli": {"mcp": {}}}}


@pytest.mark.parametrize(
    ("agent_name", "fields", "shown"),
    [
        ("@agentclientprotocol/codex-acp", edit_of("a", named="ab"), None),
        ("@agentclientprotocol/codex-acp", edit_of(named=""), None),
        ("@agentclientprotocol/codex-acp", edit_of("b", named="a"), "+y\nMoved from a"),
        ("gemini-cli", mcp_call("[Payload omitted due to length with parameters: command, a]"), None),
        ("gemini-cli", mcp_call("😀" * 250 + "..."), None),
        ("gemini-cli", mcp_call("Let me see..."), "Let me see..."),
    ],
)
async def test_a_request_that_the_agent_has_not_sent_whole_is_rejected_unasked(agent_name, fields, shown):
    client = AcpClient(host := ScriptedHost("Allow"), asyncio.Event())
    client.dialect = dialect_of(agent_name)
    response = await client.request_permission(
        "session", schema.ToolCallUpdate(tool_call_id="1", **fields), OPTIONS
    )

    if shown:
        assert host.questions[0][1].endswith(shown) and not host.notices
    else:
        assert response.outcome.option_id == "no" and "Refused without asking" in host.notices[0]


async def test_a_request_s_words_do_not_hide_an_earlier_diff():
    client = AcpClient(host := ScriptedHost("Reject"), asyncio.Event())
    client.begin_turn()
    await client.session_update("session", tool_call(title="Edit", **edit_of("a", named="a")))
    await client.request_permission(
        "session", schema.ToolCallUpdate(tool_call_id="1", content=words("Why")), OPTIONS
    )

    assert host.questions[0][1].endswith("+y") and host.extras == [{"reason": "Why", "is_routine": True}]


def test_a_small_edit_of_a_large_file_is_a_small_diff():
    old = "".join(f"line {number}\n" for number in range(1, 50_000))

    assert unified_diff(old, old.replace("line 30000\n", "new\n")).splitlines() == [
        "@@ -29998,5 +29998,5 @@",
        *(" line 29998", " line 29999", "-line 30000", "+new", " line 30001", " line 30002"),
    ]


@pytest.mark.parametrize("max_compared_lines", [0, 100])
@given(old=st.lists(st.sampled_from("ab"), max_size=12), new=st.lists(st.sampled_from("ab"), max_size=12))
def test_a_diff_turns_the_old_text_into_the_new(max_compared_lines, old, new):
    with mock.patch.object(edit_diff, "_MAX_COMPARED_LINES", max_compared_lines):
        diff = unified_diff("\n".join(old), "\n".join(new))
    patched, at = [], 0
    for line in diff.splitlines() if old != new else ():
        if header := re.match(r"@@ -(\d+)(,0)?", line):
            start = int(header[1]) - (not header[2])
            patched, at = patched + old[at:start], start
            continue
        if line[0] in " -":
            assert old[at] == line[1:]
            at += 1
        if line[0] in " +":
            patched.append(line[1:])

    assert patched + old[at:] == new
