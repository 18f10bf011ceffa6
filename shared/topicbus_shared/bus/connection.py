"""A client's connection to one leader. It is never repaired: after any fault, open a new one."""

import asyncio
import contextlib
import random
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

import zmq
from msgspec.structs import replace

from topicbus_protocol import codec, handshake
from topicbus_protocol.envelope import Channel
from topicbus_protocol.errors import ProtocolError, RefusalReason
from topicbus_protocol.messages import BusMessage, Ping, Pong, Refused, Registered
from topicbus_shared.base.errors import TopicbusError, UnknownMachineKey, Unreachable, from_refusal
from topicbus_shared.base.waiting import race, wait_for_event
from topicbus_shared.bus.keys import read_key
from topicbus_shared.bus.remote import Route, route_of
from topicbus_shared.bus.sockets import SendStatus, Socket
from topicbus_shared.config.home import Home

T = TypeVar("T")

_PONG_WAIT_S = 0.25
_REMOTE_OPEN_S = 5.0
_TRY_AGAIN_S = 0.2


class Connection:
    """Owns one socket to the leader, its signed channel, and the messages received but not yet read."""

    def __init__(self, home: Home, route: Route | None = None) -> None:
        self._route = route or route_of(home)
        self._home = home
        self._socket = Socket(zmq.DEALER, self._on_frames, self._on_disconnect)
        self._inbox: asyncio.Queue[BusMessage | TopicbusError] = asyncio.Queue()
        self._activity = asyncio.Event()  # Set when any frames arrive, or the connection ends.
        self._key = b""
        self._hello: list[bytes] = []
        self._channel: Channel | None = None
        self._ping_interval_s = 0.25
        self.refusal: ProtocolError | None = None  # The leader's own words, if it ended the connection.

    @property
    def epoch(self) -> int:
        assert self._channel is not None
        return self._channel.epoch

    @property
    def address(self) -> str:
        return self._route.address if self._route else ""

    async def open(self, timeout_s: float) -> None:
        """Connects and completes the handshake. Over TCP, a fixed timeout replaces `timeout_s`."""
        if route := self._route:
            self._key, timeout_s = handshake.machine_key(route.secret, route.leader_key), _REMOTE_OPEN_S
            self._socket.use_curve(route.address, route.secret, route.leader_key)
            self._socket.connect(f"tcp://{route.address}")
        elif self._home.socket.exists() and (key := read_key(self._home.bus_key)):
            self._key = key
            self._socket.connect(f"ipc://{self._home.socket}")
        else:
            raise self._no_leader_error()
        self._hello = handshake.hello(self._key)
        self._socket.send(self._hello)
        if not await wait_for_event(self._activity, timeout_s):
            raise (
                self._no_leader_error()
                if route
                else Unreachable("The leader does not answer. See `topicbus status`.")
            )
        if self._channel is None:
            await self.receive()  # The handshake failed, so this raises its error.

    def send(self, message: BusMessage) -> None:
        """Queues a message without waiting. If that fails, the connection ends and `receive` raises."""
        assert self._channel is not None
        if self._socket.send(self._channel.seal(codec.encode(message))) is not SendStatus.QUEUED:
            self._fail(Unreachable("The leader takes no more messages. See `topicbus status`."))

    async def receive(self) -> BusMessage:
        """Waits for the next message. Once the connection has ended, every call raises the cause."""
        received = await self._inbox.get()
        if isinstance(received, TopicbusError):
            self._inbox.put_nowait(received)
            raise received
        return received

    async def request(self, message: BusMessage, reply: type[T]) -> T:
        self.send(message)
        return await self.expect(reply)

    async def expect(self, reply: type[T]) -> T:
        """Receives the next message, and raises unless it is a `reply`."""
        received = await self.receive()
        if not isinstance(received, reply):
            raise from_refusal(
                ProtocolError(RefusalReason.INCOMPATIBLE, f"it answered with {codec.kind_of(received)}")
            )
        return received

    async def keep_alive(self, on_silence: Callable[[float], Awaitable[object]] | None = None) -> None:
        """Pings until cancelled. An unanswered ping calls `on_silence` with that ping's loop time."""
        while True:
            self._activity.clear()
            sent_at = asyncio.get_running_loop().time()
            self.send(Ping(vigilant=on_silence is not None))
            if not await wait_for_event(self._activity, _PONG_WAIT_S) and on_silence:
                await on_silence(sent_at)
            # The jitter spreads followers' pings out, so that one of them soon notices a frozen leader.
            await asyncio.sleep(self._ping_interval_s * random.uniform(0.75, 1))

    async def wait_for_silence(self, limit_s: float) -> None:
        """Pings until one goes unanswered for `limit_s`. Raises if the connection ends."""
        while True:
            self._activity.clear()
            self.send(Ping(vigilant=False))
            if not await wait_for_event(self._activity, limit_s):
                return
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_PONG_WAIT_S):
                    await self.receive()

    def close(self) -> None:
        self._socket.close()

    def _on_frames(self, frames: list[bytes]) -> None:
        self._activity.set()
        try:
            if self._channel is None:
                self._channel = handshake.finish(self._key, self._hello, frames)
                return
            handshake.raise_if_refusal(frames)
            header, body = self._channel.open(frames)
            message = codec.MESSAGES.decode(body)
            if isinstance(message, Registered):
                self._channel.generation = message.generation
            if isinstance(message, Refused):
                raise ProtocolError(message.reason, message.detail)
            self._channel.require_current(header)
        except ProtocolError as error:
            self.refusal = error
            self._fail(from_refusal(error))
            return
        if isinstance(message, Pong):
            self._ping_interval_s = message.interval_s
        else:
            self._inbox.put_nowait(message)

    def _on_disconnect(self) -> None:
        if self._socket.was_denied:
            self._fail(
                UnknownMachineKey(
                    "This machine's key is revoked or unknown. `topicbus invite --name NAME` makes another."
                )
            )
        elif self._channel is None:
            self._fail(self._no_leader_error())
        else:
            self._fail(Unreachable("The connection to the leader closed."))

    def _no_leader_error(self) -> Unreachable:
        if self._route:
            return Unreachable(
                f"No leader answers at {self._route.address}. Check its `listen` setting and the network."
            )
        return Unreachable("No leader is running. Start one with `topicbus leader`.")

    def _fail(self, error: TopicbusError) -> None:
        self._inbox.put_nowait(error)
        self._activity.set()
        self.close()


