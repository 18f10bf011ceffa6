"""The socket through which a sandboxed agent calls its tools. Whatever arrives on it may be hostile.

The socket's folder is in the state directory, which every sandbox hides, and is shown in only this
workspace's. So reaching the socket is the proof of identity.
"""

import asyncio
import contextlib
import logging
import os
import socket
from collections.abc import AsyncIterator
from pathlib import Path

import msgspec

from topicbus_follower.action_calls import FollowerParts
from topicbus_follower.channel.rate import CallRate
from topicbus_follower.channel.tools import ChannelTools
from topicbus_follower.sandbox import Access, Mount, Sandbox, SandboxError
from topicbus_shared.base.errors import Rejected, TopicbusError
from topicbus_shared.base.text import clip, encodable
from topicbus_shared.base.waiting import background_tasks
from topicbus_shared.bus.channel import (
    MAX_LINE_BYTES,
    SOCKET_NAME,
    ChannelCall,
    ChannelReply,
    SendFileCall,
    folder_in_sandbox,
)
from topicbus_shared.config.home import make_private

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 16
MAX_CALLS_A_MINUTE = 120

_READ_S = 30.0  # For a call's line, and again for its file.
_MAX_REPLY_CHARS = 4000
_AFTER_REFUSAL_S = 0.01  # So that a flood of connections cannot keep the follower busy.
_CALLS: msgspec.json.Decoder[ChannelCall] = msgspec.json.Decoder(ChannelCall)


@contextlib.asynccontextmanager
async def open_channel(parts: FollowerParts, sandbox: Sandbox) -> AsyncIterator[None]:
    """Serves the channel while the block runs, and shows it to all that the sandbox starts from now on."""
    workspace = parts.plan.workspace
    folder = parts.home.workspace(workspace.id) / "channel"
    tools = ChannelTools(parts.home, workspace, parts.turns.host)
    async with ChannelServer(tools).serving(folder):
        sandbox.add_mounts(lambda: [Mount(folder_in_sandbox(workspace.id), Access.READ, source=folder)])
        yield


class ChannelServer:
    """Owns the open connections, and the limits on them."""

    def __init__(self, tools: ChannelTools) -> None:
        self._tools = tools
        self._connections = 0
        self._rate = CallRate(MAX_CALLS_A_MINUTE, 60, "calls a minute")
        self._file_in_memory = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def serving(self, folder: Path) -> AsyncIterator[None]:
        with _listen(folder) as listener:
            async with background_tasks(self._accept(listener)):
                yield

    async def _accept(self, listener: socket.socket) -> None:
        async with asyncio.TaskGroup() as calls:
            while True:
                try:
                    connection, _ = await asyncio.get_running_loop().sock_accept(listener)
                except OSError as error:
                    log.warning("Cannot take a call from the agent: %s", error.strerror)
                    await asyncio.sleep(1)
                    continue
                try:
                    self._admit()
                except Rejected as refusal:
                    with connection, contextlib.suppress(OSError):
                        connection.send(_encode(str(refusal), is_refusal=True))
                    await asyncio.sleep(_AFTER_REFUSAL_S)
                else:
                    calls.create_task(self._serve(connection))

    def _admit(self) -> None:
        if self._connections >= MAX_CONNECTIONS:
            raise Rejected(f"{MAX_CONNECTIONS} calls are already open. Try again when one has ended.")
        self._rate.take()
        self._connections += 1

    async def _serve(self, connection: socket.socket) -> None:
        try:
            with contextlib.suppress(OSError):
                reader, writer = await asyncio.open_unix_connection(sock=connection, limit=MAX_LINE_BYTES)
                with contextlib.closing(writer):
                    writer.write(await self._reply_to(reader))  # It fits in the socket's buffer.
        finally:
            self._connections -= 1

    async def _reply_to(self, reader: asyncio.StreamReader) -> bytes:
        try:
            return _encode(await self._carry_out(reader))
        except TopicbusError as error:
            return _encode(str(error), is_refusal=True)
        except (TimeoutError, ConnectionError, asyncio.IncompleteReadError):
            return _encode("The call did not arrive whole, so nothing was done.", is_refusal=True)
        except Exception:  # No call may end the follower.
            log.exception("A call from the agent met an unexpected error")
            return _encode("The follower met an unexpected error. Its log has more.", is_refusal=True)

    async def _carry_out(self, reader: asyncio.StreamReader) -> str:
        try:
            async with asyncio.timeout(_READ_S):
                call = _CALLS.decode(await reader.readuntil())
        except asyncio.LimitOverrunError:
            raise Rejected(f"A call is at most {MAX_LINE_BYTES // 1024} KiB, apart from its file.") from None
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise Rejected(f"That is no call of an agent's tool: {clip(str(error), 200)}") from None
        if not isinstance(call, SendFileCall):
            return await self._tools.carry_out(call)
        async with self._file_in_memory:
            async with asyncio.timeout(_READ_S):
                file = await reader.readexactly(call.size)
            return await self._tools.carry_out(call, file)


def _listen(folder: Path) -> socket.socket:
    """Binds the socket, in place of any that an earlier follower left."""
    make_private(folder)
    listener = socket.socket(socket.AF_UNIX)
    try:
        (folder / SOCKET_NAME).unlink(missing_ok=True)
        # A socket's path holds only 108 bytes, so the folder is named by a descriptor.
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            listener.bind(f"/proc/self/fd/{descriptor}/{SOCKET_NAME}")
        finally:
            os.close(descriptor)
        listener.listen()
    except OSError as error:
        listener.close()
        raise SandboxError(
            f"Cannot make the agent's socket in {folder}: {error.strerror}. "
            "Set TOPICBUS_HOME to a directory on a file system that can hold sockets."
        ) from None
    listener.setblocking(False)
    return listener


def _encode(text: str, *, is_refusal: bool = False) -> bytes:
    return msgspec.json.encode(ChannelReply(clip(encodable(text), _MAX_REPLY_CHARS), is_refusal)) + b"\n"
