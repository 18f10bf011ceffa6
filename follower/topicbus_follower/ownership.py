"""Becoming the one follower of a workspace, and letting other processes see that it has registered."""

import asyncio
import logging
import math
import sqlite3
from pathlib import Path
from typing import assert_never

import msgspec

from topicbus_protocol.items import BirthIdentity
from topicbus_shared.base.errors import Rejected, StoreError
from topicbus_shared.base.files import Lock
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import memory
from topicbus_shared.journal.ownership import already_followed, recorded_owner
from topicbus_shared.journal.schema import journal_file, open_read_only
from topicbus_shared.process.birth import Liveness, liveness

log = logging.getLogger(__name__)

_POLL_S = 0.02
_LOG_AFTER_S = 2.0
# Where the journal's memory holds the birth identity of the last follower that registered.
_FOLLOWER_SCOPE, _REGISTERED_KEY = "follower", "registered"


async def acquire_journal_lock(lock: Lock, directory: Path, name: str) -> None:
    """Waits for the lock while the leader recovers the journal. Raises `Rejected` if a follower holds it."""
    loop = asyncio.get_running_loop()
    started_at, has_logged = loop.time(), False
    while not lock.try_acquire():
        waited_s = loop.time() - started_at
        owner = recorded_owner(directory)
        if owner is not None and waited_s > _lock_timeout_s(liveness(owner)):
            raise Rejected(already_followed(name, owner.pid))
        if waited_s > _LOG_AFTER_S and not has_logged:
            log.info("Waiting for another process to release this workspace's journal")
            has_logged = True
        await asyncio.sleep(_POLL_S)


def record_registration(tx: Tx, birth: BirthIdentity) -> None:
    """Stores that this follower has registered with a leader, for `has_registered` to read."""
    memory.remember(tx, _FOLLOWER_SCOPE, _REGISTERED_KEY, msgspec.json.encode(birth).decode())


def has_registered(directory: Path, pid: int) -> bool:
    """Checks whether the follower with this pid has registered, by reading its journal in `directory`.

    The journal is asked and not the leader, which tells a joined machine nothing about workspaces. False
    means only "not known": the journal may not exist yet, and an older follower stores no such record.
    """
    try:
        with open_read_only(journal_file(directory)) as journal:
            stored = memory.recall(journal, _FOLLOWER_SCOPE, _REGISTERED_KEY)
    except (StoreError, sqlite3.Error):
        return False
    if not stored:
        return False
    birth = msgspec.json.decode(stored, type=BirthIdentity)
    return birth.pid == pid and liveness(birth) is not Liveness.DEAD  # A dead follower may have had this pid.


def _lock_timeout_s(owner: Liveness) -> float:
    """Chooses how long to wait for the lock, given the state of the journal's last follower."""
    match owner:
        case Liveness.ALIVE:
            return 0.5  # It may have been killed a moment ago.
        case Liveness.UNVERIFIABLE:
            return 8.0  # It may be dead, with the leader holding the lock to recover its journal.
        case Liveness.DEAD:
            return math.inf  # So the leader holds the lock, and releases it when the recovery is done.
        case _:
            assert_never(owner)
