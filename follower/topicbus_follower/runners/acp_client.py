"""Receives what an ACP agent sends: the pieces of its answer, its tool calls and its approvals."""

import asyncio
import difflib
import json
from typing import Any

import acp
from acp import schema

from topicbus_follower.runners.acp_forms import FormCancelled, FormDeclined, fill_in
from topicbus_follower.runners.base import Host
from topicbus_protocol.items import Option
from topicbus_protocol.messages import PROGRESS_CHARS, Progress, ProgressStep
from topicbus_shared.base.text import encodable

_ToolCall = schema.ToolCallStart | schema.ToolCallProgress | schema.ToolCallUpdate
_IDLE_TEXT_DELAY_S = 2.0  # How long to collect text that arrives between turns before posting it.
_MAX_DIFF_CHARS = 200_000  # difflib is quadratic at worst.


class Transcript:
    """Owns what the agent has sent in one turn: its text, its tool calls, its plan and its cost."""

    def __init__(self) -> None:
        self.tools: dict[str, dict[str, Any]] = {}
        self.plan: list[schema.PlanEntry] = []
        self.cost = ""
        self._chunks: list[str] = []

    @property
    def text(self) -> str:
        # A JavaScript agent may cut an emoji in two between chunks; UTF-16 joins the halves again.
        joined = "".join(self._chunks).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return joined.strip("\n")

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
        return Progress(prompt_id, self.text[-PROGRESS_CHARS:], tuple(tools), tuple(plan))

    def add_content(self, content: object) -> None:
        match content:
            case schema.TextContentBlock():
                self._chunks.append(content.text)
            case schema.ResourceContentBlock():
                self._chunks.append(f"{content.name} ({content.uri})")
            case _:  # An image, audio, or a kind that ACP adds later. The user sees that it was left out.
                self._chunks.append(f"[{getattr(content, 'type', 'content')} not shown]")

    def update_tool_call(self, call: _ToolCall) -> dict[str, Any]:
        """Merges an update, which carries only what changed. Returns all that is known of the call."""
        if call.tool_call_id not in self.tools and self._chunks and self._chunks[-1] != "\n\n":
            self._chunks.append("\n\n")  # The text after a tool call is a new paragraph.
        known = self.tools.setdefault(call.tool_call_id, {})
        known.update(
            {
                name: value
                for name in ("title", "status", "raw_input", "content")
                if (value := getattr(call, name))
            }
        )
        return known


class AcpClient:
    """Owns the transcript that updates go to, and the modes and options that the agent has announced.

    The ACP SDK calls `session_update`, `request_permission`, `create_elicitation` and `auth_status_update`
    by those names.
    """

    def __init__(self, host: Host) -> None:
        self._host = host
        self._update_count = 0
        self.modes: schema.SessionModeState | None = None
        self.config_options: list[object] = []
        # None until the first turn, so that the history which a resumed agent replays is not posted again.
        self._transcript: Transcript | None = None
        self.in_turn = False
        self._idle_text_timer: asyncio.TimerHandle | None = None

    def begin_turn(self, transcript: Transcript) -> None:
        self._post_idle_text()
        self._transcript, self.in_turn = transcript, True

    def end_turn(self) -> None:
        self._transcript, self.in_turn = Transcript(), False

    def mute(self) -> None:
        """Posts any text that is still held, and ignores what the agent says from now on."""
        self._post_idle_text()
        self._transcript = None

    async def session_update(self, session_id: str, update: object, **_: Any) -> None:
        # This must not await: each update runs as its own task, so they would finish out of order.
        self._update_count += 1
        match update:
            case schema.CurrentModeUpdate():
                if self.modes:
                    self.modes.current_mode_id = update.current_mode_id
            case schema.ConfigOptionUpdate():
                self.config_options = list(update.config_options)
            case _:
                if self._transcript is not None:
                    self._add_to_transcript(self._transcript, update)

    def _add_to_transcript(self, transcript: Transcript, update: object) -> None:
        match update:
            case schema.AgentMessageChunk():
                transcript.add_content(update.content)
                if not self.in_turn and self._idle_text_timer is None:
                    self._idle_text_timer = asyncio.get_running_loop().call_later(
                        _IDLE_TEXT_DELAY_S, self._post_idle_text
                    )
            case schema.ToolCallStart() | schema.ToolCallProgress():
                transcript.update_tool_call(update)
            case schema.AgentPlanUpdate():
                transcript.plan = update.entries
            case schema.UsageUpdate():
                if update.cost and update.cost.amount:
                    transcript.cost = f"{update.cost.amount:.2f} {update.cost.currency} this session"
            case _:
                pass  # The agent's thoughts, its commands and any kind that ACP adds later are not shown.

    def _post_idle_text(self) -> None:
        """Posts what the agent said between turns, such as that a background job has ended."""
        if self._idle_text_timer is not None and self._transcript is not None:
            self._idle_text_timer.cancel()
            self._host.notify(self._transcript.text)
            self._idle_text_timer, self._transcript = None, Transcript()

    async def request_permission(
        self,
        session_id: str,
        tool_call: schema.ToolCallUpdate,
        options: list[schema.PermissionOption],
        **_: Any,
    ) -> schema.RequestPermissionResponse:
        call = (self._transcript or Transcript()).update_tool_call(tool_call)
        title = call.get("title", "The agent asks for permission")
        offered = [Option(option.option_id, option.name, option.kind) for option in options]
        chosen = await self._host.ask(title, _describe_tool_call(call), offered)
        if chosen is None:
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        # The SDK calls this outcome "allowed", but the option that was selected may be a rejection.
        return schema.RequestPermissionResponse(
            outcome=schema.AllowedOutcome(outcome="selected", option_id=chosen.option_id)
        )

    async def create_elicitation(self, message: str, mode: object, **_: Any) -> acp.CreateElicitationResponse:
        form = getattr(mode, "requested_schema", None)
        try:
            if form is None:  # Forms are the only kind of elicitation that this client supports.
                raise FormDeclined
            answers = await fill_in(self._host, message, form.model_dump(by_alias=True, exclude_none=True))
        except FormDeclined:
            return schema.DeclineElicitationResponse(action="decline")
        except FormCancelled:
            return schema.CancelElicitationResponse(action="cancel")
        return schema.AcceptElicitationResponse(action="accept", content=answers)

    async def auth_status_update(self, *_: Any, **__: Any) -> None:
        """Ignores a notification that Codex sends. Without this method, the SDK logs a traceback for each."""

    async def wait_for_quiet(self) -> None:
        """Waits for updates to stop. History that is replayed after a load must not join the next answer."""
        for _ in range(50):
            seen = self._update_count
            await asyncio.sleep(0.3)
            if self._update_count == seen:
                return


def _progress_step(title: str, status: str, detail: str = "") -> ProgressStep:
    return ProgressStep(encodable(title[:200]), status, encodable(detail[:200]))


def _first_text_argument(raw_input: object) -> str:
    """Picks a tool's first text argument, which is mostly a command, a path or a pattern."""
    if not isinstance(raw_input, dict):
        return ""
    return next((value for value in raw_input.values() if isinstance(value, str)), "")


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
