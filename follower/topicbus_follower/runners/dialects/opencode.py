"""opencode has no method for steering, but a prompt that it gets during a turn joins that turn.

It retries a failed model call five times without a word, and waits for as long as the provider asks. Its
preset makes it log errors to stderr, so that the preview shows the cause. Its error then has no HTTP status.
"""

import json
import subprocess

from topicbus_follower.desk.files import TerminalRun
from topicbus_follower.runners.acp_errors import AgentError
from topicbus_follower.runners.dialects.base import Dialect
from topicbus_follower.runners.dialects.terminal import TerminalProgram
from topicbus_protocol.items import BlockerKind

_LIST_TIMEOUT_S = 30


class OpencodeTerminal(TerminalProgram):
    name = acp_program = "opencode"
    install = "npm install -g opencode-ai"

    def arguments(self, run: TerminalRun) -> list[str]:
        return ["--session", run.session] if run.session else []

    def last_session(self, run: TerminalRun) -> str:
        """It cannot be told a new session's id, so that is the first one made here since the run began."""
        if run.session:
            return run.session
        try:
            listed = subprocess.run(
                [*run.program, "session", "list", "--format", "json", "--max-count", "100"],
                cwd=run.cwd,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_LIST_TIMEOUT_S,
            ).stdout
            made = [
                (session["created"], str(session["id"]))
                for session in json.loads(listed)
                if session["directory"] == run.cwd and session["created"] >= run.started_at * 1000
            ]
        except (OSError, subprocess.TimeoutExpired, ValueError, LookupError, TypeError):
            return ""
        return min(made)[1] if made else ""


class Opencode(Dialect):
    terminal = OpencodeTerminal()
    second_prompt_joins_turn = True
    rejection_ends_turn = True
    only_list_shows_missing_session = True

    def blocker_kind(self, error: AgentError) -> BlockerKind | None:
        return BlockerKind.CREDENTIALS if error.field("errorName") == "ProviderAuthError" else None
