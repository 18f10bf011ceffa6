"""Puts a call of one of topicbus's own MCP tools into words, for its approval."""

import re
from typing import Any

# Agents join the server's name to the tool's in several ways, such as `mcp__topicbus__notify`.
_TOOL_NAME = re.compile(r"(?:mcp[_.]+)?topicbus[_.: ]+(\w+)|(\w+) \(topicbus MCP Server\)")
_TOOLS = ("notify", "send_file", "list_workspaces", "message", "propose_schedule")


def is_own(name: str, title: str) -> bool:
    """Checks for one of these tools. A title counts only without a name, since a model may word it."""
    found = _TOOL_NAME.fullmatch(name or title)
    return found is not None and (found[1] or found[2]) in _TOOLS


def describe(name: str, title: str, arguments: dict[str, Any]) -> tuple[str, str] | None:
    """Gives a title and a detail. Returns None for another tool, or for arguments that these would hide."""
    if not (found := _TOOL_NAME.fullmatch(name) or _TOOL_NAME.fullmatch(title)):
        return None
    if arguments.keys() == {"server", "tool", "arguments"}:
        arguments = arguments["arguments"] or {}
    if not isinstance(arguments, dict):
        return None
    given = {key: value for key, value in arguments.items() if value is not None}
    if not all(isinstance(value, str) for value in given.values()):
        return None
    match found[1] or found[2], sorted(given):
        case "list_workspaces", []:
            return "List your workspaces", ""
        case "notify", ["text"]:
            return "Post a notice here", given["text"]
        case "message", ["target", "text"]:
            return f"Send a message to the agent of {given['target']}", given["text"]
        case "propose_schedule", ["text", "when"]:
            return f"Propose a schedule: {given['when']}", given["text"]
        case "send_file", ["path"] | ["caption", "path"]:
            return f"Send you the file {given['path']}", given.get("caption", "")
        case _:
            return None
