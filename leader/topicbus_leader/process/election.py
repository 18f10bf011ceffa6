"""Getting to lead: the lock, waiting for it as a warm standby, and telling others who holds it."""

import asyncio
import contextlib
import logging
import os

import msgspec

from topicbus_protocol.messages import Standby
from topicbus_shared.base.errors import TopicbusError
from topicbus_shared.base.files import Lock, inode, write_atomically
from topicbus_shared.base.waiting import race
from topicbus_shared.bus.connection import connect
from topicbus_shared.config.home import Home
from topicbus_shared.process.birth import own_birth
from topicbus_shared.process.frozen_leader import PROBE_S, end_if_frozen
from topicbus_shared.process.leader_record import LeaderRecord

log = logging.getLogger(__name__)

_POLL_S = 0.01
_PROMOTED_PATIENCE_S = 0.5  # For a dying leader to let go. A promoted leader never stays as a standby.


class LeaderLock:
    def __init__(self, home: Home, *, promoted: bool) -> None:
        self._home = home
        self._promoted = promoted
        self._birth = own_birth()
        self._lock = Lock(home.leader_lock)
        self._inode: int | None = None

    @property
    def taken(self) -> bool:
        return self._inode is not None

    async def wait(self, frozen_after_s: float) -> None:
        """Returns with the seat taken, unless this leader was promoted and another has it."""
        if self._try_take():
            return
        if self._promoted:
            await race(self._poll(), asyncio.sleep(_PROMOTED_PATIENCE_S))
        else:
            log.info("Another leader is running; waiting as a standby (pid %d)", os.getpid())
            await race(self._poll(), self._watch(frozen_after_s))

    def announce(self, epoch: int | None) -> None:
        record = LeaderRecord(self._birth, self._promoted, epoch)
        try:
            write_atomically(self._home.leader_record, msgspec.json.encode(record), durable=False)
        except OSError as error:
            log.warning("Cannot write %s: %s", self._home.leader_record, error.strerror)

    def require_intact(self) -> None:
        """A lock on a deleted file keeps nobody out."""
        if inode(self._home.leader_lock) != self._inode:
            raise TopicbusError(
                f"{self._home.leader_lock} was removed, so this leader stops. Start it again."
            )

    def leave(self) -> None:
        if self.taken and inode(self._home.leader_lock) == self._inode:
            self._home.leader_record.unlink(missing_ok=True)
        self._lock.release()

    def _try_take(self) -> bool:
        if self._lock.try_acquire():
            self._inode = inode(self._home.leader_lock)
            self.announce(None)
        return self.taken

    async def _poll(self) -> None:
        while not self._try_take():
            await asyncio.sleep(_POLL_S)

    async def _watch(self, frozen_after_s: float) -> None:
        """Makes this standby known to the leader, and ends a leader that freezes."""
        while True:
            with contextlib.suppress(TopicbusError):
                async with connect(self._home, PROBE_S) as connection:
                    connection.send(Standby(os.getpid()))
                    await race(
                        connection.receive(),
                        connection.keep_alive(lambda since: end_if_frozen(self._home, frozen_after_s, since)),
                    )
            await end_if_frozen(self._home, frozen_after_s)
            await asyncio.sleep(0.05)
