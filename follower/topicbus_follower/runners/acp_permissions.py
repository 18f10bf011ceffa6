"""Puts an ACP agent's request for permission to the user."""

import difflib
import json
from typing import Any

from acp import schema

from topicbus_follower.runners.acp_transcript import Transcript
from topicbus_follower.runners.base import Host
from topicbus_protocol.items import Option

_MAX_DIFF_CHARS = 200_000  # difflib is quadratic at worst.


async def ask_permission(
    host: Host,
    transcript: Transcript,
    tool_call: schema.ToolCallUpdate,
    options: list[schema.PermissionOption],
) -> schema.PermissionOption | None:
    """Returns the option that the user chose, or None if the turn ended first."""
    call = transcript.update_tool_call(tool_call)
    title = call.get("title", "The agent asks for permission")
    offered = [Option(option.option_id, option.name, option.kind) for option in options]
    chosen = await host.ask(title, _describe_tool_call(call), offered)
    return next((option for option in options if chosen and option.option_id == chosen.option_id), None)


def _describe_tool_call(call: dict[str, Any]) -> str:
    """Shows what the user is asked to allow: the diff, the command, the agent's words or the raw input."""
    diffs = [
        _diff(item) for item in call.get("content", ()) if isinstance(item, schema.FileEditToolCallContent)
    ]
    if diffs:
        return "\n".join(diffs)
    raw_input = call.get("raw_input")
    if isinstance(raw_input, dict):
        for key in ("command", "diff"):
            if isinstance(raw_input.get(key), str):
                return str(raw_input[key])
    blocks = [
        item.content for item in call.get("content", ()) if isinstance(item, schema.ContentToolCallContent)
    ]
    words = "\n".join(block.text for block in blocks if isinstance(block, schema.TextContentBlock))
    return words or (json.dumps(raw_input, indent=2, ensure_ascii=False) if raw_input else "")


def _diff(edit: schema.FileEditToolCallContent) -> str:
    old, new = edit.old_text or "", edit.new_text
    if len(old) + len(new) > _MAX_DIFF_CHARS:
        return f"{edit.path}\n(too large to compare: {len(old):,} characters become {len(new):,})"
    lines = difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm="", n=2)
    return "\n".join([edit.path, *list(lines)[2:]])
