"""The four tools themselves. The MCP server and `topicbus agent …` both call them."""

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
    """Acts for one workspace: the named one, or else the one whose follower started this process.

    It keeps no connection. Each tool returns a text for the agent to read, or raises `TopicbusError`.
    """

    def __init__(self, workspace: str | None = None) -> None:
        self._home = find_home(os.environ)
        self._workspace_name = workspace or os.environ.get(WORKSPACE_VARIABLE)
        # The follower passes the directory too, because a joined machine has no leader's store to look in.
        self._directory = None if workspace else os.environ.get(DIRECTORY_VARIABLE)

    @property
    def _workspace(self) -> str:
        if not self._workspace_name:
            raise ConfigError(
                "This command was not run by a workspace's agent, so name a workspace with --workspace."
            )
        return encodable(self._workspace_name)[:200]

    def notify(self, text: str) -> str:
        return self._send(AgentPost(secrets.token_hex(8), self._workspace, _sendable_text(text)))

    def message(self, target: str, text: str) -> str:
        message = AgentMessage(
            secrets.token_hex(8), self._workspace, encodable(target)[:200], _sendable_text(text)
        )
        return self._send(message)

    def send_file(self, path: str, caption: str = "") -> str:
        root = Path(self._directory or api.read_workspace(self._home, self._workspace).path)
        try:
            file = (root / path).resolve()
            # A prompt injection could ask for any file, so allow only the workspace's, and never our secrets.
            if (
                not file.is_relative_to(root)
                or file.is_relative_to(self._home.state)
                or file == self._home.config_file.resolve()
            ):
                raise Rejected(f"Only the workspace's own files can be sent. Copy it into {root} first.")
            if not file.is_file() or not 0 < file.stat().st_size <= MAX_FILE_BYTES:
                raise Rejected(f"{path} must be a file of 1 byte to 50 MB.")
            data = file.read_bytes()
        except (OSError, ValueError, RuntimeError) as error:  # RuntimeError is a loop of symbolic links.
            raise Rejected(f"Cannot read {path}: {error}") from None
        post = AgentPost(
            secrets.token_hex(8), self._workspace, encodable(caption)[:1000], encodable(file.name)
        )
        return self._send(post, data)

    def list_workspaces(self) -> str:
        return "\n".join(
            f"{workspace.slot} {workspace.name} ({workspace.state}) {workspace.path}"
            for workspace in read_status(self._home).workspaces
        )

    def _send(self, message: AgentPost | AgentMessage, file: bytes | None = None) -> str:
        return asyncio.run(request(self._home, message, Done, file=file)).text


def _sendable_text(text: str) -> str:
    if not text.strip() or len(text) > MAX_POST_CHARS:
        raise Rejected(f"The text must have 1 to {MAX_POST_CHARS:,} characters. Send more as a file.")
    return encodable(text)
