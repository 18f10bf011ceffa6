"""Guards the Unix socket of a leader that may open only few files.

ZeroMQ accepts every connection at once, in a thread of its own, and aborts the process if no descriptor is
left. So under a low limit it listens on a private path, and the relay takes the connections in its place:
only while there are descriptors to spare, and copying the bytes both ways. Others wait in the kernel.
"""

import asyncio
import contextlib
import socket
import time
from dataclasses import dataclass, field
from pathlib import Path

from topicbus_shared.base.waiting import background_tasks, race
from topicbus_shared.process.open_files import free_descriptors

_KEPT_FREE = 12  # For the stores and Telegram. A connection then takes three.
_RETRY_S = 0.01
# When descriptors are short, a connection makes way after this much silence.
_FIRST_BYTES_S, _SILENCE_S = 0.1, 10.0


@dataclass
class _Relayed:
    expires_at: float
    evicted: asyncio.Event = field(default_factory=asyncio.Event)


class Relay:
    """Owns the public socket, and each connection to it."""

    def __init__(self, public: Path, private: Path) -> None:
        self._private = private
        self._connections: dict[socket.socket, _Relayed] = {}
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.setblocking(False)
        public.unlink(missing_ok=True)
        self._listener.bind(str(public))
        self._listener.listen(1024)
        self._task = asyncio.create_task(self._serve())

    def close(self) -> None:
        self._task.cancel()

    async def _serve(self) -> None:
        with self._listener:
            async with background_tasks() as tasks:
                while True:
                    await self._wait_for_newcomer()
                    if free_descriptors() >= _KEPT_FREE + 3 and (ends := self._accept()):
                        tasks.create_task(self._relay(*ends))
                        continue
                    for connection in self._connections.values():
                        if time.monotonic() > connection.expires_at:
                            connection.evicted.set()
                    await asyncio.sleep(_RETRY_S)

    async def _wait_for_newcomer(self) -> None:
        loop, is_waiting = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._listener, is_waiting.set)
        try:
            await is_waiting.wait()
        finally:
            loop.remove_reader(self._listener)

    def _accept(self) -> tuple[socket.socket, socket.socket] | None:
        with contextlib.suppress(OSError), contextlib.ExitStack() as opened:
            client = opened.enter_context(self._listener.accept()[0])
            server = opened.enter_context(socket.socket(socket.AF_UNIX))
            server.settimeout(1)
            server.connect(str(self._private))
            # This blocks until ZeroMQ greets, so that no task can take the descriptor that it needs.
            server.recv(1, socket.MSG_PEEK)
            for end in (client, server):
                end.setblocking(False)
            opened.pop_all()
            return client, server
        return None

    async def _relay(self, client: socket.socket, server: socket.socket) -> None:
        self._connections[client] = connection = _Relayed(time.monotonic() + _FIRST_BYTES_S)
        try:
            with client, server:
                await race(self._copy(client, server), self._copy(server, client), connection.evicted.wait())
        finally:
            del self._connections[client]

    async def _copy(self, source: socket.socket, target: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        with contextlib.suppress(OSError):
            while data := await loop.sock_recv(source, 65536):
                if connection := self._connections.get(source):
                    connection.expires_at = time.monotonic() + _SILENCE_S
                await loop.sock_sendall(target, data)
                await asyncio.sleep(0)  # Neither call yields while its socket is ready.
