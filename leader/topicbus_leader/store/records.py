"""The model's state: one row for each project, workspace and turn. Only `engine` changes them."""

from array import array
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from topicbus_leader.model.commands import CloseApproval, Command, OpenApproval, TurnCommand
from topicbus_leader.model.state import ModelState, ProjectRecord, TurnRecord, TurnState, WorkspaceRecord
from topicbus_leader.store import approval_records, signals
from topicbus_leader.store.rows import to_json
from topicbus_protocol import queue_order
from topicbus_shared.db.sql import NO_LIMIT
from topicbus_shared.db.transaction import Reader, Tx

# In the `rank` column, these come between the running turn's 0 and the ranks of all other waiting turns.
_JOINED_RANK, _FRONT_RANK = 0.25, 0.5


def projects(db: Reader) -> list[ProjectRecord]:
    """Reads all projects, oldest first, including deleted ones."""
    rows = db.execute("SELECT body FROM projects ORDER BY rowid")
    return [msgspec.json.decode(body, type=ProjectRecord) for (body,) in rows]


def project(db: Reader, project_id: str) -> ProjectRecord:
    row = db.execute("SELECT body FROM projects WHERE id = ?", (project_id,)).fetchone()
    return msgspec.json.decode(row[0], type=ProjectRecord)


def workspaces(db: Reader) -> list[WorkspaceRecord]:
    """Reads all workspaces, oldest first, including deleted ones."""
    rows = db.execute("SELECT body FROM workspaces ORDER BY rowid")
    return [msgspec.json.decode(body, type=WorkspaceRecord) for (body,) in rows]


def workspace_or_none(db: Reader, workspace_id: str) -> WorkspaceRecord | None:
    row = db.execute("SELECT body FROM workspaces WHERE id = ?", (workspace_id,)).fetchone()
    return msgspec.json.decode(row[0], type=WorkspaceRecord) if row else None


def workspace(db: Reader, workspace_id: str) -> WorkspaceRecord:
    found = workspace_or_none(db, workspace_id)
    assert found is not None
    return found


def name_of(db: Reader, workspace_id: str) -> str:
    return workspace(db, workspace_id).name


def busy_workspace_ids(db: Reader) -> set[str]:
    """Lists the workspaces that have open turns. It hops through the index, so idle ones cost nothing."""
    found: list[str] = []
    query = "SELECT min(workspace_id) FROM turns WHERE ended_at IS NULL AND workspace_id > ?"
    while workspace_id := db.execute(query, found[-1:] or [""]).fetchone()[0]:
        found.append(workspace_id)
    return {workspace_id for workspace_id in found if workspace(db, workspace_id).is_busy}


def turn(db: Reader, turn_id: str) -> TurnRecord | None:
    return next(_select_turns(db, "id = ?", turn_id), None)


def own_turn(db: Reader, workspace_id: str, turn_id: str) -> TurnRecord | None:
    """Reads a turn that a follower has named, unless it is another workspace's."""
    found = turn(db, turn_id)
    return found if found and found.workspace_id == workspace_id else None


def open_turns(db: Reader, workspace_id: str, limit: int = NO_LIMIT) -> list[TurnRecord]:
    """Reads the running turn, any that have joined it, and then the waiting ones in the queue's order."""
    where = "workspace_id = ? AND ended_at IS NULL ORDER BY rank, number LIMIT ?"
    return list(_select_turns(db, where, workspace_id, limit))


def queue_position(db: Reader, turn_id: str) -> int:
    """Finds a waiting turn's position among the waiting ones. The next to run has 1."""
    query = (
        "SELECT count(*) FROM turns AS own JOIN turns AS other ON other.workspace_id = own.workspace_id "
        "WHERE own.id = ? AND other.ended_at IS NULL AND other.rank >= ? "
        "AND (other.rank, other.number) <= (own.rank, own.number)"
    )
    return int(db.execute(query, (turn_id, _FRONT_RANK)).fetchone()[0])


def all_turns(db: Reader, workspace_id: str) -> Iterator[TurnRecord]:
    """Reads a workspace's turns, oldest first. No statement stays open between two of them."""
    # Open turns and ended ones are selected apart, since each kind has an index of its own.
    select = "SELECT number FROM turns WHERE workspace_id = ? AND ended_at IS"
    rows = db.execute(f"{select} NULL UNION ALL {select} NOT NULL ORDER BY 1", (workspace_id, workspace_id))
    return numbered_turns(db, workspace_id, (number for (number,) in rows))


def open_numbers(db: Reader, workspace_id: str) -> list[int]:
    query = "SELECT number FROM turns WHERE workspace_id = ? AND ended_at IS NULL"
    return [number for (number,) in db.execute(query, (workspace_id,))]


def numbered_turns(db: Reader, workspace_id: str, numbers: Iterable[int]) -> Iterator[TurnRecord]:
    """Reads the turns with these numbers, one at a time. It skips any that has been pruned meanwhile."""
    for number in array("q", numbers):
        yield from _select_turns(db, "number = ? AND workspace_id = ?", number, workspace_id)


