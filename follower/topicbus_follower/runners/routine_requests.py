"""Tells the requests whose effects a sandbox holds from those that always need the user.

It lists what is routine, so that an unknown kind of tool is asked about. A tool of an MCP server is not: the
server may be elsewhere, or hold a login, and so send mail or change a tracker from inside any sandbox.
"""

from typing import Any

from topicbus_follower.runners import own_tools

# ACP's other kinds are `switch_mode`, which a plan's approval has too, and `other`.
_ROUTINE_KINDS = ("read", "edit", "delete", "move", "search", "execute", "think", "fetch")


def is_routine(call: dict[str, Any]) -> bool:
    """`call` is all that the transcript knows of a tool call."""
    kind, name, title = call.get("kind"), call.get("name", ""), call.get("title", "")
    if kind in _ROUTINE_KINDS and not _is_of_mcp_server(call):
        return bool(title or call.get("raw_input"))  # Codex's request for an MCP tool has only a kind.
    match call:
        case {"field_meta": {"gemini-cli": {"mcp": {"server_name": "topicbus", "tool_name": str(tool)}}}}:
            name = f"topicbus.{tool}"  # Gemini names the server only here.
        case _:
            pass
    # These go through the channel, which itself asks the user about a message or a schedule.
    return kind != "switch_mode" and own_tools.is_own(name, title)


def _is_of_mcp_server(call: dict[str, Any]) -> bool:
    """Agents give such a call an ordinary kind: Codex `execute`, or `fetch` for a server's sign-in."""
    match call:
        case {"raw_input": {"server": _, "tool": _} | {"serverName": _}}:
            return True
        case {"field_meta": {"is_mcp_tool_call": True} | {"gemini-cli": {"mcp": _}}}:
            return True
        case _:
            return bool(
                call.get("name", "").startswith("mcp") or call.get("title", "").endswith("MCP Server)")
            )
