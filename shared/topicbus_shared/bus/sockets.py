"""A ZeroMQ socket on the asyncio loop, whose sends never wait."""

import asyncio
import secrets
import sys
from collections.abc import Callable
from enum import Enum, auto

import zmq

from topicbus_protocol.handshake import public_key

# Past this ZeroMQ drops the connection unread. Below it, an oversized message gets a proper refusal.
_MAX_FRAME_BYTES = 64 * 1024 * 1024
_MAX_TCP_FRAME_BYTES = 5 * 1024 * 1024
_SILENCE_MS = 10_000  # A cut cable closes no connection, so over TCP ZeroMQ pings too.
_MESSAGES_PER_READ = 64  # Then it yields, so that a flood cannot starve other tasks.


class SendStatus(Enum):
    QUEUED = auto()
    FULL = auto()  # The peer's queue is full, so the message was dropped.
    GONE = auto()  # The peer has left, or this socket is closed.


class Socket:
    """Owns a ZeroMQ socket and its monitor, and calls back on the loop for messages and disconnects."""

    def __init__(
        self, kind: int, on_frames: Callable[[list[bytes]], None], on_disconnect: Callable[[], None]
    ) -> None:
        self._on_frames = on_frames
        self._on_disconnect = on_disconnect
        self._loop = asyncio.get_running_loop()
        self.was_denied = False  # The other end does not know this socket's CURVE key.
        self._read_is_scheduled = False
        self._socket: zmq.Socket[bytes] = zmq.Context.instance().socket(kind)
        self._socket.setsockopt(zmq.LINGER, 0)
        self._socket.setsockopt(zmq.MAXMSGSIZE, _MAX_FRAME_BYTES)
        if kind == zmq.ROUTER:
            self._socket.setsockopt(zmq.ROUTER_MANDATORY, 1)
            self._socket.setsockopt(zmq.BACKLOG, 1024)
        elif kind == zmq.DEALER:
            # A DEALER that reconnected by itself would hand its queued frames to the next leader.
            self._socket.setsockopt(zmq.RECONNECT_IVL, -1)
        closing_events = zmq.EVENT_DISCONNECTED | zmq.EVENT_CLOSED | zmq.EVENT_HANDSHAKE_FAILED_AUTH
        self._monitor: zmq.Socket[bytes] = self._socket.get_monitor_socket(
            closing_events, f"inproc://monitor-{id(self)}-{self._loop.time()}"
        )
        self._loop.add_reader(self._socket.FD, self._read)
        self._loop.add_reader(self._monitor.FD, self._read_monitor)
        self._loop.call_soon(self._read_monitor)

    def bind(self, endpoint: str) -> None:
        self._socket.bind(endpoint)
        self._read_soon()

    def connect(self, endpoint: str) -> None:
        self._socket.connect(endpoint)
        self._read_soon()

    def use_curve(self, address: str, secret: bytes, server_key: bytes | None = None) -> None:
        """Sets up encryption and heartbeats for TCP. Without a `server_key`, this end is the server."""
        options: dict[int, int | bytes] = {
            zmq.MAXMSGSIZE: _MAX_TCP_FRAME_BYTES,
            zmq.IPV6: address.startswith("["),
            zmq.HEARTBEAT_IVL: _SILENCE_MS // 5,
            zmq.HEARTBEAT_TIMEOUT: _SILENCE_MS,
        }
        if server_key is None:
            options |= {zmq.CURVE_SERVER: 1, zmq.ZAP_DOMAIN: b"topicbus", zmq.ZAP_ENFORCE_DOMAIN: 1}
        else:
            # A random routing id, so that no other machine can claim it when this one disconnects.
            options |= {
                zmq.CURVE_SERVERKEY: server_key,
                zmq.CURVE_PUBLICKEY: public_key(secret),
                zmq.ROUTING_ID: secrets.token_hex(16).encode(),
            }
        for option, value in (options | {zmq.CURVE_SECRETKEY: secret}).items():
            self._socket.setsockopt(option, value)

    def send(self, frames: list[bytes]) -> SendStatus:
        if self._socket.closed:
            return SendStatus.GONE
        self._read_soon()
        try:
            self._socket.send_multipart(frames, zmq.NOBLOCK)
        except zmq.Again:
            return SendStatus.FULL
        except zmq.ZMQError as error:
            if error.errno != zmq.EHOSTUNREACH:
                raise
            return SendStatus.GONE
        return SendStatus.QUEUED

    def close(self) -> None:
        if not self._socket.closed:
            self._loop.remove_reader(self._socket.FD)
            self._loop.remove_reader(self._monitor.FD)
            self._socket.disable_monitor()
            self._monitor.close(linger=0)
            self._socket.close()

    def _read_soon(self) -> None:
        # ZeroMQ's descriptor is edge-triggered, and any call on the socket may consume the edge.
        if not self._read_is_scheduled:
            self._read_is_scheduled = True
            self._loop.call_soon(self._read)

    def _read(self) -> None:
        self._read_is_scheduled = False
        for _ in range(_MESSAGES_PER_READ):
            if self._socket.closed or not _is_readable(self._socket):
                return
            try:
                self._on_frames(self._receive())
            except Exception:
                self._read_soon()
                raise
        self._read_soon()

    def _receive(self) -> list[bytes]:
        return self._socket.recv_multipart(zmq.NOBLOCK)

    def _read_monitor(self) -> None:
        while not self._socket.closed and _is_readable(self._monitor):
            event = int.from_bytes(self._monitor.recv_multipart()[0][:2], sys.byteorder)
            self.was_denied |= event == zmq.EVENT_HANDSHAKE_FAILED_AUTH
            self._read()  # Pass on the peer's last messages before its disconnect.
            self._on_disconnect()


class PeerKeySocket(Socket):
    """A CURVE server that says who sent each message: the user id from its ZAP handler is frame 0."""

    def _receive(self) -> list[bytes]:
        frames = self._socket.recv_multipart(zmq.NOBLOCK, copy=False)
        return [str(frames[-1].get("User-Id")).encode(), *(frame.bytes for frame in frames)]


def _is_readable(socket: zmq.Socket[bytes]) -> bool:
    return bool(int(socket.getsockopt(zmq.EVENTS)) & int(zmq.POLLIN))
