"""The lease of a shared store. `process/candidate.py` has the rules. Only PostgreSQL changes it.

It has a row of its own. Each write locks the `leader` row, and a long one must not hold up a renewal:
the lease would run out, and the next leader would begin with the same write.
"""

import msgspec
from msgspec import Struct

from topicbus_leader.store.rows import from_row, to_json
from topicbus_protocol.items import BirthIdentity
from topicbus_shared.base.errors import StoreLost
from topicbus_shared.db.transaction import Reader

TAKEN_OVER = "Another leader has taken over the store."
_ENDS = "lease_ends = database_time() + lease_s"


class LeaseRecord(Struct, frozen=True):
    epoch: int
    holder: bytes | None  # A host's public key.
    birth: str | None  # Of the holder's process. None while the lease waits for a successor.
    lease_s: float
    lease_ends: float
    lacks_telegram: bool
    now: float  # By the database's clock, as `lease_ends` is.

    @property
    def process(self) -> BirthIdentity | None:
        return msgspec.json.decode(self.birth, type=BirthIdentity) if self.birth else None

    @property
    def is_held(self) -> bool:
        return self.birth is not None and self.now < self.lease_ends


def get(db: Reader) -> LeaseRecord:
    query = "SELECT epoch, lease.*, database_time() AS now FROM leader, lease"
    return from_row(db.execute(query).fetchone(), LeaseRecord)


def claim(db: Reader, seen: LeaseRecord, holder: bytes, birth: BirthIdentity, lease_s: float) -> bool:
    """Takes the lease and begins the next epoch, unless the lease has changed since it was `seen`."""
    query = (
        "UPDATE lease SET claimed_in = ?, holder = ?, birth = ?, lacks_telegram = 0, lease_s = ?, "
        "lease_ends = database_time() + ? WHERE lease_ends = ? AND (SELECT epoch FROM leader) = ?"
    )
    values = (seen.epoch + 1, holder, to_json(birth), lease_s, lease_s, seen.lease_ends, seen.epoch)
    if not db.execute(query, values).rowcount:
        return False
    # A holder that froze in the middle of a write still locks the epoch. This ends its session. It goes by
    # the table's locks, since the row's `xmax` names no session once a savepoint has updated the row.
    db.execute(
        "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid) "
        "WHERE relation = 'leader'::regclass AND mode = 'RowShareLock' AND datname = current_database() "
        "AND usename = current_user AND pid != pg_backend_pid()"
    )
    return db.execute("UPDATE leader SET epoch = epoch + 1 WHERE epoch = ?", (seen.epoch,)).rowcount == 1


def lock(db: Reader, epoch: int) -> None:
    """Begins every write. With a plain SELECT, an old leader could commit after a takeover."""
    if not db.execute("SELECT 1 FROM leader WHERE epoch = ? FOR UPDATE", (epoch,)).fetchone():
        raise StoreLost(TAKEN_OVER)


def renew(db: Reader, epoch: int, *, lacks_telegram: bool) -> bool:
    """Extends the lease. Returns whether this epoch still has it."""
    query = f"UPDATE lease SET {_ENDS}, lacks_telegram = ? WHERE claimed_in = ? AND birth IS NOT NULL"
    return db.execute(query, (lacks_telegram, epoch)).rowcount == 1


def release(db: Reader, epoch: int, successor: bytes | None) -> None:
    """Gives the lease up. A `successor` alone may take it, for as long as one lease lasts."""
    query = f"UPDATE lease SET holder = ?, birth = NULL, lacks_telegram = 0, {_ENDS} WHERE claimed_in = ?"
    db.execute(query, (successor, epoch))
