"""What the user is shown of an ACP agent's request for permission."""

import asyncio

import pytest
from acp import schema

from tests.follower.fakes import ScriptedHost
from topicbus_follower.runners.acp_client import AcpClient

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
