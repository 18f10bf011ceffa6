"""Collects what an ACP agent sends in one turn."""

from typing import Any

from acp import schema
from pydantic import BaseModel

from topicbus_protocol.messages import PROGRESS_CHARS, Progress, ProgressStep
from topicbus_shared.base.sizes import MIB, show_mib
from topicbus_shared.base.text import encodable, hide_secrets

ToolCall = schema.ToolCallStart | schema.ToolCallProgress | schema.ToolCallUpdate

MAX_TEXT_CHARS = 16 * MIB
MAX_STEPS = 50_000  # Messages and tool calls.
MAX_DETAIL_CHARS = 64 * MIB  # What is kept of tool calls, which is little once they have finished.

_SHOWN_CHARS = 200
_CHUNK_CHARS = 1000  # Shorter chunks are joined, since each string has a cost of its own.
_FINISHED = ("completed", "failed")
_TOOL_CALL_FIELDS = ("title", "name", "kind", "status", "raw_input", "content", "locations", "field_meta")


class Transcript:
    """Owns what the agent has sent in one turn: its messages, its tool calls, its plan and its cost."""

    def __init__(self) -> None:
        self.tools: dict[str, dict[str, Any]] = {}
        self.plan: list[schema.PlanEntry] = []
        self.cost = ""
        self.context_percent = 0
        self.file_count = 0  # Including those that could not be sent.
        self.usage_meta: dict[str, Any] = {}  # The `_meta` of the turn's usage updates, merged.
        self.silence_note = ""  # Ends the preview until the agent sends more. It is no part of the answer.
        self._messages: list[list[str]] = []  # Each message's chunks.
        self._message_id: str | None = None
        self._message_is_over = True
        self._narrated = 0  # How many of the messages came before the latest tool call.
        self._text_chars = 0
        self._detail_chars = 0
        self._chars_by_call: dict[str, int] = {}

    @property
    def passed_limit(self) -> str:
        """The limit that it has outgrown, in words. It is empty if there is none."""
        if self._text_chars > MAX_TEXT_CHARS:
            return f"{show_mib(MAX_TEXT_CHARS)} of text"
        if len(self._messages) + len(self.tools) > MAX_STEPS:
            return f"{MAX_STEPS:,} messages and tool calls"
        return f"{show_mib(MAX_DETAIL_CHARS)} of tool calls" if self._detail_chars > MAX_DETAIL_CHARS else ""

    @property
    def messages(self) -> list[str]:
        """The agent's messages so far. A tool call, or a new message id, starts the next one."""
        return _joined(self._messages)

    @property
    def text(self) -> str:
        return "\n\n".join(self.messages)

    @property
    def narration_chars(self) -> int:
        """How much of `text` came before the last tool call. It is 0 unless a final message follows that."""
        has_final = bool(_joined(self._messages[self._narrated :]))
        return len("\n\n".join(_joined(self._messages[: self._narrated]))) if has_final else 0

    @property
    def has_open_tool_call(self) -> bool:
        return any(call.get("status") not in _FINISHED for call in self.tools.values())

    def progress(self, prompt_id: str) -> Progress:
        tools = [
            _progress_step(
                call.get("title", "A tool"),
                call.get("status", ""),
                _first_text_argument(call.get("raw_input")),
            )
            for call in list(self.tools.values())[-10:]
        ]
        plan = [_progress_step(entry.content, entry.status) for entry in self.plan[:20]]
        text = hide_secrets(self._end_of_text() + self.silence_note)
        return Progress(prompt_id, text[-PROGRESS_CHARS:], tuple(tools), tuple(plan))

    def add_text(self, text: str, message_id: str | None = None) -> None:
        if self._message_is_over or message_id not in (None, self._message_id):
            self._messages.append([])
            self._message_id, self._message_is_over = message_id, False
        chunks = self._messages[-1]
        chunks.append(chunks.pop() + text if chunks and len(chunks[-1]) < _CHUNK_CHARS else text)
        self._text_chars += len(text)

    def add_message(self, text: str) -> None:
        """Adds text that stands apart from what comes before and after it."""
        self._messages.append([text])
        self._message_is_over = True
        self._text_chars += len(text)

    def add_usage_meta(self, meta: dict[str, Any]) -> None:
        self._detail_chars += size_in_chars({key: meta[key] for key in meta.keys() - self.usage_meta.keys()})
        self.usage_meta |= meta

    def update_tool_call(self, call: ToolCall) -> dict[str, Any]:
        """Merges an update, which carries only what changed. Returns all that is known of the call."""
        if call.tool_call_id not in self.tools:
            self._message_is_over, self._narrated = True, len(self._messages)
        known = self.tools.setdefault(call.tool_call_id, {})
        known.update({name: value for name in _TOOL_CALL_FIELDS if (value := getattr(call, name))})
        self._count_chars(call.tool_call_id)
        return known

    def shrink_if_finished(self, call_id: str) -> None:
        """Drops what only an approval would show, so that a turn of many hours stays small."""
        if (known := self.tools[call_id]).get("status") in _FINISHED:
            for name in ("content", "locations", "field_meta"):
                known.pop(name, None)
            known["raw_input"] = {"shown": _first_text_argument(known.get("raw_input"))[:_SHOWN_CHARS]}
            self._count_chars(call_id)

    def _count_chars(self, call_id: str) -> None:
        chars = len(call_id) + size_in_chars(self.tools[call_id])
        self._detail_chars += chars - self._chars_by_call.get(call_id, 0)
        self._chars_by_call[call_id] = chars

    def _end_of_text(self) -> str:
        """Joins only the chunks that a preview can show."""
        messages: list[list[str]] = []
        wanted_chars = 2 * PROGRESS_CHARS
        for chunks in reversed(self._messages):
            messages.append([])
            for chunk in reversed(chunks):
                if wanted_chars > 0:
                    messages[-1].insert(0, chunk[-wanted_chars:])
                    wanted_chars -= len(chunk)
            if wanted_chars <= 0:
                break
        return "\n\n".join(_joined(messages[::-1]))


def size_in_chars(value: object) -> int:
    """Estimates the size of a decoded message, or of a part of one."""
    match value:
        case str():
            return len(value) + 8
        case dict():
            return 8 + sum(map(size_in_chars, value)) + sum(map(size_in_chars, value.values()))
        case list():
            return 8 + sum(map(size_in_chars, value))
        case BaseModel():
            return size_in_chars(vars(value))
        case _:
            return 8


def _joined(messages: list[list[str]]) -> list[str]:
    # A JavaScript agent may cut an emoji in two between chunks; UTF-16 joins the halves again.
    texts = (
        "".join(chunks).encode("utf-16", "surrogatepass").decode("utf-16", "replace") for chunks in messages
    )
    return [text.strip("\n") for text in texts if text.strip()]


def _progress_step(title: str, status: str, detail: str = "") -> ProgressStep:
    title, detail = (encodable(hide_secrets(text)[:_SHOWN_CHARS]) for text in (title, detail))
    return ProgressStep(title, status, detail)


def _first_text_argument(raw_input: object) -> str:
    """Picks a tool's first text argument, which is mostly a command, a path or a pattern."""
    if not isinstance(raw_input, dict):
        return ""
    return next((value for value in raw_input.values() if isinstance(value, str)), "")
