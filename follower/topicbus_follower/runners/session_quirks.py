"""TO BE MOVED: each class here holds further members of the dialect that `_BY_DIALECT` pairs it with."""

import re
from typing import Any

from acp import schema

from topicbus_follower.runners.dialects import Dialect
from topicbus_follower.runners.dialects.claude import Claude
from topicbus_follower.runners.dialects.codex import Codex
from topicbus_follower.runners.dialects.gemini import Gemini
from topicbus_follower.runners.dialects.opencode import Opencode
from topicbus_follower.runners.dialects.pi import Pi


class Quirks:
    missing_session_words: tuple[str, ...] = ()  # An error with one of these means that a session is gone.
    only_list_shows_missing_session = False  # Whether its error for a missing session is like any other.
    internal_text: re.Pattern[str] | None = None  # In a replayed history, what neither side really said.

    def session_meta(self) -> dict[str, Any]:
        """Makes the `_meta` of a request that opens a session."""
        return {}

    def conversation_id(self, message: dict[str, Any]) -> str | None:
        """Reads the id by which the conversation can now be resumed, if this raw message tells it."""
        return None

    def left_out_of_request(self, call: dict[str, Any]) -> str:
        """Names what the agent has left out of a tool call that it wants approved, if anything."""
        return ""

    def moved_paths(self, call: dict[str, Any]) -> list[str]:
        """Lists the files that an edit moves away, where its diff names only their new places."""
        return []

    def makes_media(self, call: dict[str, Any]) -> bool:
        """Checks whether a tool call's images are made for the user, and not merely read by the agent."""
        return False


class _ClaudeQuirks(Quirks):
    internal_text = re.compile(
        r"<(system-reminder|task-notification|local-command-\w+)>.*?</\1>|^\[Request interrupted by user.*",
        re.DOTALL,
    )

    def session_meta(self) -> dict[str, Any]:
        # Once the context is cleared, the conversation has a new id, which only this raw message tells.
        return {"claudeCode": {"emitRawSDKMessages": [{"type": "system", "subtype": "init"}]}}

    def conversation_id(self, message: dict[str, Any]) -> str | None:
        match message:
            case {"method": "_claude/sdkMessage", "params": {"message": {"session_id": str(session_id)}}}:
                return session_id
            case _:
                return None


class _CodexQuirks(Quirks):
    missing_session_words = ("no rollout found for thread id",)
    internal_text = re.compile(r"<(environment_context|turn_aborted)>.*?</\1>", re.DOTALL)

    def left_out_of_request(self, call: dict[str, Any]) -> str:
        # It names every file, but drops a diff over 1 MiB. The paths of a moved file differ, so count them.
        named, shown = _named_paths(call), _diffed_paths(call)
        is_whole = call.get("kind") != "edit" or len(shown) >= max(1, len(named))
        return "" if is_whole else "the changes to a file"

    def moved_paths(self, call: dict[str, Any]) -> list[str]:
        return sorted(_named_paths(call) - _diffed_paths(call)) if call.get("kind") == "edit" else []

    def makes_media(self, call: dict[str, Any]) -> bool:
        return call.get("title") == "Image generation"


def _named_paths(call: dict[str, Any]) -> set[str]:
    return {location.path for location in call.get("locations", ())}


def _diffed_paths(call: dict[str, Any]) -> set[str]:
    return {item.path for item in call.get("content", ()) if isinstance(item, schema.FileEditToolCallContent)}


class _GeminiQuirks(Quirks):
    missing_session_words = ("Invalid session identifier", "No previous sessions found")
    internal_text = re.compile(
        r"<session_context>.*</session_context>|\[(Function Call|Function Response|Thought): [^\]]*\]",
        re.DOTALL,
    )

    def left_out_of_request(self, call: dict[str, Any]) -> str:
        match call:
            case {
                "field_meta": {"gemini-cli": {"mcp": _}},
                "content": [schema.ContentToolCallContent(content=schema.TextContentBlock(text=text))],
            }:
                # It cuts this text after 500 UTF-16 units, and sends the arguments nowhere else.
                is_cut = text.endswith("...") and len(text.encode("utf-16-le", "surrogatepass")) > 2 * 500
                if is_cut or text.startswith("[Payload omitted due to length"):
                    return "part of the tool's arguments"
            case _:
                pass
        return ""


class _OpencodeQuirks(Quirks):
    only_list_shows_missing_session = True


class _PiQuirks(Quirks):
    missing_session_words = ("Unknown sessionId",)


_BY_DIALECT: dict[type[Dialect], Quirks] = {
    Claude: _ClaudeQuirks(),
    Codex: _CodexQuirks(),
    Gemini: _GeminiQuirks(),
    Opencode: _OpencodeQuirks(),
    Pi: _PiQuirks(),
}


def quirks_of(dialect: Dialect) -> Quirks:
    return _BY_DIALECT.get(type(dialect), Quirks())
