"""The supervisor's side of `topicbus restart`.

1. The installed build checks itself and the config, in this process's environment. If it objects, nothing
   has been stopped.
2. This process executes that build. So it keeps its pid, its children, its lock and the lifeline.
3. The new build starts a leader as a standby, and only then stops the old one.
4. It drains the followers, a few at a time, and starts each again when it has exited.

The command only sends `RESTART_SIGNAL` and reads `up.json`, so a restart goes on without it.
"""

import asyncio
import logging

import msgspec

from topicbus.supervisor import handover
from topicbus.supervisor.children import Children
from topicbus.supervisor.handover import Handover
from topicbus.supervisor.leader import LeaderKeeper
from topicbus.supervisor.process import Launcher
from topicbus.supervisor.systemd import SystemdNotifier
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.files import write_atomically
from topicbus_shared.base.waiting import wait_for_event
from topicbus_shared.config.home import Home
from topicbus_shared.process.birth import own_birth
from topicbus_shared.process.build import RUNNING_BUILD
from topicbus_shared.process.leader_record import current_leader
from topicbus_shared.process.supervisor_record import RESTART_SIGNAL, UpRecord, record_file

log = logging.getLogger(__name__)

_CHECK_TIMEOUT_S = 60


class Restarter:
    """Owns the state of a restart, and the record that shows it to other processes."""

    def __init__(
        self,
        home: Home,
        received: Handover,
        launcher: Launcher,
        leader: LeaderKeeper,
        children: Children,
        systemd: SystemdNotifier,
    ) -> None:
        self._home = home
        self._received = received
        self._launcher = launcher
        self._leader = leader
        self._children = children
        self._systemd = systemd
        self._birth = own_birth()
        self._restarts = received.restarts
        self._is_checking = False
        self._is_taking_over = received.restarts > 0
        self._failure = ""
        self._requested = asyncio.Event()
        asyncio.get_running_loop().add_signal_handler(RESTART_SIGNAL, self._requested.set)

    async def run(self) -> None:
        """Carries out each request for a restart. It does not return from one that succeeds."""
        while True:
            await self._requested.wait()
            self._requested.clear()
            self._restarts += 1
            self._is_checking, self._is_taking_over, self._failure = True, False, ""
            self.publish()
            try:
                await self._restart()
                self._failure = "`topicbus up` is stopping."
            except (Rejected, OSError) as error:
                self._failure = f"Nothing was restarted. {error}"
            log.warning("%s", self._failure)
            self._is_checking = False
            self.publish()

    def note_obstacle(self, failure: str) -> None:
        """Reports what holds up this build's taking over, if it is doing that. It keeps trying."""
        if self._is_taking_over and failure != self._failure:
            self._failure = failure
            self.publish()

    def note_ready(self) -> None:
        if self._is_taking_over:
            log.info("Restarted: the supervisor runs build %s", RUNNING_BUILD)
            self._is_taking_over, self._failure = False, ""
        self.publish()

    async def keep_record(self) -> None:
        """Keeps the record's list of processes current."""
        changed = self._launcher.changed
        while True:
            changed.clear()
            self.publish()
            await changed.wait()

    def publish(self) -> None:
        record = UpRecord(
            self._birth,
            RUNNING_BUILD,
            self._restarts,
            self._is_checking or (self._is_taking_over and not self._failure),
            self._failure,
            self._leader.pid,
            self._children.describe(),
        )
        try:
            write_atomically(record_file(self._home), msgspec.json.encode(record), durable=False)
        except OSError as error:
            log.warning("Cannot write %s: %s", record_file(self._home), error.strerror)

    async def _restart(self) -> None:
        self._require_own_leader()
        with handover.as_file(self._hand_over(), self._home.state) as file:
            check = self._launcher.start(["up", "--check-restart"], self._home.state, stdin=file.fileno())
        try:
            if not await wait_for_event(check.exited, _CHECK_TIMEOUT_S):
                raise Rejected(f"The installed code did not start within {_CHECK_TIMEOUT_S} s.")
        finally:
            await check.stop()
        if check.status != 0:
            if check.last_line.startswith(b"topicbus: "):  # It got as far as the check, which says why.
                raise Rejected(check.cause)
            raise Rejected(f"The installed code cannot take over; the log of `up` has more. {check.cause}")
        log.info("Restarting")
        self._launcher.flush()
        handover.execute_next_build(self._hand_over(), self._home.state, self._systemd.variables)

    def _require_own_leader(self) -> None:
        leader = current_leader(self._home)
        if leader and leader.birth.pid not in [process.pid for process in self._leader.hand_over()]:
            raise Rejected(
                f"The leader (pid {leader.birth.pid}) was not started by `topicbus up`, which cannot "
                "replace it. Stop that process, so that the leader of `up` takes over, and try again."
            )

    def _hand_over(self) -> Handover:
        return msgspec.structs.replace(
            self._received,
            restarts=self._restarts,
            leaders=self._leader.hand_over(),
            followers=self._children.hand_over(),
        )
