"""Claude wakes by itself when a background command ends, and says when that work is over.

It sends a model's error as a message. A prompt then fails too, but work that it began by itself just ends.
"""

import contextlib
import json
import os
import re
import shlex
from collections.abc import Mapping
from typing import Any

from acp import schema

from topicbus_follower.desk.files import TerminalRun
from topicbus_follower.runners.acp_errors import AgentError
from topicbus_follower.runners.dialects.base import Dialect, TurnTail
from topicbus_follower.runners.dialects.terminal import TerminalProgram
from topicbus_protocol.items import BlockerKind

_OWN_MESSAGE_ID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")  # The model's are like `msg_…`.
_LIMIT = ("You've hit your", "You've reached your", "You're out of")
_NOT_PAID_FOR = (
    "Your org is out of usage",
    "Your seat type doesn't",
    "Your usage allocation",
    "Your group's",
)
_ERROR = ("API Error", "Failed to authenticate", "Credit balance", "Prompt is too long", "Request timed out")
_KINDS: dict[str, BlockerKind] = {
    "rate_limit": BlockerKind.USAGE_LIMIT,
    "billing_error": BlockerKind.BILLING,
    "authentication_failed": BlockerKind.CREDENTIALS,
}


class ClaudeTerminal(TerminalProgram):
    """It changes session on /clear, /resume or a plan's "clear context", and tells only its hooks."""

    name = "claude"
    acp_program = "claude-agent-acp"
    install = "npm install -g @anthropic-ai/claude-code"
    bundled_arguments = ("--cli",)

    def arguments(self, run: TerminalRun) -> list[str]:
        hook = {"type": "command", "command": f"{{ cat; echo; }} >> {shlex.quote(run.notes)}"}
        settings = json.dumps({"hooks": {"SessionStart": [{"hooks": [hook]}]}})  # The user's hooks run too.
        session = ["--resume", run.session] if run.session else ["--session-id", run.new_session]
        return [*session, "--settings", settings]

    def last_session(self, run: TerminalRun) -> str:
        for line in reversed(run.read_notes()):
            with contextlib.suppress(ValueError, LookupError, TypeError):
                started = json.loads(line)
                session = str(started["session_id"])
                # A session in which nothing was said has no transcript, and cannot be resumed.
                return session if session == run.session or os.path.exists(started["transcript_path"]) else ""
        return super().last_session(run)  # The user has turned hooks off.


class Claude(Dialect):
    terminal = ClaudeTerminal()
    quiet_s = 60.0  # Its model may think in silence. This is only for an old adapter, which gives no signal.
    allow_always_may_change_mode = True  # "Allow all edits" does.
    internal_text = re.compile(
        r"<(system-reminder|task-notification|local-command-\w+)>.*?</\1>|^\[Request interrupted by user.*",
        re.DOTALL,
    )

    def hidden_failure(self, tail: TurnTail) -> AgentError | None:
        text, message_id = tail.last_chunk
        is_error = _OWN_MESSAGE_ID.fullmatch(message_id) and text.startswith(_LIMIT + _NOT_PAID_FOR + _ERROR)
        return AgentError(text, shown=text) if is_error else None

    def blocker_kind(self, error: AgentError) -> BlockerKind | None:
        if error.words.startswith(_NOT_PAID_FOR):
            return BlockerKind.BILLING
        if error.words.startswith(_LIMIT):
            return BlockerKind.USAGE_LIMIT
        return _KINDS.get(str(error.field("errorKind")))

    def limit_resets_at(self, usage_meta: Mapping[str, Any]) -> float:
        match usage_meta:
            # With any other status, this is the end of a window that is not used up.
            case {"_claude/rateLimit": {"status": "rejected", "resetsAt": int(when) | float(when)}}:
                return when
            case _:
                return 0

    def ends_self_started_turn(self, update: object) -> bool:
        match update:
            case schema.UsageUpdate(field_meta={"_claude/origin": {"kind": "task-notification"}}):
                return update.cost is not None
            case _:
                return False

    def session_meta(self) -> dict[str, Any]:
        # Once the context is cleared, the conversation has a new id, which only the raw `init` tells.
        wanted = [{"type": "system", "subtype": subtype} for subtype in ("init", "background_tasks_changed")]
        return {"claudeCode": {"emitRawSDKMessages": wanted}}

    def background_tasks(self, message: dict[str, Any]) -> int | None:
        match message:
            case {"params": {"message": {"subtype": "background_tasks_changed", "tasks": list(tasks)}}}:
                return sum(isinstance(task, dict) and not task.get("ambient") for task in tasks)
            case _:
                return None

    def conversation_id(self, message: dict[str, Any]) -> str | None:
        match message:
            case {"method": "_claude/sdkMessage", "params": {"message": {"session_id": str(session_id)}}}:
                return session_id
            case _:
                return None
