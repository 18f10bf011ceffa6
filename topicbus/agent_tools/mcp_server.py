"""An MCP server that offers `AgentTools` to an agent: JSON-RPC 2.0 on stdin and stdout, one message a line.

- Each request gets exactly one reply, with the request's id, because the client waits until it sees that id.
  The id is null only if it could not be read.
- Notifications and responses get no reply.
- A tool that refuses, or does not exist, gives a result with `isError`, which the model reads. Any other
  failure is a JSON-RPC error, and the server goes on.

This does not use the official SDK, because every agent starts its own server, and the SDK would cost each one
too much memory and time. docs/explanation/performance.md has the figures. The tests do use the SDK's client.
"""

import json
import math
import sys
import traceback
from enum import IntEnum
from typing import Any, NamedTuple, NoReturn

from topicbus_shared import BUILD
from topicbus_shared.base.errors import TopicbusError
from topicbus_shared.base.text import encodable

_PROTOCOL_VERSIONS = ("2025-06-18", "2025-03-26", "2024-11-05")  # Newest first.


class _RpcCode(IntEnum):
    PARSE_ERROR = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603


class _InvalidParams(Exception):
    """A request's `params` do not fit its method. The message is for the client."""


class _McpTool(NamedTuple):
    """What the model is told about a tool. Each argument is a string, listed with its description."""

    description: str
    required: dict[str, str]
    optional: dict[str, str]
    is_read_only: bool = False  # An agent may then call it without asking the user.


# Each key is the name of a method of `AgentTools`.
_TOOLS = {
    "send_file": _McpTool(
        "Send the user a file or an image from this workspace. They read this conversation on a phone.",
        required={"path": "The file's path. It must be inside the workspace."},
        optional={"caption": "A short note to show with the file."},
    ),
    "notify": _McpTool(
        "Post a short notice to the user now, without ending your turn.",
        required={"text": "The notice, as plain text."},
        optional={},
    ),
    "list_workspaces": _McpTool(
        "List the user's workspaces, each with an agent of its own.",
        required={},
        optional={},
        is_read_only=True,
    ),
    "message": _McpTool(
        "Queue a message for another workspace's agent. Its answer goes to the user, not to you.",
        required={"target": "The workspace's name or slot.", "text": "What to tell it."},
        optional={},
    ),
    "propose_schedule": _McpTool(
        "Propose that this workspace gets a prompt later, once or repeatedly. "
        "Nothing is scheduled until the user confirms it.",
        required={
            "text": "The prompt that you would get. It must make sense without this conversation.",
            "when": 'In the user\'s time zone: "in 2h", "tomorrow 9:00", "every weekday 9:00", '
            '"every 2 hours", or a cron expression.',
        },
        optional={},
    ),
}


def serve() -> None:
    """Answers requests, one at a time, until stdin closes."""
    for line in sys.stdin.buffer:
        if line.strip() and (reply := _handle_line(line)):
            print(json.dumps(reply), flush=True)


def _handle_line(line: bytes) -> dict[str, Any] | list[dict[str, Any]] | None:
    """Handles one message, or a batch of them. Returns the reply or replies, if any are due."""
    try:
        parsed = json.loads(line, parse_constant=_reject_constant)
    except (ValueError, RecursionError):
        return _error_reply(None, _RpcCode.PARSE_ERROR, "Parse error")
    if isinstance(parsed, list) and parsed:
        return [reply for message in parsed if (reply := _handle_message(message))]
    return _handle_message(parsed)


def _reject_constant(name: str) -> NoReturn:
    """Rejects NaN and Infinity, which Python's parser accepts though they are not JSON."""
    raise ValueError(name)


