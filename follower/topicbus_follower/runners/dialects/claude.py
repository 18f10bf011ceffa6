"""Claude wakes by itself when a background command ends, and says when that work is over.

It sends a model's error as a message. A prompt then fails too, but work that it began by itself just ends.
It saves its running total of cost only when it exits, so a kill rolls that back to the exit before.
"""

import contextlib
import json
import os
import re
import shlex
import stat
from collections.abc import Mapping
from pathlib import Path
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
_TOKEN_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_SAVED_TOTAL = re.compile(rb'\{"type":"cost-state",.*?"totalCostUSD":(\d+(?:\.\d+)?(?:e-\d+)?)')
_LINE_BYTES = 64 * 1024  # A longer line of a transcript is read in pieces.
_MAX_TRANSCRIPT_BYTES = 2**31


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
    total_may_roll_back = True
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
        # Only the raw `result` has the cost of /compact, and the tokens of a failed or self-started turn.
        wanted.append({"type": "result"})
        # A suggested next prompt is never shown here, and costs a call to the model after most turns.
        return {"claudeCode": {"emitRawSDKMessages": wanted, "options": {"promptSuggestions": False}}}

    def running_total(self, message: dict[str, Any]) -> tuple[float, str] | None:
        match message:
            case {"params": {"message": {"type": "result", "total_cost_usd": int(total) | float(total)}}}:
                return total, "USD"
            case _:
                return super().running_total(message)

    def resumed_total(self, session_id: str, env: Mapping[str, str], last: float | None) -> float | None:
        # A saved total above the last one has work that was never told, such as a turn that was cut short.
        totals = (_saved_total(session_id, env), last)
        return min((total for total in totals if total is not None), default=None)

    def tokens_told_early(self, message: dict[str, Any]) -> int:
        match message:
            case {"params": {"message": {"type": "result", "usage": dict(usage)}}}:
                return sum(count for count in map(usage.get, _TOKEN_COUNTS) if isinstance(count, int))
            case _:
                return 0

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


def _saved_total(session_id: str, env: Mapping[str, str]) -> float | None:
    """Reads the total that Claude resumes a session with. Returns None if its transcript cannot be read."""
    if not _OWN_MESSAGE_ID.fullmatch(session_id):  # A session's id has that form too, and so is no path.
        return None
    home = Path(env.get("CLAUDE_CONFIG_DIR") or Path(env.get("HOME") or Path.home(), ".claude"))
    try:
        path = max(home.glob(f"projects/*/{session_id}.jsonl"), key=lambda path: path.stat().st_mtime)
        # A sandboxed agent can put anything there, such as a pipe that would never open.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as file:
            found = os.fstat(file.fileno())
            if not stat.S_ISREG(found.st_mode) or found.st_size > _MAX_TRANSCRIPT_BYTES:
                return None
            total = 0.0
            while file.tell() < found.st_size and (line := file.readline(_LINE_BYTES)):
                if saved := _SAVED_TOTAL.match(line):
                    total = float(saved[1])
            return total
    except (OSError, ValueError):
        return None
