"""The tools themselves. The MCP server and `topicbus agent …` both call them."""

import os
from pathlib import Path

from topicbus.agent_tools.routes import choose_route
from topicbus_protocol.messages import MAX_FILE_BYTES, MAX_POST_CHARS
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import encodable
from topicbus_shared.bus.channel import MAX_CAPTION_CHARS
from topicbus_shared.config.home import find_home

_MAX_WORD_CHARS = 200


class AgentTools:
    """Acts for one workspace: the named one, or else the one whose follower started this process.

    It keeps no connection. Each tool returns a text for the agent to read, or raises `TopicbusError`.
    """

    def __init__(self, workspace: str | None = None) -> None:
        self._home = find_home(os.environ)
        self._route = choose_route(self._home, _short(workspace or ""))

    def notify(self, text: str) -> str:
        return self._route.notify(_sendable_text(text))

    def message(self, target: str, text: str) -> str:
        return self._route.message(_short(target), _sendable_text(text))

    def propose_schedule(self, text: str, when: str) -> str:
        if len(when) > _MAX_WORD_CHARS:
            raise Rejected('That is too long for a time. Write it like "every weekday 9:00".')
        return self._route.propose_schedule(_sendable_text(text), encodable(when))

    def send_file(self, path: str, caption: str = "") -> str:
        root = Path(self._route.directory())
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
        return self._route.send_file(encodable(file.name), data, encodable(caption)[:MAX_CAPTION_CHARS])

    def list_workspaces(self) -> str:
        return self._route.list_workspaces()


def _short(name: str) -> str:
    return encodable(name)[:_MAX_WORD_CHARS]


def _sendable_text(text: str) -> str:
    if not text.strip() or len(text) > MAX_POST_CHARS:
        raise Rejected(f"The text must have 1 to {MAX_POST_CHARS:,} characters. Send more as a file.")
    return encodable(text)
