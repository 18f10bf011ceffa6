"""pi's adapter sends its status as message text, ignores MCP servers, and never says that the model failed.

pi itself writes the model's error to its session file, so that is where it is read.
"""

import json
import os
import re
from pathlib import Path

from topicbus_follower.desk.files import TerminalRun
from topicbus_follower.runners.acp_errors import AgentError
from topicbus_follower.runners.dialects.base import Dialect, TurnTail
from topicbus_follower.runners.dialects.terminal import TerminalProgram
from topicbus_shared.base.sizes import MIB

_BANNER = re.compile(r"pi v\d\S*\n---\n")  # It comes just after a session opens, so it races the first turn.
_RETRYING = re.compile(r"Retrying(?: \(attempt \d+/\d+, waiting \d+s\))?\.\.\.")
_STATUS = re.compile(
    r"Retry finished, resuming\.|Cleared queued prompts\."
    r"|Queued message \(position \d+\)\.|Starting queued message\. \(\d+ remaining\)"
    r"|Context nearing limit, running automatic compaction\.\.\."
    r"|Automatic compaction finished; context was summarized to continue the session\."
    r"|New version available: v\S+ \(installed v\S+\)\. Run: `[^`]+`\n"
)
_WARNING = re.compile(r"Pi \w+ UI request is not supported in ACP yet; cancelling it\.")
_TAIL_BYTES = MIB


class PiTerminal(TerminalProgram):
    name = "pi"
    acp_program = "pi-acp"
    install = "npm install -g @earendil-works/pi-coding-agent"

    def arguments(self, run: TerminalRun) -> list[str]:
        return ["--session-id", run.session or run.new_session]


class Pi(Dialect):
    terminal = PiTerminal()
    has_mcp = False
    missing_session_words = ("Unknown sessionId",)

    def is_status(self, text: str) -> bool:
        return bool(_BANNER.match(text)) or any(
            pattern.fullmatch(text) for pattern in (_RETRYING, _STATUS, _WARNING)
        )

    def is_warning(self, text: str) -> bool:
        return _WARNING.fullmatch(text) is not None

    def hidden_failure(self, tail: TurnTail) -> AgentError | None:
        match _last_message(tail.session_id):
            case {"stopReason": "error", "errorMessage": str(error), "timestamp": int(at_ms)}:
                # An older one is an earlier turn's, since a slash command adds no message.
                return AgentError(error) if at_ms >= int(tail.began_at * 1000) else None
            case None if self._gave_up_retrying(tail):
                return AgentError("The model still failed after several tries. pi does not say why.")
            case _:
                return None

    def _gave_up_retrying(self, tail: TurnTail) -> bool:
        for update in reversed(tail.updates):
            match update:
                case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                    if _RETRYING.fullmatch(text) or not self.is_status(text):
                        return self.is_status(text)
                case {"sessionUpdate": "tool_call"}:
                    return False
                case _:
                    pass
        return False


def _last_message(session_id: str) -> object:
    """Reads the last message in pi's own record of the session. Returns None if that cannot be read."""
    try:
        sessions = json.loads((Path.home() / ".pi/pi-acp/session-map.json").read_bytes())["sessions"]
        with Path(sessions[session_id]["sessionFile"]).open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            entries = map(json.loads, reversed(file.read().splitlines()))
            return next((entry["message"] for entry in entries if entry["type"] == "message"), None)
    except (OSError, ValueError, LookupError, TypeError):
        return None