def _handle_message(message: object) -> dict[str, Any] | None:
    if not isinstance(message, dict):
        return _error_reply(None, _RpcCode.INVALID_REQUEST, "Invalid request: it must be an object")
    if "method" not in message and ("result" in message or "error" in message):
        return None  # A response. Answering it could make two peers trade errors for ever.
    request_id, method, params = message.get("id"), message.get("method"), message.get("params")
    if not _is_valid_id(request_id):
        return _error_reply(
            None, _RpcCode.INVALID_REQUEST, "Invalid request: id must be a string or a number"
        )
    if (
        message.get("jsonrpc", "2.0") != "2.0"
        or not isinstance(method, str)
        or isinstance(params, str | int | float)
    ):
        return _error_reply(request_id, _RpcCode.INVALID_REQUEST, "Invalid request")
    if "id" not in message:
        return None  # A notification. None of MCP's needs any action from this server.
    if method not in _METHODS:
        return _error_reply(request_id, _RpcCode.METHOD_NOT_FOUND, "Method not found")
    try:
        result = _METHODS[method](_require_object(params, "params"))
    except _InvalidParams as error:
        return _error_reply(request_id, _RpcCode.INVALID_PARAMS, str(error))
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # Not just Exception: a tool runs asyncio, and may leak a CancelledError.
        traceback.print_exc()
        return _error_reply(request_id, _RpcCode.INTERNAL_ERROR, f"Internal error: {type(error).__name__}")
    return {"jsonrpc": "2.0", "id": request_id, "result": result}


def _is_valid_id(value: object) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)  # 1e999 parses as infinity, which JSON cannot carry back.
    return isinstance(value, str | int | None) and not isinstance(value, bool)


def _require_object(value: object, name: str) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise _InvalidParams(f"{name} must be an object.")
    return value or {}


def _error_reply(request_id: object, code: _RpcCode, text: str) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": text}}


def _initialize(params: dict[str, Any]) -> dict[str, Any]:
    requested = params.get("protocolVersion")
    return {
        "protocolVersion": requested if requested in _PROTOCOL_VERSIONS else _PROTOCOL_VERSIONS[0],
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "topicbus", "version": BUILD},
    }


def _ping(params: dict[str, Any]) -> dict[str, Any]:
    return {}


def _list_tools(params: dict[str, Any]) -> dict[str, Any]:
    return {"tools": [_describe_tool(name, tool) for name, tool in _TOOLS.items()]}


def _describe_tool(name: str, tool: _McpTool) -> dict[str, Any]:
    arguments = tool.required | tool.optional
    properties = {key: {"type": "string", "description": text} for key, text in arguments.items()}
    schema = {"type": "object", "properties": properties, "required": list(tool.required)}
    # The others keep MCP's cautious defaults: they post to the chat, or set another agent to work.
    hints = {"readOnlyHint": True, "openWorldHint": False} if tool.is_read_only else {"readOnlyHint": False}
    return {"name": name, "description": tool.description, "inputSchema": schema, "annotations": hints}


def _call_tool(params: dict[str, Any]) -> dict[str, Any]:
    name = params.get("name")
    if not isinstance(name, str):
        raise _InvalidParams("name must be a string.")
    if name not in _TOOLS:
        return _tool_result(f"There is no tool {name}. The tools are: {', '.join(_TOOLS)}.", is_error=True)
    tool = _TOOLS[name]
    # Models invent arguments, and send null for optional ones, so anything but a known string is left out.
    arguments = {
        key: value
        for key, value in _require_object(params.get("arguments"), "arguments").items()
        if key in tool.required | tool.optional and isinstance(value, str)
    }
    if missing := tool.required.keys() - arguments.keys():
        return _tool_result(f"{name} needs {', '.join(sorted(missing))}, as text.", is_error=True)

    from topicbus.agent_tools.tools import AgentTools  # Its imports double the server's memory.

    try:
        return _tool_result(getattr(AgentTools(), name)(**arguments), is_error=False)
    except TopicbusError as error:
        return _tool_result(str(error), is_error=True)


def _tool_result(text: str, *, is_error: bool) -> dict[str, Any]:
    # An unpaired surrogate, as from a file name that is not UTF-8, makes clients reject the whole reply.
    return {"content": [{"type": "text", "text": encodable(text)}], "isError": is_error}


_METHODS = {"initialize": _initialize, "ping": _ping, "tools/list": _list_tools, "tools/call": _call_tool}
