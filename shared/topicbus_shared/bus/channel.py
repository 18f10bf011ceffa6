"""The channel between a sandboxed agent and its follower: its calls, and the agent's end of it.

A connection carries one call: a line of JSON, the bytes of any file, and a line of JSON in reply. No call has
a path, and none can choose its workspace, which is whichever one's follower serves the socket.
"""

import contextlib
import socket
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from topicbus_protocol.messages import MAX_FILE_BYTES, MAX_POST_CHARS
from topicbus_shared.base.errors import Rejected, Unreachable

SOCKET_NAME = "tools.sock"
MAX_LINE_BYTES = 128 * 1024  # Enough for the longest text, with every character escaped.
MAX_NAME_CHARS = 255
MAX_CAPTION_CHARS = 1000

_REPLY_S = 900.0  # Longer than the follower waits for the leader.

_Name = Annotated[str, Meta(max_length=MAX_NAME_CHARS)]
_Text = Annotated[str, Meta(min_length=1, max_length=MAX_POST_CHARS)]


class _BaseCall(Struct, frozen=True, kw_only=True, tag_field="tool"):
    workspace: _Name = ""  # As given with --workspace. The follower refuses any but its own.


class NotifyCall(_BaseCall, frozen=True, tag="notify"):
    text: _Text


class SendFileCall(_BaseCall, frozen=True, tag="send_file"):
    name: _Name  # Only to show.
    size: Annotated[int, Meta(ge=1, le=MAX_FILE_BYTES)]
    caption: Annotated[str, Meta(max_length=MAX_CAPTION_CHARS)] = ""


class ListCall(_BaseCall, frozen=True, tag="list_workspaces"):
    pass


class MessageCall(_BaseCall, frozen=True, tag="message"):
    target: _Name
    text: _Text


class ScheduleCall(_BaseCall, frozen=True, tag="propose_schedule"):
    text: _Text
    when: _Name


ChannelCall = NotifyCall | SendFileCall | ListCall | MessageCall | ScheduleCall


class ChannelReply(Struct, frozen=True):
    text: str
    is_refusal: bool = False


def folder_in_sandbox(workspace_id: str) -> Path:
    """Where a sandbox shows its channel. The path is short whatever the home's, and absent elsewhere."""
    return Path("/run/topicbus", workspace_id)


def call_follower(folder: Path, call: ChannelCall, file: bytes = b"") -> str:
    """Makes one call, and returns the reply's text. Raises `Rejected` or `Unreachable`."""
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_REPLY_S)
            connection.connect(str(folder / SOCKET_NAME))
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):  # A refusal may come at once.
                connection.sendall(msgspec.json.encode(call) + b"\n")
                connection.sendall(file)
            with connection.makefile("rb") as lines:
                reply = msgspec.json.decode(lines.readline(MAX_LINE_BYTES), type=ChannelReply)
    except (OSError, msgspec.DecodeError):
        raise Unreachable("This workspace's follower did not answer. Try again in a moment.") from None
    if reply.is_refusal:
        raise Rejected(reply.text)
    return reply.text
