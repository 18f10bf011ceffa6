"""The supervisors that have ever connected, one for each machine."""

from msgspec import Struct

from topicbus_leader.store import assignments, signals
from topicbus_leader.store.rows import from_row
from topicbus_protocol.messages import Supervise
from topicbus_shared.db.transaction import Reader, Tx

RETURN_S = 10.0  # A supervisor that is replacing itself, or finding the next leader, is back within this.


class SupervisorRecord(Struct, frozen=True):
    machine: str  # Its scope: see `hosts.py`.
    build: str
    pid: int
    up_command: str
    offline_since: float | None

    @property
    def online(self) -> bool:
        return self.offline_since is None

    def is_expected(self, now: float) -> bool:
        """Checks that it left so recently that it may be just about to connect again."""
        return self.offline_since is not None and abs(now - self.offline_since) < RETURN_S


def get(db: Reader, machine: str) -> SupervisorRecord | None:
    row = db.execute("SELECT * FROM supervisors WHERE machine = ?", (machine,)).fetchone()
    return from_row(row, SupervisorRecord) if row else None


def keeper_of(db: Reader, workspace_id: str) -> SupervisorRecord | None:
    """Finds the supervisor that would start this workspace. /branch assigns it even if none has ever run."""
    assignment = assignments.get(db, workspace_id)
    return get(db, assignment.machine) if assignment else None


def every(db: Reader) -> list[SupervisorRecord]:
    return [
        from_row(row, SupervisorRecord) for row in db.execute("SELECT * FROM supervisors ORDER BY machine")
    ]


def go_online(tx: Tx, machine: str, request: Supervise) -> None:
    tx.db.execute("DELETE FROM supervisors WHERE machine = ?", (machine,))
    tx.db.execute(
        "INSERT INTO supervisors VALUES (?, ?, ?, ?, NULL)",
        (machine, request.build, request.pid, request.up_command),
    )
    _wake(tx, machine)


def go_offline(tx: Tx, machine: str | None = None) -> None:
    """Takes one machine's supervisor offline, or all of them."""
    for supervisor in every(tx.db):
        if supervisor.online and machine in (None, supervisor.machine):
            query = "UPDATE supervisors SET offline_since = ? WHERE machine = ?"
            tx.db.execute(query, (tx.now, supervisor.machine))
            _wake(tx, supervisor.machine)


def forget(tx: Tx, machine: str) -> None:
    """Drops the supervisor of a machine that is not expected back."""
    tx.db.execute("DELETE FROM supervisors WHERE machine = ?", (machine,))
    _wake(tx, machine)


def _wake(tx: Tx, machine: str) -> None:
    tx.wake(signals.SUPERVISORS)
    tx.wake(signals.RECORDS)
    for assignment in assignments.of_machine(tx.db, machine):
        tx.wake(signals.workspace(assignment.workspace_id))
