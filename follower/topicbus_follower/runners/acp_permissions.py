"""Puts an ACP agent's request for permission to the user."""

import asyncio
import json
import shlex
from typing import Any, NamedTuple

from acp import schema

from topicbus_follower.runners import own_tools
from topicbus_follower.runners.acp_transcript import Transcript
from topicbus_follower.runners.base import Host, TooLongToShow
from topicbus_follower.runners.dialects import Dialect
from topicbus_follower.runners.edit_diff import unified_diff
from topicbus_follower.runners.routine_requests import is_routine
from topicbus_protocol.items import Option
from topicbus_shared.base.text import excerpt

_REASON_KEYS = ("description", "justification", "reason")
_UNLISTED_KEYS = ("command", "timeout", *_REASON_KEYS)  # Shown elsewhere, or of no concern to the user.
_DEFAULT_TITLE = "The agent asks for permission"


class _Subject(NamedTuple):
    """What the user is asked to allow."""

    title: str
    detail: str
    reasons: tuple[str, ...] = ()
    is_plan: bool = False


async def ask_permission(
    host: Host,
    transcript: Transcript,
    tool_call: schema.ToolCallUpdate,
    options: list[schema.PermissionOption],
    dialect: Dialect,
) -> schema.PermissionOption | None:
    """Returns the option that the user chose, or None if the turn ended first.

    A request that is too long to show, or that the agent has not sent whole, is rejected without asking.
    """
    rejection = next((option for option in options if option.kind == "reject_once"), None)
    # The request's fields replace those of earlier updates, and may lack their reason or their diff.
    earlier = transcript.tools.get(tool_call.tool_call_id, {})
    earlier_reasons, earlier_edits = _reasons(earlier.get("raw_input")), _edits(earlier)
    call = transcript.update_tool_call(tool_call)
    if earlier_edits and not _edits(call):
        call["content"] = [*earlier_edits, *call["content"]]
    if missing := dialect.left_out_of_request(call):
        host.notify(
            f"🚫 Refused without asking you: “{excerpt(call.get('title', _DEFAULT_TITLE))}”. The agent left "
            f"{missing} out of its request, so you could not read it all. Ask it to work in smaller steps."
        )
        return rejection
    said = _take_last_message(transcript, call)
    diff = await asyncio.to_thread(_diff, edits) if (edits := _edits(call)) else ""
    diff += "".join(f"\nMoved from {path}" for path in dialect.moved_paths(call))
    title, detail, reasons, is_plan = _describe(call, diff, earlier_reasons)
    reason = "\n".join(text for text in dict.fromkeys(reasons) if text not in title and text not in detail)
    if any(said in text for text in (title, detail, reason)) or (is_plan and detail.strip() in said):
        said = ""
    offered = [Option(option.option_id, option.name, option.kind) for option in options]
    try:
        chosen = await host.ask(
            title, detail, offered, reason=reason, said=said, is_plan=is_plan, is_routine=is_routine(call)
        )
    except TooLongToShow:
        return rejection
    return next((option for option in options if chosen and option.option_id == chosen.option_id), None)


def _take_last_message(transcript: Transcript, call: dict[str, Any]) -> str:
    """Reads what the agent said last, unless an earlier request has shown it. Notes that on `call`."""
    messages = transcript.messages
    if not messages or any(
        other.get("messages_shown") == len(messages) for other in transcript.tools.values()
    ):
        return ""
    call["messages_shown"] = len(messages)
    return messages[-1].strip()


def _describe(call: dict[str, Any], diff: str, earlier_reasons: list[str]) -> _Subject:
    """Picks what to show: the diff, the plan, the command, the raw input or the agent's words."""
    title, raw_input = call.get("title", "").strip(), call.get("raw_input")
    arguments: dict[str, Any] = raw_input if isinstance(raw_input, dict) else {}
    texts = {key: value for key, value in arguments.items() if isinstance(value, str) and value.strip()}
    words = _words(call)
    reasons = (*(_reasons(raw_input) or earlier_reasons), *words)
    if diff := diff or texts.get("diff", ""):
        return _Subject("Edit a file" if title in ("", *diff.split("\n")) else title, diff, reasons)
    if "plan" in texts and (call.get("kind") == "switch_mode" or len(arguments) == 1):
        return _Subject(title or "Approve this plan?", texts["plan"], reasons, is_plan=True)
    if command := _command(arguments.get("command")):
        is_repeat = title.strip("`") in ("", command.strip())
        return _Subject("Run a command" if is_repeat else title, command + _conditions(arguments), reasons)
    if own := own_tools.describe(call.get("name", ""), title, arguments):
        return _Subject(*own)
    if not raw_input:
        return _Subject(title or _DEFAULT_TITLE, "\n".join(text for text in words if text != title))
    detail = json.dumps(raw_input, indent=2, ensure_ascii=False)
    values = {value.strip() for value in texts.values()}
    others = tuple(text for text in words if text not in values and detail not in text)
    return _Subject(title or _DEFAULT_TITLE, detail, others)


def _reasons(raw_input: object) -> list[str]:
    if not isinstance(raw_input, dict):
        return []
    return [value.strip() for key in _REASON_KEYS if isinstance(value := raw_input.get(key), str)]


def _edits(call: dict[str, Any]) -> list[schema.FileEditToolCallContent]:
    return [item for item in call.get("content", ()) if isinstance(item, schema.FileEditToolCallContent)]


def _words(call: dict[str, Any]) -> list[str]:
    blocks = [
        item.content for item in call.get("content", ()) if isinstance(item, schema.ContentToolCallContent)
    ]
    return [block.text.strip() for block in blocks if isinstance(block, schema.TextContentBlock)]


def _command(value: object) -> str:
    if isinstance(value, list) and all(isinstance(word, str) for word in value):
        return shlex.join(value)
    return value if isinstance(value, str) else ""


def _conditions(arguments: dict[str, Any]) -> str:
    """Lists a command's other arguments as comments. They may say where it runs, or lift a sandbox."""
    return "".join(
        f"\n# {key}: {json.dumps(value, ensure_ascii=False)}"
        for key, value in arguments.items()
        if key not in _UNLISTED_KEYS and value not in (None, "")
    )


def _diff(edits: list[schema.FileEditToolCallContent]) -> str:
    return "\n".join(f"{edit.path}\n{unified_diff(edit.old_text or '', edit.new_text)}" for edit in edits)
