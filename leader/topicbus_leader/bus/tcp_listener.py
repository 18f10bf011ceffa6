"""The TCP socket for other machines. CURVE encrypts it, and only a key on record gets through."""

import asyncio
import contextlib
import functools
import logging
import time

import zmq

from topicbus_leader.bus.server import REVOKED, BusServer
from topicbus_leader.model.problems import Job, Problems
from topicbus_leader.store import hosts, machines, signals
from topicbus_leader.store.machines import Machine
from topicbus_protocol import handshake
from topicbus_shared.base.errors import StoreLost
from topicbus_shared.base.waiting import Backoff
from topicbus_shared.bus.sockets import PeerKeySocket, Socket
from topicbus_shared.db.database import Database

log = logging.getLogger(__name__)

_LISTENING = Job("listening")
_CHECK_HOSTS_S = 0.5  # A host enrols in another process, which raises no signal here.
_ZAP = "inproc://zeromq.zap.01"  # Where ZeroMQ asks whether a key may connect.


class TcpListener:
    """Owns the TCP socket and its authenticator. What they receive goes to the same `BusServer`."""

    def __init__(self, db: Database, server: BusServer, address: str, secret: bytes) -> None:
        self._db = db
        self._server = server
        self._address = address
        self._secret = secret
        self._hosts: dict[bytes, Machine] = {}  # Those found lately. Each lookup costs two round trips.

    async def run(self, problems: Problems) -> None:
        with (
            contextlib.closing(Socket(zmq.REP, self._authenticate, lambda: None)) as self._zap,
            contextlib.closing(
                PeerKeySocket(zmq.ROUTER, self._on_frames, self._server.on_disconnect)
            ) as self._socket,
        ):
            self._socket.use_curve(self._address, self._secret)
            # The authenticator is bound first: without one, ZeroMQ would let nobody in.
            for socket, endpoint in ((self._zap, _ZAP), (self._socket, f"tcp://{self._address}")):
                await _bind(socket, endpoint, problems)
            log.info("Listening for other machines on %s", self._address)
            if not hosts.every(self._db.read):
                await asyncio.Event().wait()
            while True:
                await asyncio.sleep(_CHECK_HOSTS_S)
                self._hosts.clear()
                self._server.spread_addresses(hosts.addresses(self._db.read))

    def _authenticate(self, request: list[bytes]) -> None:
        """Answers a ZAP request, whose frames 3, 5 and 6 are the address, the mechanism and the key."""
        try:
            is_known = request[5] == b"CURVE" and self._find(request[6]) is not None
        except StoreLost:
            return  # The epoch is ending. A refusal would tell a good key that it is revoked.
        if not is_known:
            log.warning("Refused a key that is not on record, from %s", request[3].decode(errors="replace"))
        verdict = [b"200", b"", request[6].hex().encode()] if is_known else [b"400", b"unknown key", b""]
        self._zap.send([*request[:2], *verdict, b""])

    def _on_frames(self, keyed_frames: list[bytes]) -> None:
        # Looked up for every message, so that a revoked key is cut off in the middle of its connection.
        try:
            machine = self._find(bytes.fromhex(keyed_frames[0].decode()))
        except StoreLost:
            return
        if machine:
            self._server.handle_frames(
                self._socket,
                keyed_frames[1:],
                machine,
                functools.partial(handshake.machine_key, self._secret, machine.public_key),
            )
        else:
            self._socket.send([keyed_frames[1], *handshake.refusal(REVOKED)])

    def _find(self, public_key: bytes) -> Machine | None:
        if (removed := self._db.signal(signals.HOST_REMOVED)).is_set():
            removed.clear()
            self._hosts.clear()
        machine = self._hosts.get(public_key) or machines.find(self._db.read, public_key, time.time())
        if machine and machine.is_host:
            self._hosts[public_key] = machine
        return machine


async def _bind(socket: Socket, endpoint: str, problems: Problems) -> None:
    backoff = Backoff(0.05, 5)
    while True:
        try:
            socket.bind(endpoint)
        except zmq.ZMQError as error:
            problems.report(_LISTENING, f"Cannot listen on {endpoint}: {error.strerror}. Check `listen`.")
            await asyncio.sleep(backoff.next())
        else:
            problems.clear(_LISTENING)
            return
