"""Each supervisor's connection: it is kept told of its assignments, and is asked what may be opened."""

import asyncio
import contextlib
import functools
import logging
import secrets
import time
from collections.abc import Callable
from typing import TypeVar

from topicbus_leader.bus.server import Peer
from topicbus_leader.store import assignments, hosts, signals, supervisors
from topicbus_leader.store.waiting import wait_until
from topicbus_leader.workspaces import assigned
from topicbus_protocol import codec
from topicbus_protocol.errors import ProtocolError, RefusalReason
from topicbus_protocol.messages import (
    Assignment,
    Assignments,
    BusMessage,
    Inventory,
    ListRepositories,
    Locate,
    Located,
    Refused,
    StartFailed,
    Supervise,
)
from topicbus_shared.base.waiting import race
from topicbus_shared.db.database import Database
from topicbus_shared.process.supervision import is_supervised

log = logging.getLogger(__name__)

T = TypeVar("T")

_ANSWER_S = 10.0
_RETURN_S = 4.0  # How long a request waits for a supervisor that has only just left.


class SupervisorConnections:
    """Owns the one connection of each machine's supervisor, and the questions that wait for its answer."""

    def __init__(self, db: Database, scope: str) -> None:
        self._db = db
        self._scope = scope
        self._peers: dict[str, Peer] = {}  # By machine.
        self._answers: dict[tuple[Peer, str], asyncio.Future[BusMessage | None]] = {}

    def __len__(self) -> int:
        return len(self._peers)

    async def serve(self, peer: Peer, request: Supervise) -> None:
        machine = peer.scope(self._scope)
        if earlier := self._peers.get(machine):  # A home's lock allows one, so that one is dead or cut off.
            earlier.send(
                Refused(RefusalReason.STALE_GENERATION, "this machine's supervisor has connected again")
            )
            earlier.close()
        name = hosts.name_of(self._db.read, machine)
        self._peers[machine], peer.label = peer, f"supervisor{name and '@'}{name}"
        try:
            if peer.is_joined:
                peer.addresses = hosts.addresses(self._db.read)
            first = assignments.for_supervisor(self._db.read, machine)
            peer.send(Assignments(first, peer.addresses or ()))  # The reply.
            await self._db.write("supervisor.arrive", lambda tx: supervisors.go_online(tx, machine, request))
            await race(self._send_changes(peer, machine, first), self._receive(peer, machine))
        finally:
            for (asked, _), answer in self._answers.items():
                if asked is peer and not answer.done():
                    answer.set_result(None)
            if self._peers.get(machine) is peer:
                del self._peers[machine]
                self._db.submit("supervisor.leave", lambda tx: supervisors.go_offline(tx, machine))

    async def inventories(self) -> dict[str, Inventory | None]:
        """Asks every known supervisor what may be opened. One that is offline or silent has None."""
        known = {supervisor.machine for supervisor in supervisors.every(self._db.read)}
        machines = sorted(known | {self._scope} if is_supervised() else known)
        answers = await asyncio.gather(
            *(self._ask(machine, ListRepositories, Inventory) for machine in machines)
        )
        return dict(zip(machines, answers, strict=True))

    async def locate(self, machine: str, directory: str) -> Located | None:
        return await self._ask(machine, functools.partial(Locate, directory=directory), Located)

    async def _ask(self, machine: str, question: Callable[[str], BusMessage], reply: type[T]) -> T | None:
        """Asks again if the supervisor is replaced meanwhile. Returns None if none answers."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_ANSWER_S):
                while peer := await self._connected(machine):
                    key = (peer, secrets.token_hex(8))
                    self._answers[key] = asyncio.get_running_loop().create_future()
                    try:
                        peer.send(question(key[1]))
                        if isinstance(answer := await self._answers[key], reply):
                            return answer
                    finally:
                        del self._answers[key]
        return None

    async def _connected(self, machine: str) -> Peer | None:
        record = supervisors.get(self._db.read, machine)
        is_parent = machine == self._scope and is_supervised()  # It connects only once this leader is ready.
        if is_parent or (record and (record.online or record.is_expected(time.time()))):
            await wait_until(self._db, signals.SUPERVISORS, lambda: machine in self._peers, _RETURN_S)
        return self._peers.get(machine)

    async def _send_changes(self, peer: Peer, machine: str, sent: tuple[Assignment, ...]) -> None:
        with self._db.watching(signals.ASSIGNMENTS) as changed:
            while True:
                changed.clear()
                if (current := assignments.for_supervisor(self._db.read, machine)) != sent:
                    peer.send(Assignments(sent := current))
                await changed.wait()

    async def _receive(self, peer: Peer, machine: str) -> None:
        while True:
            match message := await peer.receive():
                case Inventory() | Located():
                    if (answer := self._answers.get((peer, message.id))) and not answer.done():
                        answer.set_result(message)
                case StartFailed():
                    record = functools.partial(assigned.record_failure, machine=machine, failed=message)
                    await self._db.write("supervisor.failure", record)
                case _:
                    raise ProtocolError(
                        RefusalReason.UNEXPECTED, f"a supervisor cannot send {codec.kind_of(message)}"
                    )