@contextlib.asynccontextmanager
async def connect(
    home: Home, timeout_s: float = 5.0, route: Route | None = None
) -> AsyncIterator[Connection]:
    """Opens a connection to the home's leader for the length of the block."""
    route = route or route_of(home)
    opening = _open_any(home, route) if route and route.others else _open(home, route, timeout_s)
    with contextlib.closing(await opening) as connection:
        yield connection


async def _open(home: Home, route: Route | None, timeout_s: float) -> Connection:
    connection = Connection(home, route)
    try:
        await connection.open(timeout_s)
    except BaseException:
        connection.close()
        raise
    return connection


async def _open_any(home: Home, route: Route) -> Connection:
    """Tries every address at once, since only the machine that leads answers, and a dead one is silent."""
    addresses = list(dict.fromkeys((route.address, *route.others)))
    errors: dict[str, TopicbusError] = {}
    opened: list[Connection] = []

    async def keep_trying(address: str) -> None:
        while True:
            try:
                opened.append(await _open(home, replace(route, address=address, others=()), 0))
                return
            except TopicbusError as error:
                errors[address] = error
            if len(errors) == len(addresses):
                return
            await asyncio.sleep(_TRY_AGAIN_S)  # It may take over while a silent one is still waited for.

    try:
        await race(*map(keep_trying, addresses))
        if opened:
            return opened.pop()
    finally:
        for surplus in opened:
            surplus.close()
    answered = (error for error in errors.values() if type(error) is not Unreachable)
    raise next(answered, None) or Unreachable(
        f"No leader answers at {' or '.join(addresses)}. Check its `listen` setting and the network."
    )
