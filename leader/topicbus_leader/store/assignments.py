"""Assignments: the workspaces that each machine's supervisor keeps, until they are disconnected or deleted.

An assignment comes before its workspace's records, which the follower's first registration makes.
"""

from msgspec import Struct

from topicbus_leader.store import signals
from topicbus_leader.store.rows import from_row
from topicbus_protocol.messages import Assignment, AssignmentState
from topicbus_shared.base import ids
from topicbus_shared.db.transaction import Reader, Tx


class AssignmentRecord(Struct, frozen=True):
    workspace_id: str
    machine: str
    path: str
    name: str
    agent: str  # If empty, the machine's own options for that directory say what runs.
    asleep: bool  # Its follower has exited, and is not needed until the next delivery.
    has_registered: bool  # The follower that was started last has registered.
    failure: str  # Why the follower cannot be started, as the user was told.


def get(db: Reader, workspace_id: str) -> AssignmentRecord | None:
    row = db.execute("SELECT * FROM assignments WHERE workspace_id = ?", (workspace_id,)).fetchone()
    return from_row(row, AssignmentRecord) if row else None


def of_machine(db: Reader, machine: str) -> list[AssignmentRecord]:
    rows = db.execute("SELECT * FROM assignments WHERE machine = ?", (machine,))
    return [from_row(row, AssignmentRecord) for row in rows]


def for_supervisor(db: Reader, machine: str) -> tuple[Assignment, ...]:
    """Lists a machine's assignments as its supervisor is told them. Those with work are started first."""
    query = (
        "SELECT path, name, agent, asleep, offline_since IS NULL AND follower IS NOT NULL "
        "AND coalesce(CAST(json_extract(follower, '$.is_assigned') AS INTEGER), 0) = 0 "
        "FROM assignments LEFT JOIN links USING (workspace_id) WHERE machine = ? ORDER BY NOT EXISTS "
        "(SELECT 1 FROM turns WHERE workspace_id = assignments.workspace_id AND ended_at IS NULL), "
        "workspace_id"
    )
    return tuple(
        Assignment(path, name, agent, _state(asleep=asleep, is_followed=is_followed))
        for path, name, agent, asleep, is_followed in db.execute(query, (machine,))
    )


def id_of(machine: str, path: str, name: str) -> str:
    return ids.machine_scoped_id(machine, ids.workspace_id(path, name))


def assign(tx: Tx, machine: str, path: str, name: str, agent: str) -> str:
    """Makes or replaces the workspace's assignment, awake. Returns the workspace's id."""
    workspace_id = id_of(machine, path, name)
    tx.db.execute("DELETE FROM assignments WHERE workspace_id = ?", (workspace_id,))
    query = "INSERT INTO assignments VALUES (?, ?, ?, ?, ?, 0, 0, '')"
    tx.db.execute(query, (workspace_id, machine, path, name, agent))
    _changed(tx, workspace_id)
    return workspace_id


def remove(tx: Tx, workspace_id: str) -> None:
    if tx.db.execute("DELETE FROM assignments WHERE workspace_id = ?", (workspace_id,)).rowcount:
        _changed(tx, workspace_id)


def fall_asleep(tx: Tx, workspace_id: str) -> None:
    _set(tx, workspace_id, "asleep = 1, has_registered = 0")


def wake(tx: Tx, workspace_id: str) -> None:
    if tx.db.execute(
        "UPDATE assignments SET asleep = 0 WHERE workspace_id = ? AND asleep = 1", (workspace_id,)
    ).rowcount:
        _changed(tx, workspace_id)


def record_registration(tx: Tx, workspace_id: str) -> None:
    _set(tx, workspace_id, "asleep = 0, has_registered = 1, failure = ''")


def record_exit(tx: Tx, workspace_id: str, failure: str) -> None:
    _set(tx, workspace_id, "has_registered = 0, failure = ?", failure)


def _state(*, asleep: bool, is_followed: bool) -> AssignmentState:
    if is_followed:
        return AssignmentState.FOLLOWED
    return AssignmentState.ASLEEP if asleep else AssignmentState.AWAKE


def _set(tx: Tx, workspace_id: str, columns: str, *values: object) -> None:
    query = f"UPDATE assignments SET {columns} WHERE workspace_id = ?"
    if tx.db.execute(query, (*values, workspace_id)).rowcount:
        _changed(tx, workspace_id)


def _changed(tx: Tx, workspace_id: str) -> None:
    tx.wake(signals.ASSIGNMENTS)
    tx.wake(signals.RECORDS)
    tx.wake(signals.workspace(workspace_id))
