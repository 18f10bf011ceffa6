"""Gemini announces a change of mode as message text, and loads a session only with a sign-in selected."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from acp import schema

from topicbus_follower.desk.files import TerminalRun
from topicbus_follower.runners.acp_errors import AgentError
from topicbus_follower.runners.dialects.base import Dialect
from topicbus_follower.runners.dialects.terminal import TerminalProgram
from topicbus_protocol.items import BlockerKind

_MODE_UPDATE = "[MODE_UPDATE] "
_SYSTEM_DIRECTORIES = ("/etc/gemini-cli", "/Library/Application Support/GeminiCli")


class GeminiTerminal(TerminalProgram):
    name = acp_program = "gemini"
    install = "npm install -g @google/gemini-cli"

    def arguments(self, run: TerminalRun) -> list[str]:
        return ["--resume", run.session] if run.session else ["--session-id", run.new_session]


class Gemini(Dialect):
    terminal = GeminiTerminal()
    missing_session_words = ("Invalid session identifier", "No previous sessions found")
    internal_text = re.compile(
        r"<session_context>.*</session_context>|\[(Function Call|Function Response|Thought): [^\]]*\]",
        re.DOTALL,
    )

    def is_status(self, text: str) -> bool:
        return text.startswith(_MODE_UPDATE)

    def blocker_kind(self, error: AgentError) -> BlockerKind | None:
        return BlockerKind.USAGE_LIMIT if error.code == 429 else None  # Even if its words speak of billing.

    def mode_in_text(self, text: str) -> str | None:
        return text.removeprefix(_MODE_UPDATE).strip() if text.startswith(_MODE_UPDATE) else None

    def is_credible_mode(self, mode: str, *, just_allowed_always: bool) -> bool:
        return mode in ("default", "plan") or (mode == "autoEdit" and just_allowed_always)

    def api_key_method(self, cwd: Path, env: Mapping[str, str]) -> str | None:
        # Told to use another method than the selected one, Gemini deletes the user's stored login.
        if not env.get("GEMINI_API_KEY") or any(map(_may_select_sign_in, _settings_files(cwd, env))):
            return None
        return "gemini-api-key"

    def tokens_told_early(self, message: dict[str, Any]) -> int:
        match message:  # One comes for each call to the model. A stopped turn's reply has no tokens.
            case {"params": {"update": {"sessionUpdate": "usage_update", "used": int(tokens)}}}:
                return tokens
            case _:
                return 0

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


def _settings_files(cwd: Path, env: Mapping[str, str]) -> list[Path]:
    home = Path(env.get("GEMINI_CLI_HOME") or env.get("HOME") or Path.home())
    files = [root / ".gemini" / "settings.json" for root in (home, cwd)]
    system = [Path(directory, "settings.json") for directory in _SYSTEM_DIRECTORIES]
    for variable in ("GEMINI_CLI_SYSTEM_SETTINGS_PATH", "GEMINI_CLI_SYSTEM_DEFAULTS_PATH"):
        if path := env.get(variable):
            system.append(Path(path))
    return [*files, *system, *(file.with_name("system-defaults.json") for file in system if file.name)]


def _may_select_sign_in(settings: Path) -> bool:
    """Searches the file as text, since it may hold comments. One that cannot be read counts as a yes."""
    try:
        text = settings.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        return True
    return b'"selectedType"' in text or b'"selectedAuthType"' in text
