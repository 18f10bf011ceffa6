"""The bus server. It does handshakes, verifies envelopes, answers pings and runs a task for each peer."""

import asyncio
import itertools
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable
from pathlib import Path

import zmq

from topicbus_leader.bus.relay import Relay
from topicbus_leader.bus.tap import Taps
from topicbus_leader.model.notes import Note, NoteKind
from topicbus_leader.model.problems import Job, Problems
from topicbus_leader.store.machines import Machine
from topicbus_protocol import codec, handshake
from topicbus_protocol.envelope import Channel, Header
from topicbus_protocol.errors import ProtocolError, RefusalReason
from topicbus_protocol.messages import BusMessage, Ping, Pong, Refused, Register
from topicbus_shared.base.errors import Rejected, StoreError
from topicbus_shared.base.files import inode
from topicbus_shared.base.waiting import wait_for_event
from topicbus_shared.bus.sockets import SendStatus, Socket
from topicbus_shared.config.home import Home, make_private
from topicbus_shared.process.open_files import file_limit, free_descriptors

log = logging.getLogger(__name__)

MAX_PEERS = 2048
MAX_MACHINE_PEERS = 256
MAX_UNREAD = 256  # Messages from one peer that wait for its task.
SILENT_SWEEPS = 10  # A sweep takes a second. Counting sweeps leaves out time in which the leader stalled.
AMPLE_FILE_LIMIT = 2 * MAX_PEERS  # Under a lower limit, descriptors could run out before peers do.

_ADMITTING = Job("admitting followers")
_REFUSAL_SHOWN_S = 3.0  # A refused follower that still waits has asked again by then.

REVOKED = ProtocolError(
    RefusalReason.REJECTED, "This machine's key was revoked. `topicbus invite --name NAME` makes another."
)


class Peer:
    """One connection whose handshake has begun. It owns the channel's counters and the unread messages."""

    def __init__(
        self,
        server: "BusServer",
        socket: Socket,
        route: bytes,
        channel: Channel,
        label: str,
        machine: Machine | None,
    ) -> None:
        self._server = server
        self.socket = socket
        self.machine = machine  # None if it holds this home's own bus key.
        self.addresses: tuple[str, ...] | None = None  # The hosts', if it is told them when it connects.
        self.route = route
        self.channel = channel
        self.label = label
        self.aliases: frozenset[str] = frozenset()  # What a tap's filter may call it.
        self.inbox: asyncio.Queue[BusMessage] = asyncio.Queue(MAX_UNREAD)
        self.task: asyncio.Task[None] | None = None
        self.silent_sweeps = 0
        self.is_tap = self.is_vigilant = self.has_spoken = False

    @property
    def is_joined(self) -> bool:
        """Checks that it is on a machine which cannot lead, and so may serve only its own workspaces."""
        return self.machine is not None and not self.machine.is_host

    def scope(self, leader_scope: str) -> str:
        """Gives the `machine` of the workspaces that are on this peer's machine."""
        return self.machine.name if self.machine else leader_scope

    def send(self, message: BusMessage) -> None:
        self._server.send(self, message)

    async def receive(self) -> BusMessage:
        return await self.inbox.get()

    def refuse(self, error: ProtocolError) -> None:
        level = logging.INFO if error.reason == RefusalReason.REJECTED else logging.WARNING
        log.log(level, "Refused %s: %s", self.label, error)
        self.send(Refused(error.reason, error.detail))

    def close(self) -> None:
        self._server.drop(self, "the leader closed it")


