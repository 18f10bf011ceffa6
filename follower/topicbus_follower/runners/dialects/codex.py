"""Codex sends warnings and most failures as answers, and reads an API key only once it is told to."""

import contextlib
import json
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from acp import schema

from topicbus_follower.desk.files import TerminalRun
from topicbus_follower.runners.acp_errors import AgentError
from topicbus_follower.runners.dialects.base import Dialect, TurnTail
from topicbus_follower.runners.dialects.terminal import TerminalProgram
from topicbus_protocol.items import BlockerKind

# Each is one whole chunk. The model's own text comes a few letters at a time.
_WARNING = re.compile(r"(Config warning|Warning): .+\n\n", re.DOTALL)
_COMPACTED = "*Context compacted to fit the model's context window.*\n\n"
_SESSION_FILE = re.compile(
    r"(?P<home>.+)/(thread-writer-locks/|sessions/.+/rollout-.+-)"
    r"(?P<id>[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})\.(lock|jsonl)"
)
_HELP_TIMEOUT_S = 30


class CodexTerminal(TerminalProgram):
    """It cannot be told a new session's id. But it keeps each session's lock open, from before any prompt."""

    name = "codex"
    acp_program = "codex-acp"
    install = "npm install -g @openai/codex"
    bundled_arguments = ("cli",)
    shows_session_in_open_files = True

    def arguments(self, run: TerminalRun) -> list[str]:
        # Its daemon would outlive it, and keep the session locked. A version with no daemon refuses the flag.
        usage = subprocess.run(
            [*run.program, "--help"], stdin=subprocess.DEVNULL, capture_output=True, timeout=_HELP_TIMEOUT_S
        ).stdout
        flags = ["--no-daemon"] if b"--no-daemon" in usage else []
        return ["resume", *flags, run.session] if run.session else flags

    def is_session_file(self, path: Path) -> bool:
        return _SESSION_FILE.fullmatch(str(path)) is not None

    def last_session(self, run: TerminalRun) -> str:
        written = []
        for found in filter(None, map(_SESSION_FILE.fullmatch, run.read_notes())):
            for rollout in Path(found["home"], "sessions").glob(f"*/*/*/rollout-*-{found['id']}.jsonl"):
                with contextlib.suppress(OSError, ValueError, LookupError, TypeError), rollout.open() as file:
                    if isinstance(json.loads(file.readline())["payload"]["source"], str):  # Not a subagent's.
                        written.append((rollout.stat().st_mtime, found["id"]))
        return max(written)[1] if written else run.session


class Codex(Dialect):
    terminal = CodexTerminal()
    rejection_ends_turn = True
    missing_session_words = ("no rollout found for thread id",)
    internal_text = re.compile(r"<(environment_context|turn_aborted)>.*?</\1>", re.DOTALL)

    def is_status(self, text: str) -> bool:
        return text == _COMPACTED or self.is_warning(text)

    def is_warning(self, text: str) -> bool:
        return _WARNING.fullmatch(text) is not None

    def hidden_failure(self, tail: TurnTail) -> AgentError | None:
        text, message_id = tail.last_chunk  # Only the model's messages have an id.
        if text and not message_id and not self.is_status(text) and any(map(_says_failed, tail.updates)):
            return AgentError(text, shown=text)
        return None

    def blocker_kind(self, error: AgentError) -> BlockerKind | None:
        if error.field("codexErrorInfo") != "usageLimitExceeded":
            return None
        # It has the same name for an account that is out of money.
        return BlockerKind.USAGE_LIMIT if "limit" in error.words else BlockerKind.BILLING

    def api_key_method(self, cwd: Path, env: Mapping[str, str]) -> str | None:
        has_key = env.get("CODEX_API_KEY") or env.get("OPENAI_API_KEY")
        # Signing in overwrites this file, which may hold a login that has only expired.
        login = os.path.join(
            env.get("CODEX_HOME") or Path(env.get("HOME") or Path.home(), ".codex"), "auth.json"
        )
        return "api-key" if has_key and not os.path.exists(login) else None

    def left_out_of_request(self, call: dict[str, Any]) -> str:
        # It names every file, but drops a diff over 1 MiB. The paths of a moved file differ, so count them.
        named, shown = _named_paths(call), _diffed_paths(call)
        is_whole = call.get("kind") != "edit" or len(shown) >= max(1, len(named))
        return "" if is_whole else "the changes to a file"

    def moved_paths(self, call: dict[str, Any]) -> list[str]:
        return sorted(_named_paths(call) - _diffed_paths(call)) if call.get("kind") == "edit" else []

    def makes_media(self, call: dict[str, Any]) -> bool:
        return call.get("title") == "Image generation"


def _says_failed(update: dict[str, Any]) -> bool:
    match update:
        case {"_meta": {"codex": {"threadStatus": {"type": "systemError"}}}}:
            return True
        case _:
            return False


def _named_paths(call: dict[str, Any]) -> set[str]:
    return {location.path for location in call.get("locations", ())}


def _diffed_paths(call: dict[str, Any]) -> set[str]:
    return {item.path for item in call.get("content", ()) if isinstance(item, schema.FileEditToolCallContent)}
