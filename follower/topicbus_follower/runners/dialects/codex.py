"""Codex sends some failures as answers, and reads an API key only once it is told to sign in with one."""

import json
import os
from pathlib import Path

from topicbus_follower.runners.dialects.base import Dialect


class Codex(Dialect):
    def is_failure(self, last_message: str) -> bool:
        try:
            body = json.loads(last_message)
        except (ValueError, RecursionError):
            return last_message.startswith("stream disconnected before completion")
        match body:
            case {"error": {"type": str(), "message": str()}}:  # The model's HTTP error, as it came.
                return True
            case _:
                return False

    def api_key_method(self, cwd: Path) -> str | None:
        has_key = os.environ.get("CODEX_API_KEY") or os.environ.get("OPENAI_API_KEY")
        # Signing in overwrites this file, which may hold a login that has only expired.
        login = os.path.join(os.environ.get("CODEX_HOME") or Path.home() / ".codex", "auth.json")
        return "api-key" if has_key and not os.path.exists(login) else None
