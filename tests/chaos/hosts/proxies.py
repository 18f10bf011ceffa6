"""TCP proxies: one notes which host makes each call to Telegram, and one can lose a commit's reply."""

import asyncio
import contextlib
import re
import threading
import time
from typing import NamedTuple

_REQUEST = re.compile(rb"POST http://[^/ ]+/bot[^/ ]+/(\w+) HTTP/")


class HostCall(NamedTuple):
    at: float
    host: str
    method: str


class TcpProxy:
    """Passes connections on to a port on loopback, in a thread that lasts as long as the process."""

    def __init__(self, address, to_port):
        self._to_port = to_port
        self._connections = set()
        loop = asyncio.new_event_loop()
        self._server = loop.run_until_complete(asyncio.start_server(self._serve, address, 0))
        self.address = f"{address}:{self._server.sockets[0].getsockname()[1]}"
        threading.Thread(target=loop.run_forever, daemon=True).start()

    def inspect(self, source, data):
        """Sees what a client sends. Returns whether to close the connection instead of the next reply."""
        raise NotImplementedError

    async def _serve(self, from_client, to_client):
        source, loses_reply = to_client.get_extra_info("peername")[0], False

        async def pass_up():
            nonlocal loses_reply
            with contextlib.suppress(OSError), contextlib.closing(to_server):
                while data := await from_client.read(1 << 16):
                    loses_reply = loses_reply or self.inspect(source, data)
                    to_server.write(data)

        self._connections.add(task := asyncio.current_task())
        task.add_done_callback(self._connections.remove)
        with contextlib.suppress(OSError), contextlib.closing(to_client):
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self._to_port)
            passing_up = asyncio.create_task(pass_up())
            try:
                while (data := await from_server.read(1 << 16)) and not loses_reply:
                    to_client.write(data)
            finally:
                passing_up.cancel()


class TelegramProxy(TcpProxy):
    """The hosts' `proxy` setting. The simulator itself listens only on loopback."""

    def __init__(self, address, to_port):
        self.calls = []
        self.names = {}  # Of the hosts, by address.
        super().__init__(address, to_port)

    def inspect(self, source, data):
        if request := _REQUEST.match(data):
            self.calls.append(HostCall(time.monotonic(), self.names[source], request[1].decode()))
        return False


class DatabaseProxy(TcpProxy):
    loses_commit_of = None  # A host's address. It is cleared once the commit has gone to the server.

    def inspect(self, source, data):
        if is_lost := source == self.loses_commit_of and b"COMMIT\0" in data:
            self.loses_commit_of = None
        return is_lost
