"""Becoming the one follower of a workspace."""

import asyncio
import logging
from pathlib import Path

from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.files import Lock
from topicbus_shared.journal.ownership import already_followed, recorded_owner
from topicbus_shared.process.birth import Liveness, liveness

log = logging.getLogger(__name__)

_POLL_S = 0.02
_PATIENCE_S = {
    Liveness.ALIVE: 0.5,  # It may have been killed a moment ago.
    Liveness.UNVERIFIABLE: 8.0,  # It may be dead, with the leader holding the lock to recover it.
}


async def take_lock(lock: Lock, directory: Path, name: str) -> None:
    """Waits out a recovery by the leader, but not another follower."""
    loop = asyncio.get_running_loop()
    began, told = loop.time(), False
    while not lock.try_acquire():
        waited_s = loop.time() - began
        owner = recorded_owner(directory)
        if owner is not None and waited_s > _PATIENCE_S.get(liveness(owner), float("inf")):
            raise Rejected(already_followed(name, owner.pid))
        if waited_s > 2 and not told:
            log.info("Waiting for another process to let go of this workspace's journal")
            told = True
        await asyncio.sleep(_POLL_S)
