"""A stdio MCP server with four tools. It needs too little of MCP to be worth the SDK's imports."""

import json
import sys
from typing import Any

from topicbus_shared import BUILD
from topicbus_shared.base.errors import TopicbusError

_VERSIONS = ("2025-06-18", "2025-03-26", "2024-11-05")

# Each is a method of `Voice`: its description, its required arguments and its optional ones.
_TOOLS: dict[str, tuple[str, dict[str, str], dict[str, str]]] = {
    "send_file": (
        "Send the user a file or an image from this workspace. They read this conversation on a phone.",
        {"path": "Inside the workspace."},
        {"caption": "A short note."},
    ),
    "notify": ("Post a short notice to the user now, without ending your turn.", {"text": "Plain text."}, {}),
    "list_workspaces": ("List the user's workspaces, each with an agent of its own.", {}, {}),
    "message": (
        "Queue a message for another workspace's agent. Its answer goes to the user, not to you.",
        {"target": "The workspace's name or slot.", "text": "What to tell it."},
        {},
    ),
}


def serve() -> None:
    for line in sys.stdin.buffer:
        reply: dict[str, Any]
        try:
            request = json.loads(line)
            if "id" not in request:
                continue
            result = _answer(request["method"], request.get("params") or {})
            missing = {"error": {"code": -32601, "message": "Method not found"}}
            reply = {"id": request["id"]} | (missing if result is None else {"result": result})
        except (ValueError, TypeError, KeyError, AttributeError):
            reply = {"id": None, "error": {"code": -32600, "message": "Invalid request"}}
        print(json.dumps({"jsonrpc": "2.0"} | reply), flush=True)


def _answer(method: str, params: dict[str, Any]) -> dict[str, Any] | None:
    match method:
        case "initialize":
            wanted = params.get("protocolVersion")
            server = {"capabilities": {"tools": {}}, "serverInfo": {"name": "topicbus", "version": BUILD}}
            return {"protocolVersion": wanted if wanted in _VERSIONS else _VERSIONS[0], **server}
        case "ping":
            return {}
        case "tools/list":
            return {"tools": [_describe(name, *tool) for name, tool in _TOOLS.items()]}
        case "tools/call":
            text, is_error = _call(str(params.get("name")), params.get("arguments") or {})
            return {"content": [{"type": "text", "text": text}], "isError": is_error}
    return None


def _describe(
    name: str, description: str, required: dict[str, str], optional: dict[str, str]
) -> dict[str, Any]:
    properties = {key: {"type": "string", "description": what} for key, what in (required | optional).items()}
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"name": name, "description": description, "inputSchema": schema}


def _call(name: str, arguments: dict[str, Any]) -> tuple[str, bool]:
    from topicbus.agent_tools.tools import AgentTools

    if name not in _TOOLS:
        return f"There is no tool {name}.", True
    _, required, optional = _TOOLS[name]
    given = {
        key: value
        for key, value in arguments.items()
        if key in required | optional and isinstance(value, str)
    }
    if missing := required.keys() - given.keys():
        return f"{name} needs {', '.join(sorted(missing))}, as text.", True
    try:
        return getattr(AgentTools(), name)(**given), False
    except TopicbusError as error:
        return str(error), True
