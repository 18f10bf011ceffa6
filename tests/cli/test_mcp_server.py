"""`topicbus agent mcp`, driven by the official SDK's client, and by raw lines that the SDK cannot send."""

import asyncio
import json
import os
import subprocess
import sys
from typing import Any

import pytest

PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND = -32700, -32600, -32601
INVALID_PARAMS, INTERNAL_ERROR = -32602, -32603

SERVER = ["-m", "topicbus", "agent", "mcp"]
# The same server, with a bug planted in `list_workspaces`.
BUGGY_SERVER = """
import asyncio, sys
from topicbus import cli
from topicbus_leader import api

errors = [KeyError("bug"), RuntimeError("bug"), asyncio.CancelledError(), SystemExit(3)]

def fail(home):
    raise errors.pop()

api.read_status = fail
sys.argv[1:] = ["agent", "mcp"]
cli.main()
"""


@pytest.fixture
def env(tmp_path):
    """The variables that a follower gives the server, in a home with no leader."""
    return {
        "TOPICBUS_HOME": str(tmp_path / "home"),
        "TOPICBUS_WORKSPACE": "api",
        "TOPICBUS_WORKSPACE_DIR": str(tmp_path.resolve()),
    }


def with_client(env, scenario, arguments=SERVER, mode="legacy"):
    """Runs `scenario(client)` against a new server. A reply that never comes raises a timeout error."""
    from mcp import Client, StdioServerParameters, stdio_client  # Slow, so not while tests are collected.

    async def run():
        server = StdioServerParameters(command=sys.executable, args=arguments, env=env)
        transport = stdio_client(server, errlog=subprocess.DEVNULL)
        async with Client(transport, mode=mode, read_timeout_seconds=20) as client:
            return await scenario(client)

    return asyncio.run(run())


async def error_code(client, method, params):
    from mcp import MCPError, types

    with pytest.raises(MCPError) as raised:
        request = types.Request[Any, str](method=method, params=params)
        await client.session.send_request(request, types.EmptyResult)
    return raised.value.code


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    return result.is_error, result.content[0].text


def replies_to(env, *lines):
    """Sends raw lines and then a ping, which must still be answered. Returns the other replies."""
    ping = b'{"jsonrpc": "2.0", "id": "last", "method": "ping"}'
    stdin = b"\n".join([*lines, ping, b""])
    output = subprocess.check_output([sys.executable, *SERVER], input=stdin, env=env, timeout=40)
    *replies, pong = map(json.loads, output.splitlines())
    assert pong == {"jsonrpc": "2.0", "id": "last", "result": {}}
    return replies


def id_and_code(reply):
    return reply["id"], reply.get("error", {}).get("code")


@pytest.mark.parametrize("mode", ["legacy", "auto"])  # "auto" first asks for a newer protocol.
def test_a_client_initializes_and_lists_the_tools(env, mode):
    async def scenario(client):
        return client.session.server_info.name, (await client.list_tools()).tools

    name, tools = with_client(env, scenario, mode=mode)

    assert name == "topicbus"
    assert [tool.name for tool in tools if tool.annotations.read_only_hint] == ["list_workspaces"]
    assert {tool.name: tool.input_schema["required"] for tool in tools} == {
        "send_file": ["path"],
        "notify": ["text"],
        "list_workspaces": [],
        "message": ["target", "text"],
        "propose_schedule": ["text", "when"],
    }


def test_each_tool_reaches_the_chat_or_the_other_workspace(cluster, api):
    web = cluster.follow("web")
    (api.path / "plot.png").write_bytes(b"picture")

    async def scenario(client):
        return [
            await call(client, "list_workspaces"),
            await call(client, "notify", text="half way"),
            await call(client, "send_file", path="plot.png", caption="The plot"),
            await call(client, "message", target="web", text="the schema changed"),
        ]

    results = with_client({"TOPICBUS_HOME": str(cluster.home.state), "TOPICBUS_WORKSPACE": "api"}, scenario)

    assert [is_error for is_error, _ in results] == [False] * 4, results
    assert [line.split()[:2] for line in results[0][1].splitlines()] == [["A", "api"], ["B", "web"]]
    assert api.hears("half way").text == "📣 half way"
    assert cluster.sim.file_data(api.hears("The plot")) == b"picture"
    assert "the schema changed" in web.hears("echo: ").text