class BusServer:
    """Owns the Unix socket and every peer, including those that come through the TCP listener."""

    def __init__(self, home: Home, key: bytes, taps: Taps) -> None:
        self._home = home
        self._key = key
        self.taps = taps
        self._socket = Socket(zmq.ROUTER, self._on_frames, self.on_disconnect)
        self._bound: dict[Path, int | None] = {}  # The inode of each socket's file.
        self._file_limit = file_limit()
        self._relay: Relay | None = None
        self._refused_at = 0.0  # When a follower was last refused for lack of descriptors.
        self.problems = Problems()
        self._peers: dict[tuple[Socket, bytes], Peer] = {}
        self._dropped: deque[bytes] = deque(
            maxlen=64
        )  # A late message from one of these is not worth a warning.
        self._numbers = itertools.count(1)
        self._someone_left = asyncio.Event()
        self._epoch = 0  # While this is 0, every hello is told to try again later.
        self.not_ready_reason: Callable[[], str | None] = lambda: None
        self._start: Callable[[Peer], asyncio.Task[None]] | None = None

    def listen(self) -> None:
        """Binds the socket, and binds it again if its file was removed."""
        public = self._home.socket
        own = public if self._file_limit >= AMPLE_FILE_LIMIT else public.with_name("zmq.sock")
        for path in dict.fromkeys((own, public)):
            if path in self._bound:
                if inode(path) == self._bound[path]:
                    continue
                log.warning("%s was removed; making it again", path)
            make_private(path.parent)
            if path == own:
                self._socket.bind(f"ipc://{path}")
            else:
                self._close_relay()
                self._relay = Relay(public, own)
            self._bound[path] = inode(path)

    async def serve(self, epoch: int, handle: Callable[[Peer], Awaitable[None]]) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                self._start = lambda peer: group.create_task(self._run_peer(peer, handle))
                self._epoch = epoch
                try:
                    await self._sweep()
                finally:
                    self._epoch = 0
        finally:
            self._peers.clear()

    def close(self) -> None:
        self._close_relay()
        self._socket.close()

    def send(self, peer: Peer, message: BusMessage) -> None:
        body = codec.encode(message)
        sent = peer.socket.send([peer.route, *peer.channel.seal(body)])
        if not peer.is_tap:
            header = Header(peer.channel.epoch, peer.channel.generation, peer.channel.sent)
            self.taps.show("out", peer.label, peer.aliases, header, len(body), message)
        # A peer that has stopped reading is dropped. Its streams are resent when it is back.
        if sent is SendStatus.GONE:
            self.drop(peer, "it closed the connection")
        elif sent is SendStatus.FULL and not peer.is_tap:
            self.drop(peer, "it stopped reading")

    def drop(self, peer: Peer, why: str) -> None:
        if self._peers.get((peer.socket, peer.route)) is peer:
            del self._peers[peer.socket, peer.route]
            self._dropped.append(peer.route)
            if peer.has_spoken and not peer.is_tap:
                self.taps.show_note(Note(NoteKind.DISCONNECT, why), peer.label, peer.aliases)
            if peer.task is not None and peer.task is not asyncio.current_task():
                peer.task.cancel()

    def disconnect_machine(self, machine: Machine) -> None:
        for peer in [other for other in self._peers.values() if other.machine == machine]:
            peer.refuse(REVOKED)
            peer.close()

    def spread_addresses(self, addresses: tuple[str, ...]) -> None:
        """Has each peer that lacks one of these connect again, since the reply to that lists them."""
        for peer in list(self._peers.values()):
            if peer.addresses is not None and not set(addresses) <= set(peer.addresses):
                peer.send(Refused(RefusalReason.STALE_GENERATION, "another machine can now lead"))
                peer.close()

    def _close_relay(self) -> None:
        if self._relay is not None:
            self._relay.close()

    def _has_room_for_follower(self) -> bool:
        """A follower stays, so it must leave descriptors for commands, probes and calls to Telegram."""
        return self._relay is None or free_descriptors() >= max(24, self._file_limit // 8)

    def _refuse_follower(self, peer: Peer) -> None:
        cause = (
            f"The leader is near its limit of {self._file_limit} open files, so it admits no more followers. "
            f"Stop one, or restart the leader with a hard limit of {AMPLE_FILE_LIMIT} or more "
            "(`ulimit -Hn`, or systemd's LimitNOFILE)."
        )
        self.problems.report(_ADMITTING, cause)
        self._refused_at = time.monotonic()
        peer.send(Refused(RefusalReason.BUSY, cause))
        peer.close()

    async def _run_peer(self, peer: Peer, handle: Callable[[Peer], Awaitable[None]]) -> None:
        try:
            await handle(peer)
        except ProtocolError as error:
            peer.refuse(error)
        except Rejected as error:
            peer.refuse(ProtocolError(RefusalReason.REJECTED, str(error)))
        except StoreError:
            self._epoch = 0  # This ends every peer's task, and no further one can start.
            raise
        except Exception:
            log.exception("Dropped %s after an unexpected error", peer.label)
        finally:
            self.drop(peer, "the leader was done with it")

    async def _sweep(self) -> None:
        """Drops the peers that have left or have gone silent."""
        loop = asyncio.get_running_loop()
        due = loop.time() + 1
        while True:
            if await wait_for_event(self._someone_left, due - loop.time()):
                # ZeroMQ does not say who left. But a moment later a send to them fails, and drops them.
                await asyncio.sleep(0.02)
                self._someone_left.clear()
                for peer in list(self._peers.values()):
                    self.send(peer, self._pong(peer))
            if loop.time() >= due:
                due = loop.time() + 1
                if time.monotonic() - self._refused_at > _REFUSAL_SHOWN_S:
                    self.problems.clear(_ADMITTING)
                for peer in list(self._peers.values()):
                    peer.silent_sweeps += 1
                    if peer.silent_sweeps > SILENT_SWEEPS and not peer.is_tap:
                        self.drop(peer, f"it was silent for {SILENT_SWEEPS} s")

    def _pong(self, peer: Peer) -> Pong:
        # Peers that would replace a frozen leader share four pings a second: enough to notice, and cheap.
        if not peer.is_vigilant:
            return Pong(interval_s=5.0)
        vigilant = (other for other in self._peers.values() if other.is_vigilant)
        # Counting stops at the 20 that make it 5 s, or each ping would cost more the more peers there are.
        return Pong(interval_s=max(1, len(list(itertools.islice(vigilant, 20)))) / 4)

    def on_disconnect(self) -> None:
        self._someone_left.set()

    def _on_frames(self, routed: list[bytes]) -> None:
        self.handle_frames(self._socket, routed, None, lambda: self._key)

    def handle_frames(
        self, socket: Socket, routed: list[bytes], machine: Machine | None, key: Callable[[], bytes]
    ) -> None:
        route, frames = routed[0], routed[1:]
        if not self._epoch:
            starting = ProtocolError(
                RefusalReason.STARTING, self.not_ready_reason() or "it is starting or stopping"
            )
            socket.send([route, *handshake.refusal(starting)])
        elif peer := self._peers.get((socket, route)):
            if peer.machine == machine:
                self._on_envelope(peer, frames)
            else:
                self.drop(peer, "another key took over its route")
        else:
            try:
                challenge, channel = self._accept(frames, machine, key())
            except ProtocolError as error:
                level = logging.DEBUG if route in self._dropped else logging.WARNING
                log.log(level, "Refused an unknown peer: %s", error)
                self.taps.show("in", "unknown", frozenset(), None, sum(map(len, frames)), None, error)
                socket.send([route, *handshake.refusal(error)])
            else:
                label = f"{(machine and machine.name) or 'peer'}-{next(self._numbers)}"
                self._peers[socket, route] = Peer(self, socket, route, channel, label, machine)
                socket.send([route, *challenge])

    def _accept(
        self, frames: list[bytes], machine: Machine | None, key: bytes
    ) -> tuple[list[bytes], Channel]:
        if frames[:1] != [handshake.HELLO]:
            raise ProtocolError(RefusalReason.NO_SESSION, "this connection has no handshake")
        accepted = handshake.accept(key, frames, self._epoch)
        if len(self._peers) >= MAX_PEERS:
            raise ProtocolError(RefusalReason.BUSY, f"{MAX_PEERS} peers are connected")
        others = (other.machine == machine for other in self._peers.values())
        if machine and not machine.is_host and sum(others) >= MAX_MACHINE_PEERS:
            raise ProtocolError(RefusalReason.BUSY, f"this machine has {MAX_MACHINE_PEERS} connections")
        return accepted

    def _on_envelope(self, peer: Peer, frames: list[bytes]) -> None:
        header = message = None
        size = sum(map(len, frames))
        try:
            header, body = peer.channel.open(frames)
            size = len(body)
            message = codec.MESSAGES.decode(body)
            if not isinstance(message, Ping):  # A ping may cross the reply that gives the generation.
                peer.channel.require_current(header)
                if peer.inbox.full():
                    raise ProtocolError(RefusalReason.BUSY, f"{MAX_UNREAD} of its messages are still unread")
        except ProtocolError as error:
            self.taps.show("in", peer.label, peer.aliases, header, size, message, error)
            peer.refuse(error)
            return
        peer.silent_sweeps = 0
        if not peer.has_spoken:  # Only now has it proved that it holds the key.
            peer.has_spoken = True
            if isinstance(message, Register):  # It gets its slot only once this is accepted.
                peer.aliases = frozenset({message.name.casefold()})
            self.taps.show_note(Note(NoteKind.CONNECT, "authenticated"), peer.label, peer.aliases)
        if not peer.is_tap:
            self.taps.show("in", peer.label, peer.aliases, header, size, message)
        if isinstance(message, Ping):
            peer.is_vigilant = message.vigilant
            peer.send(self._pong(peer))
            return
        if isinstance(message, Register) and not self._has_room_for_follower():
            self._refuse_follower(peer)
            return
        peer.inbox.put_nowait(message)
        if peer.task is None and self._start is not None:
            peer.task = self._start(peer)
