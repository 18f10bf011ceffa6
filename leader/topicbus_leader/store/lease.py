"""The lease in the `leader` row of a shared store. `process/candidate.py` has the rules.

Only PostgreSQL runs what changes it.
"""

import msgspec
from msgspec import Struct

from topicbus_leader.store.rows import from_row, to_json
from topicbus_protocol.items import BirthIdentity
from topicbus_shared.base.errors import StoreLost
from topicbus_shared.db.transaction import Reader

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
    return from_row(db.execute("SELECT *, database_time() AS now FROM leader").fetchone(), LeaseRecord)


def claim(db: Reader, seen: LeaseRecord, holder: bytes, birth: BirthIdentity, lease_s: float) -> bool:
    """Takes the lease and begins the next epoch, unless the lease has changed since it was `seen`."""
    # A holder that froze in the middle of a write still locks the row. This ends its session. It goes by
    # the table's locks, since the row's `xmax` names no session once a savepoint has updated the row.
    db.execute(
        "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid), leader "
        "WHERE relation = leader.tableoid AND datname = current_database() AND mode = 'RowShareLock' "
        "AND usename = current_user AND pid != pg_backend_pid() AND epoch = ? AND lease_ends = ?",
        (seen.epoch, seen.lease_ends),
    )
    query = (
        "UPDATE leader SET epoch = epoch + 1, holder = ?, birth = ?, lacks_telegram = 0, lease_s = ?, "
        "lease_ends = database_time() + ? WHERE epoch = ? AND lease_ends = ?"
    )
    values = (holder, to_json(birth), lease_s, lease_s, seen.epoch, seen.lease_ends)
    return db.execute(query, values).rowcount == 1


def lock(db: Reader, epoch: int) -> None:
    """Begins every write. With a plain SELECT, an old leader could commit after a takeover."""
    if not db.execute("SELECT 1 FROM leader WHERE epoch = ? FOR UPDATE", (epoch,)).fetchone():
        raise StoreLost("Another leader has taken over the store.")


def renew(db: Reader, *, lacks_telegram: bool) -> None:
    db.execute(f"UPDATE leader SET {_ENDS}, lacks_telegram = ?", (lacks_telegram,))


def release(db: Reader, epoch: int, successor: bytes | None) -> None:
    """Gives the lease up. A `successor` alone may take it, for as long as one lease lasts."""
    query = f"UPDATE leader SET holder = ?, birth = NULL, lacks_telegram = 0, {_ENDS} WHERE epoch = ?"
    db.execute(query, (successor, epoch))
