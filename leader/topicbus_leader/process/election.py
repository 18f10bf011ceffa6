"""Election: deciding which process leads a home.

The rules:

1. Whoever holds the kernel's lock on `leader.lock` leads. The lock ends with its holder, so there is no
   lease to time out and a dead leader never blocks the next.
2. `leader.json` tells observers who that is and whether it is ready. It is only a hint.
3. A leader that was started by hand waits for the lock as a standby. Meanwhile it pings the leader, and kills
   one that has frozen, since a frozen process would keep the lock for ever.
4. A leader that a follower started ("promoted") never waits as a standby, and makes way for one that does.
5. If the lock's file is deleted, two processes can each hold a lock. So a leader stops when its file has
   gone, and every commit checks that the store's epoch is still its own (`store/leader_state.py`).
"""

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
from topicbus_shared.process.build import RUNNING_BUILD
from topicbus_shared.process.frozen_leader import PROBE_S, end_if_frozen
from topicbus_shared.process.leader_record import LeaderRecord

log = logging.getLogger(__name__)

_POLL_S = 0.01
_PROMOTED_WAIT_S = 0.5  # Long enough for a dying leader to let go of the lock.


class LeaderLock:
    """Owns this process's hold on the leader lock, and the record that tells others of it."""

    def __init__(self, home: Home, *, promoted: bool) -> None:
        self._home = home
        self._promoted = promoted
        self._birth = own_birth()
        self._lock = Lock(home.leader_lock)
        self._inode: int | None = None

    @property
    def is_held(self) -> bool:
        return self._inode is not None

    async def acquire(self, frozen_after_s: float) -> None:
        """Waits for the lock. A promoted leader soon gives up, so check `is_held` afterwards."""
        if self._try_acquire():
            return
        if self._promoted:
            await race(self._poll(), asyncio.sleep(_PROMOTED_WAIT_S))
        else:
            log.info("Another leader is running; waiting as a standby (pid %d)", os.getpid())
            await race(self._poll(), self._watch_leader(frozen_after_s))

    def announce(self, epoch: int | None) -> None:
        """Writes the leader's record. No epoch means that it is starting or stopping."""
        record = LeaderRecord(self._birth, self._promoted, epoch, RUNNING_BUILD)
        try:
            write_atomically(self._home.leader_record, msgspec.json.encode(record), durable=False)
        except OSError as error:
            log.warning("Cannot write %s: %s", self._home.leader_record, error.strerror)

    def require_intact(self) -> None:
        """Raises if the lock's file was removed, since a lock on a deleted file keeps nobody out."""
        if inode(self._home.leader_lock) != self._inode:
            raise TopicbusError(
                f"{self._home.leader_lock} was removed, so this leader stops. Start it again."
            )

    def release(self) -> None:
        if self.is_held and inode(self._home.leader_lock) == self._inode:
            self._home.leader_record.unlink(missing_ok=True)
        self._lock.release()

    def _try_acquire(self) -> bool:
        if self._lock.try_acquire():
            self._inode = inode(self._home.leader_lock)
            self.announce(None)
        return self.is_held

    async def _poll(self) -> None:
        while not self._try_acquire():
            await asyncio.sleep(_POLL_S)

    async def _watch_leader(self, frozen_after_s: float) -> None:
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
