"""What an ACP agent says to its client: the pieces of its answer, its tool calls and its requests."""

import asyncio
import difflib
import json
from typing import Any

import acp
from acp import schema

from topicbus_follower.runners.acp_forms import Cancelled, Declined, fill_in
from topicbus_follower.runners.base import Host
from topicbus_protocol.items import Option
from topicbus_protocol.messages import PROGRESS_CHARS, Progress, ProgressStep
from topicbus_shared.base.text import encodable

_ToolCall = schema.ToolCallStart | schema.ToolCallProgress | schema.ToolCallUpdate
_ASIDE_S = 2.0
_MAX_DIFF_CHARS = 200_000  # difflib is quadratic at worst.


class Transcript:
    """One turn, as the agent tells it."""

    def __init__(self) -> None:
        self.tools: dict[str, dict[str, Any]] = {}
        self.plan: list[schema.PlanEntry] = []
        self.cost = ""
        self._pieces: list[str] = []

    @property
    def text(self) -> str:
        # A JavaScript agent may cut an emoji in two between chunks; UTF-16 joins the halves again.
        joined = "".join(self._pieces).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return joined.strip("\n")

    def progress(self, prompt_id: str) -> Progress:
        tools = [
            _step(call.get("title", "A tool"), call.get("status", ""), _gist(call.get("raw_input")))
            for call in list(self.tools.values())[-10:]
        ]
        plan = [_step(entry.content, entry.status) for entry in self.plan[:20]]
        return Progress(prompt_id, self.text[-PROGRESS_CHARS:], tuple(tools), tuple(plan))

    def say(self, content: object) -> None:
        match content:
            case schema.TextContentBlock():
                self._pieces.append(content.text)
            case schema.ResourceContentBlock():
                self._pieces.append(f"{content.name} ({content.uri})")
            case _:
                self._pieces.append(f"[{getattr(content, 'type', 'content')} not shown]")

    def use_tool(self, call: _ToolCall) -> dict[str, Any]:
        """Everything known of the call so far, since each update carries only what changed."""
        if call.tool_call_id not in self.tools and self._pieces and self._pieces[-1] != "\n\n":
            self._pieces.append("\n\n")  # What it says before and after a tool are two paragraphs.
        known = self.tools.setdefault(call.tool_call_id, {})
        known.update(
            {
                name: value
                for name in ("title", "status", "raw_input", "content")
                if (value := getattr(call, name))
            }
        )
        return known


class Client:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._updates = 0

        self.modes: schema.SessionModeState | None = None
        self.config_options: list[object] = []
        self._transcript: Transcript | None = None  # None until the first turn, so history is not repeated.
        self.in_turn = False
        self._aside: asyncio.TimerHandle | None = None

    def begin_turn(self, transcript: Transcript) -> None:
        self._say_aside()
        self._transcript, self.in_turn = transcript, True

    def end_turn(self) -> None:
        self._transcript, self.in_turn = Transcript(), False

    def hush(self) -> None:
        self._say_aside()
        self._transcript = None

    async def session_update(self, session_id: str, update: object, **_: Any) -> None:
        # No awaiting here: each update runs as its own task, and they would finish out of order.
        self._updates += 1
        if isinstance(update, schema.CurrentModeUpdate) and self.modes:
            self.modes.current_mode_id = update.current_mode_id
        elif isinstance(update, schema.ConfigOptionUpdate):
            self.config_options = list(update.config_options)
        if self._transcript is None:
            return
        if isinstance(update, schema.AgentMessageChunk):
            self._transcript.say(update.content)
            if not self.in_turn and self._aside is None:
                self._aside = asyncio.get_running_loop().call_later(_ASIDE_S, self._say_aside)
        elif isinstance(update, schema.ToolCallStart | schema.ToolCallProgress):
            self._transcript.use_tool(update)
        elif isinstance(update, schema.AgentPlanUpdate):
            self._transcript.plan = update.entries
        elif isinstance(update, schema.UsageUpdate) and update.cost and update.cost.amount:
            self._transcript.cost = f"{update.cost.amount:.2f} {update.cost.currency} this session"

    def _say_aside(self) -> None:
        """Passes on what the agent said between turns, such as that a background job has ended."""
        if self._aside is not None and self._transcript is not None:
            self._aside.cancel()
            self._host.notify(self._transcript.text)
            self._aside, self._transcript = None, Transcript()

    async def request_permission(
        self,
        session_id: str,
        tool_call: schema.ToolCallUpdate,
        options: list[schema.PermissionOption],
        **_: Any,
    ) -> schema.RequestPermissionResponse:
        call = (self._transcript or Transcript()).use_tool(tool_call)
        title = call.get("title", "The agent asks for permission")
        offered = [Option(option.option_id, option.name, option.kind) for option in options]
        chosen = await self._host.ask(title, _describe(call), offered)
        if chosen is None:
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        # A rejection is a selected option too.
        return schema.RequestPermissionResponse(
            outcome=schema.AllowedOutcome(outcome="selected", option_id=chosen.option_id)
        )

    async def create_elicitation(self, message: str, mode: object, **_: Any) -> acp.CreateElicitationResponse:
        form = getattr(mode, "requested_schema", None)
        try:
            if form is None:  # Only forms were offered.
                raise Declined
            answers = await fill_in(self._host, message, form.model_dump(by_alias=True, exclude_none=True))
        except Declined:
            return schema.DeclineElicitationResponse(action="decline")
        except Cancelled:
            return schema.CancelElicitationResponse(action="cancel")
        return schema.AcceptElicitationResponse(action="accept", content=answers)

    async def auth_status_update(self, *_: Any, **__: Any) -> None:
        """Codex sends these, and the SDK logs a traceback for each if nobody takes it."""

    async def wait_for_quiet(self) -> None:
        """Replayed history can trail the reply to a load, and must not pass for the next answer."""
        for _ in range(50):
            seen = self._updates
            await asyncio.sleep(0.3)
            if self._updates == seen:
                return


def _step(title: str, status: str, detail: str = "") -> ProgressStep:
    return ProgressStep(encodable(title[:200]), status, encodable(detail[:200]))


def _gist(given: object) -> str:
    """A tool's first argument in words: mostly a command, a path or a pattern."""
    return (
        next((each for each in given.values() if isinstance(each, str)), "")
        if isinstance(given, dict)
        else ""
    )


def _describe(call: dict[str, Any]) -> str:
    """What the user is about to allow: the diff, the command, the agent's words or the tool's input."""
    diffs = [
        _diff(each) for each in call.get("content", ()) if isinstance(each, schema.FileEditToolCallContent)
    ]
    if diffs:
        return "\n".join(diffs)
    given = call.get("raw_input")
    if isinstance(given, dict):
        for key in ("command", "diff"):
            if isinstance(given.get(key), str):
                return str(given[key])
    blocks = [
        each.content for each in call.get("content", ()) if isinstance(each, schema.ContentToolCallContent)
    ]
    words = "\n".join(block.text for block in blocks if isinstance(block, schema.TextContentBlock))
    return words or (json.dumps(given, indent=2, ensure_ascii=False) if given else "")


def _diff(edit: schema.FileEditToolCallContent) -> str:
    old, new = edit.old_text or "", edit.new_text
    if len(old) + len(new) > _MAX_DIFF_CHARS:
        return f"{edit.path}\n(too large to compare: {len(old):,} characters become {len(new):,})"
    lines = difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm="", n=2)
    return "\n".join([edit.path, *list(lines)[2:]])