def test_a_tool_that_refuses_tells_the_model_why(env, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    refusals = [
        ("no_such_tool", {}, "There is no tool"),
        ("message", {"target": "web"}, "message needs text"),
        ("notify", {"text": 5}, "notify needs text"),
        ("notify", {"text": " "}, "The text must have"),
        ("notify", {"text": "hello"}, "leader"),
        ("send_file", {"path": "missing"}, "must be a file"),
        ("send_file", {"path": "a\0b"}, "Cannot read"),
        ("send_file", {"path": "loop"}, "loop"),
    ]

    async def scenario(client):
        return [await call(client, tool, **arguments) for tool, arguments, _ in refusals]

    for (is_error, text), (*_, words) in zip(with_client(env, scenario), refusals, strict=True):
        assert is_error and words in text


def test_a_reply_that_names_a_path_which_is_not_utf_8_still_reaches_the_client(env):
    env["TOPICBUS_WORKSPACE_DIR"] += os.fsdecode(b"/caf\xe9")

    is_error, text = with_client(env, lambda client: call(client, "send_file", path="../outside"))

    assert is_error and "caf?" in text


@pytest.mark.parametrize(
    ("method", "params", "code"),
    [
        ("resources/list", None, METHOD_NOT_FOUND),
        ("tools/call", {"arguments": {}}, INVALID_PARAMS),
        ("tools/call", {"name": ["notify"]}, INVALID_PARAMS),
        ("tools/call", {"name": "notify", "arguments": ["hello"]}, INVALID_PARAMS),
    ],
)
def test_a_bad_request_gets_its_own_error_and_the_session_goes_on(env, method, params, code):
    async def scenario(client):
        return await error_code(client, method, params), len((await client.list_tools()).tools)

    assert with_client(env, scenario) == (code, 5)


def test_a_bug_in_a_tool_is_an_internal_error_and_does_not_end_the_server(env):
    async def scenario(client):
        return [await error_code(client, "tools/call", {"name": "list_workspaces"}) for _ in range(4)]

    assert with_client(env, scenario, ["-c", BUGGY_SERVER]) == [INTERNAL_ERROR] * 4


def test_a_line_that_is_not_json_is_a_parse_error(env):
    lines = [b'{"jsonrpc": "2.0", "id": 1, "meth', b"\xff\xfd", b'{"id": NaN}', b"[" * 100_000]

    assert [id_and_code(reply) for reply in replies_to(env, *lines)] == [(None, PARSE_ERROR)] * 4


def test_an_invalid_request_keeps_its_id_if_it_has_a_usable_one(env):
    expected = {
        b'{"jsonrpc": "2.0", "id": 0}': (0, INVALID_REQUEST),
        b'{"jsonrpc": "2.0", "id": "a", "method": 7}': ("a", INVALID_REQUEST),
        b'{"jsonrpc": "1.0", "id": 2, "method": "ping"}': (2, INVALID_REQUEST),
        b'{"jsonrpc": "2.0", "id": 3, "method": "ping", "params": "x"}': (3, INVALID_REQUEST),
        b'{"jsonrpc": "2.0", "id": 4, "method": "initialize", "params": [1]}': (4, INVALID_PARAMS),
        b'{"jsonrpc": "2.0", "id": 5, "method": "nothing", "params": [1]}': (5, METHOD_NOT_FOUND),
        b'{"jsonrpc": "2.0", "id": {}, "method": "ping"}': (None, INVALID_REQUEST),
        b'{"jsonrpc": "2.0", "id": true, "method": "ping"}': (None, INVALID_REQUEST),
        b'{"jsonrpc": "2.0", "id": 1e999, "method": "ping"}': (None, INVALID_REQUEST),
        b'{"jsonrpc": "2.0", "method": 7}': (None, INVALID_REQUEST),
        b'"hello"': (None, INVALID_REQUEST),
        b"[]": (None, INVALID_REQUEST),
    }

    assert [id_and_code(reply) for reply in replies_to(env, *expected)] == list(expected.values())


def test_notifications_responses_and_blank_lines_get_no_reply(env):
    lines = [
        b'{"jsonrpc": "2.0", "method": "notifications/initialized"}',
        b'{"jsonrpc": "2.0", "method": "tools/call", "params": [1]}',
        b'[{"jsonrpc": "2.0", "method": "nothing"}]',
        b'{"jsonrpc": "2.0", "id": 1, "result": {}}',
        b'{"jsonrpc": "2.0", "id": null, "error": {"code": -32700, "message": "Parse error"}}',
        b" ",
    ]

    assert replies_to(env, *lines) == []


def test_a_batch_gets_one_list_of_replies(env):
    batch = [
        {"jsonrpc": "2.0", "id": 1, "method": "ping"},
        {"jsonrpc": "2.0", "method": "notifications/initialized"},
        {"jsonrpc": "2.0", "id": 2, "method": "nothing"},
        7,
    ]
    [replies] = replies_to(env, json.dumps(batch).encode())

    assert list(map(id_and_code, replies)) == [(1, None), (2, METHOD_NOT_FOUND), (None, INVALID_REQUEST)]
