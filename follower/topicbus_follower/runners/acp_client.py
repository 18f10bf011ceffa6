"""Receives what an ACP agent sends, and decides which turn it belongs to.

The rules:

1. Before the first turn nothing is kept, so the history that a resumed agent replays is not posted again.
2. Between turns, text, a new tool call or a request means that the agent has woken by itself. That sets
   `woke`. All that it sends is held for the next turn to begin, and its requests wait for that turn.
3. That turn is a self-started one, unless a prompt's turn had just been committed. Then the two are one.
4. A self-started turn ends on the agent's signal, or after silence with no tool call or request open.
5. A request that follows the reply to a turn's last open prompt is the agent's own work, however soon.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

import acp
from acp import schema
from acp.connection import StreamDirection, StreamEvent

from topicbus_follower.runners.acp_content import ContentPresenter
from topicbus_follower.runners.acp_forms import FormCancelled, FormDeclined, fill_in
from topicbus_follower.runners.acp_permissions import ask_permission
from topicbus_follower.runners.acp_replay import LastExchange
from topicbus_follower.runners.acp_settings import AgentSettings
from topicbus_follower.runners.acp_tasks import BackgroundTasks
from topicbus_follower.runners.acp_transcript import Transcript
from topicbus_follower.runners.base import Host
from topicbus_follower.runners.dialects import Dialect
from topicbus_protocol.items import Option
from topicbus_shared.base.text import clip
from topicbus_shared.base.waiting import wait_for_event

_MAX_NOTICES = 100  # From one process.
_NOTICE_CHARS = 1000
_MAX_COMMAND_LISTS = 100
_QUIET_AFTER_CANCEL_S = 1.0  # With no prompt to reply to, an agent shows that it obeyed by falling silent.


class AcpClient:
    """Owns the transcript that updates go to, and whether the agent is at work outside a prompt.

    The ACP SDK calls `session_update`, `request_permission`, `create_elicitation`, `auth_status_update`
    and `ext_notification` by those names.
    """

    def __init__(
        self, host: Host, woke: asyncio.Event, stop_reading: Callable[[str], None] = lambda limit: None
    ) -> None:
        """`stop_reading` is called with the limit that a transcript has passed."""
        self._stop_reading = stop_reading
        self.settings = AgentSettings(host)
        self.dialect = Dialect()
        self.content = ContentPresenter(host)
        self.tasks = BackgroundTasks()
        self.replay: LastExchange | None = None  # Set while a history is replayed for the user to see.
        self.in_turn = False
        self._host = host
        self._woke = woke
        self._transcript: Transcript | None = None  # None before the first turn, and once muted.
        self._may_ask = asyncio.Event()  # Clear between turns.
        self._may_ask.set()
        self._open_prompt_ids: list[object] = []  # Steering may add to the turn's first.
        self._has_late_request = False  # One came after the reply to this turn's prompt.
        self._activity = asyncio.Event()
        self._active_at = time.monotonic()
        self._open_requests = 0
        self._command_lists = 0  # Since the last turn began. Each may be a write to the journal.
        self._notices: set[str] = set()
        self._has_rejected = False  # In this turn.
        self._has_signalled_end = False
        self._is_cancelled = False

    @property
    def silent_s(self) -> float:
        """How long the agent has sent nothing in this turn. Waiting for the user is no silence."""
        return 0 if self._open_requests else time.monotonic() - self._active_at

    @property
    def may_drop_steering(self) -> bool:
        """Whether a rejection is ending this turn, or may yet, so that the model would not read a message."""
        return self.dialect.rejection_ends_turn and (self._has_rejected or self._open_requests > 0)

    def begin_turn(self) -> Transcript:
        """Returns the turn's transcript, which starts with whatever the agent has sent since it woke."""
        self._transcript = self._transcript or Transcript()
        self.settings.note_turn()
        self.tasks.note_model_call()
        self._command_lists = 0
        self._open_prompt_ids.clear()
        self.in_turn, self._is_cancelled, self._has_rejected = True, False, False
        self._woke.clear()
        self._may_ask.set()
        self._note_activity()
        return self._transcript

    def observe(self, event: StreamEvent) -> None:
        """Follows the background tasks, and holds requests once each prompt has its reply.

        The end of the turn would cancel those requests unasked.
        """
        match event.direction, event.message:
            case StreamDirection.OUTGOING, {"method": "session/prompt", "id": request_id}:
                self._open_prompt_ids.append(request_id)
                if self.in_turn:  # A steer may follow a reply before the turn has ended.
                    self._has_late_request = False
                    self._may_ask.set()
            case StreamDirection.INCOMING, {"id": request_id} if "method" not in event.message:
                if request_id in self._open_prompt_ids and self._transcript is not None:
                    self._open_prompt_ids.remove(request_id)
                    # Not at once: the tasks of the messages before the reply may not have run yet.
                    asyncio.get_running_loop().call_soon(self._hold_requests_if_all_replied)
            case StreamDirection.INCOMING, {"params": {"update": {"status": "completed" | "failed"}}} if (
                self.in_turn
            ):
                self.tasks.note_model_call()
            case StreamDirection.INCOMING, message if (
                count := self.dialect.background_tasks(message)
            ) is not None:
                self.tasks.note_count(count, self.dialect.quiet_s)
            case _:
                pass

    def end_turn(self) -> None:
        self.in_turn = False
        if self._has_late_request and self._transcript is not None:
            self._woke.set()
        self._has_late_request = False
        if self._transcript is not None:
            self._transcript = Transcript()
            self._may_ask.clear()

    def wake(self) -> None:
        """Asks for a self-started turn, unless a turn is running or the agent has never had one."""
        if self._transcript is not None:
            self._note_work()

    def note_cancel(self) -> None:
        self._is_cancelled = True
        self._activity.set()

    def mute(self) -> None:
        """Posts any text that no turn has taken, and ignores what the agent says from now on."""
        if not self.in_turn and self._transcript is not None and self._transcript.text:
            self._host.notify(self._transcript.text)
        self._transcript = None
        self._woke.clear()

    async def wait_for_self_started_end(self, transcript: Transcript) -> None:
        while not self._has_signalled_end:
            self._activity.clear()
            quiet_s = _QUIET_AFTER_CANCEL_S if self._is_cancelled else self.dialect.quiet_s
            if not await wait_for_event(self._activity, quiet_s):
                is_busy = self._open_requests or transcript.has_open_tool_call
                if self._is_cancelled or not is_busy:
                    return

    async def wait_for_quiet(self) -> None:
        """Waits for updates to stop. History that is replayed after a load must not join the next answer."""
        for _ in range(50):
            self._activity.clear()
            await asyncio.sleep(0.3)
            if not self._activity.is_set():
                return

    async def session_update(self, session_id: str, update: object, **_: Any) -> None:
        # This must not await: each update runs as its own task, so they would finish out of order.
        self._note_activity()
        self.settings.observe_update(update, self.dialect)
        if isinstance(update, schema.AvailableCommandsUpdate) and self._command_lists < _MAX_COMMAND_LISTS:
            self._command_lists += 1
            commands = update.available_commands
            self._host.announce_commands([Option(command.name, command.description) for command in commands])
        self._post_any_notice(update)
        if self._is_status(update):
            return
        if self.replay is not None:
            self.replay.add(update)
        if self._transcript is None:
            return
        if _is_work(update):
            self._note_work()
        elif self.dialect.ends_self_started_turn(update):
            self._has_signalled_end = True
        if self.in_turn or self._woke.is_set():  # Otherwise it is only the tail of a turn that has ended.
            self._add_to_transcript(self._transcript, update)
            if limit := self._transcript.passed_limit:
                self._stop_reading(limit)

    async def request_permission(
        self,
        session_id: str,
        tool_call: schema.ToolCallUpdate,
        options: list[schema.PermissionOption],
        **_: Any,
    ) -> schema.RequestPermissionResponse:
        async with self._request_in_turn():
            chosen = await ask_permission(
                self._host, self._transcript or Transcript(), tool_call, options, self.dialect
            )
        if chosen is None:
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))
        self._has_rejected |= chosen.kind.startswith("reject")
        self.settings.observe_permission(chosen, self.dialect)
        # The SDK calls this outcome "allowed", but the option that was selected may be a rejection.
        return schema.RequestPermissionResponse(
            outcome=schema.AllowedOutcome(outcome="selected", option_id=chosen.option_id)
        )

    async def create_elicitation(self, message: str, mode: object, **_: Any) -> acp.CreateElicitationResponse:
        form = getattr(mode, "requested_schema", None)
        try:
            if form is None:  # Forms are the only kind of elicitation that this client supports.
                raise FormDeclined
            async with self._request_in_turn():
                answers = await fill_in(
                    self._host, message, form.model_dump(by_alias=True, exclude_none=True)
                )
        except FormDeclined:
            return schema.DeclineElicitationResponse(action="decline")
        except FormCancelled:
            return schema.CancelElicitationResponse(action="cancel")
        return schema.AcceptElicitationResponse(action="accept", content=answers)

    async def auth_status_update(self, *_: Any, **__: Any) -> None:
        """Ignores a notification that Codex sends. Without this method, the SDK logs a traceback for each."""

    async def ext_notification(self, *_: Any, **__: Any) -> None:
        """Ignores an agent's own kinds of notification. `AcpSession` reads those that matter."""

    @contextlib.asynccontextmanager
    async def _request_in_turn(self) -> AsyncIterator[None]:
        """Holds a request until there is a turn for it, and keeps a self-started turn open meanwhile."""
        self.wake()
        self._has_late_request |= self.in_turn and not self._may_ask.is_set()
        self._open_requests += 1
        try:
            await self._may_ask.wait()
            yield
        finally:
            self._open_requests -= 1
            self._note_activity()

    def _hold_requests_if_all_replied(self) -> None:
        if not self._open_prompt_ids:
            self._may_ask.clear()

    def _add_to_transcript(self, transcript: Transcript, update: object) -> None:
        match update:
            case schema.AgentMessageChunk():
                self.content.add(transcript, update.content, update.message_id)
            case schema.ToolCallStart() | schema.ToolCallProgress():
                self._add_made_media(transcript, transcript.update_tool_call(update))
                transcript.shrink_if_finished(update.tool_call_id)
            case schema.AgentPlanUpdate():
                transcript.plan = update.entries
            case schema.UsageUpdate():
                transcript.add_usage_meta(update.field_meta or {})
                transcript.context_percent = min(100, 100 * update.used // update.size) if update.size else 0
                if update.cost and update.cost.amount:
                    transcript.cost = f"{update.cost.amount:.2f} {update.cost.currency} this session"
            case _:
                pass  # The agent's thoughts, and any kind that ACP adds later, are not shown.

    def _add_made_media(self, transcript: Transcript, call: dict[str, Any]) -> None:
        """Shows, once, what a tool has made for the user. Notes that on `call`."""
        if call.get("media_shown") or not self.dialect.makes_media(call):
            return
        for item in call.get("content", ()):
            if isinstance(item, schema.ContentToolCallContent) and item.content.type != "text":
                call["media_shown"] = True
                self.content.add(transcript, item.content)

    def _post_any_notice(self, update: object) -> None:
        """Posts the agent's warning apart from any answer, and once: Codex repeats one in every turn."""
        match update:
            case schema.SessionUpdateNotice():
                notice = "\n".join(filter(None, [update.title, update.description]))
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)) if (
                self.dialect.is_warning(text)
            ):
                notice = text.strip()
            case _:
                return
        notice = clip(notice, _NOTICE_CHARS)
        if self.replay is None and notice not in self._notices and len(self._notices) < _MAX_NOTICES:
            self._notices.add(notice)
            self._host.notify(f"A notice from the agent: {notice}")

    def _note_activity(self) -> None:
        self._active_at = time.monotonic()
        self._activity.set()
        if self._transcript is not None:
            self._transcript.silence_note = ""

    def _note_work(self) -> None:
        self._has_signalled_end = False
        if not self.in_turn:
            self._woke.set()

    def _is_status(self, update: object) -> bool:
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
                return self.dialect.is_status(text)
            case _:
                return False


def _is_work(update: object) -> bool:
    """Checks whether an update shows the agent at work. News of an earlier tool call does not."""
    match update:
        case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
            return bool(text.strip())
        case _:
            return isinstance(update, schema.AgentMessageChunk | schema.ToolCallStart)
