"""The four things that an agent or a script can do for a workspace, behind both `agent …` and MCP."""

import asyncio
import os
import secrets
from pathlib import Path

from topicbus_leader import api
from topicbus_leader.api import read_status
from topicbus_protocol.messages import MAX_FILE_BYTES, MAX_POST_CHARS, AgentMessage, AgentPost, Done
from topicbus_shared.base.errors import ConfigError, Rejected
from topicbus_shared.base.text import encodable
from topicbus_shared.bus.requests import request
from topicbus_shared.config.home import DIRECTORY_VARIABLE, WORKSPACE_VARIABLE, find_home


class AgentTools:
    def __init__(self, workspace: str | None = None) -> None:
        self._home = find_home(os.environ)
        self._named = workspace or os.environ.get(WORKSPACE_VARIABLE)
        # On another machine there is no store to look it up in.
        self._directory = None if workspace else os.environ.get(DIRECTORY_VARIABLE)

    @property
    def _workspace(self) -> str:
        if not self._named:
            raise ConfigError("This was not started by a follower, so name a workspace with --workspace.")
        return encodable(self._named)[:200]

    def notify(self, text: str) -> str:
        return self._say(AgentPost(secrets.token_hex(8), self._workspace, _sendable_text(text)))

    def message(self, target: str, text: str) -> str:
        relay = AgentMessage(
            secrets.token_hex(8), self._workspace, encodable(target)[:200], _sendable_text(text)
        )
        return self._say(relay)

    def send_file(self, path: str, caption: str = "") -> str:
        root = Path(self._directory or api.read_workspace(self._home, self._workspace).path)
        try:
            file = (root / path).resolve()
            # An agent may be talked into anything, so it can send only what it was given to work on.
            if (
                not file.is_relative_to(root)
                or file.is_relative_to(self._home.state)
                or file == self._home.config_file.resolve()
            ):
                raise Rejected(f"Only the workspace's own files can be sent. Copy it into {root} first.")
            if not file.is_file() or not 0 < file.stat().st_size <= MAX_FILE_BYTES:
                raise Rejected(f"{path} must be a file of 1 byte to 50 MB.")
            data = file.read_bytes()
        except (OSError, ValueError) as error:
            raise Rejected(f"Cannot read {path}: {error}") from None
        post = AgentPost(
            secrets.token_hex(8), self._workspace, encodable(caption)[:1000], encodable(file.name)
        )
        return self._say(post, data)

    def list_workspaces(self) -> str:
        found = read_status(self._home).workspaces
        return "\n".join(f"{each.slot} {each.name} ({each.state}) {each.path}" for each in found)

    def _say(self, message: AgentPost | AgentMessage, file: bytes | None = None) -> str:
        return asyncio.run(request(self._home, message, Done, file=file)).text


def _sendable_text(text: str) -> str:
    if not text.strip() or len(text) > MAX_POST_CHARS:
        raise Rejected(f"The text must have 1 to {MAX_POST_CHARS:,} characters. Send more as a file.")
    return encodable(text)