def last_ended_turn(db: Reader, workspace_id: str) -> TurnRecord | None:
    where = "workspace_id = ? AND ended_at IS NOT NULL ORDER BY number DESC LIMIT 1"
    return next(_select_turns(db, where, workspace_id), None)


def joined_to(db: Reader, host: TurnRecord) -> list[TurnRecord]:
    """Reads the steering messages that joined a turn."""
    # Ended turns and open ones are selected apart, since each kind has an index of its own.
    where = "workspace_id = ? AND ended_at IS {} AND rank = ? ORDER BY number"
    ended = _select_turns(db, where.format("NOT NULL"), host.workspace_id, _JOINED_RANK)
    running = _select_turns(db, where.format("NULL"), host.workspace_id, _JOINED_RANK)
    return [each for each in (*ended, *running) if each.joins == host.id]


def ended_in_a_row(db: Reader, workspace_id: str, state: TurnState, limit: int) -> int:
    """Counts the latest turns that ended in this state, back to one that the agent got through."""
    where = "workspace_id = ? AND ended_at IS NOT NULL ORDER BY number DESC LIMIT ?"
    count = 0
    for ended in _select_turns(db, where, workspace_id, limit):
        if ended.state in (TurnState.ANSWERED, TurnState.STOPPED):
            break
        count += ended.state is state and not ended.joins
    return count


def has_turns(db: Reader, workspace_id: str) -> bool:
    return bool(open_turns(db, workspace_id, limit=1) or last_ended_turn(db, workspace_id))


def delete_ended_turns(tx: Tx, before: float, limit: int) -> list[str]:
    """Deletes turns that ended before this time. Returns their ids. A pause keeps the turn that caused it."""
    kept = [record.pause.turn_id for record in workspaces(tx.db) if record.pause and not record.deleted]
    query = f"SELECT id FROM turns WHERE ended_at < ? AND id NOT IN (''{', ?' * len(kept)}) LIMIT ?"
    rows = tx.db.execute(query, (before, *kept, limit)).fetchall()
    tx.db.executemany("DELETE FROM turns WHERE id = ?", rows)
    return [turn_id for (turn_id,) in rows]


def load_without_turns(db: Reader) -> ModelState:
    """Loads all projects and workspaces, without their turns and approvals."""
    return ModelState(
        {record.id: record for record in projects(db)}, {record.id: record for record in workspaces(db)}
    )


def load_for(db: Reader, commands: Sequence[Command]) -> ModelState:
    """Loads the part of the state that these commands need. A turn's command needs only its own records."""
    turn_commands = [command for command in commands if isinstance(command, TurnCommand)]
    if len(turn_commands) == len(commands):
        named = (workspace_or_none(db, key) for key in {command.workspace_id for command in turn_commands})
        state = ModelState(workspaces={record.id: record for record in named if record})
    else:
        state = load_without_turns(db)
        state.approvals.update((approval.id, approval) for approval in approval_records.all_open(db))
    turn_ids = [command.turn_id for command in turn_commands]
    if turn_ids:
        where = f"id IN ({','.join('?' * len(turn_ids))})"
        state.turns.update((record.id, record) for record in _select_turns(db, where, *turn_ids))
    for command in turn_commands:
        if isinstance(command, OpenApproval | CloseApproval) and (
            approval := approval_records.get(db, command.approval_id)
        ):
            state.approvals[approval.id] = approval
    return state


def save(tx: Tx, before: ModelState, after: ModelState) -> None:
    """Writes what differs between the two states."""
    tx.wake(signals.RECORDS)
    for key, changed_project in after.projects.items():
        if changed_project is not before.projects.get(key):
            tx.put("projects", "id", id=key, body=to_json(changed_project))
    for key, changed_workspace in after.workspaces.items():
        if changed_workspace is not before.workspaces.get(key):
            tx.put("workspaces", "id", id=key, body=to_json(changed_workspace))
            tx.wake(signals.workspace(key))
    for key, approval in after.approvals.items():
        if approval is not before.approvals.get(key):
            approval_records.save(tx, approval)
    changed_turns = [record for key, record in after.turns.items() if record is not before.turns.get(key)]
    for workspace_id in {record.workspace_id for record in changed_turns}:
        tx.wake(signals.workspace(workspace_id))
    tx.insert(
        "INSERT INTO turns (id, workspace_id, rank, ended_at, body) VALUES {} ON CONFLICT (id) "
        "DO UPDATE SET rank = excluded.rank, ended_at = excluded.ended_at, body = excluded.body",
        [
            (
                record.id,
                record.workspace_id,
                _rank_column(record),
                None if record.is_open else tx.now,
                to_json(record),
            )
            for record in changed_turns
        ],
    )


def _rank_column(record: TurnRecord) -> float:
    """Shifts ranks above 0, so that 0 can put the running turn first."""
    if record.joins:
        return _JOINED_RANK
    if record.state is TurnState.RUNNING:
        return 0
    return max(record.rank + queue_order.MOVED_OFFSET, _FRONT_RANK)


def _select_turns(db: Reader, where: str, *values: object) -> Iterator[TurnRecord]:
    rows = db.execute(f"SELECT body FROM turns WHERE {where}", values).fetchall()
    return (msgspec.json.decode(body, type=TurnRecord) for (body,) in rows)
