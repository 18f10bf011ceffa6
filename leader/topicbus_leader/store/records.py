"""The stored state: one row for each project, workspace and turn."""

import math
from collections.abc import Iterator, Sequence

import msgspec

from topicbus_leader.model.commands import Command, TurnCommand
from topicbus_leader.model.state import ModelState, ProjectRecord, TurnRecord, TurnState, WorkspaceRecord
from topicbus_shared.db.transaction import Reader, Tx

SIGNAL = "records"  # Something that a user would see of a workspace has changed.


def projects(db: Reader) -> list[ProjectRecord]:
    """Deleted ones too."""
    return [
        msgspec.json.decode(body, type=ProjectRecord) for (body,) in db.execute("SELECT body FROM projects")
    ]


def project(db: Reader, project_id: str) -> ProjectRecord:
    row = db.execute("SELECT body FROM projects WHERE id = ?", (project_id,)).fetchone()
    return msgspec.json.decode(row[0], type=ProjectRecord)


def find_workspace(db: Reader, workspace_id: str) -> WorkspaceRecord | None:
    row = db.execute("SELECT body FROM workspaces WHERE id = ?", (workspace_id,)).fetchone()
    return msgspec.json.decode(row[0], type=WorkspaceRecord) if row else None


def workspace(db: Reader, workspace_id: str) -> WorkspaceRecord:
    found = find_workspace(db, workspace_id)
    assert found is not None
    return found


def turn(db: Reader, turn_id: str) -> TurnRecord | None:
    row = db.execute("SELECT body FROM turns WHERE id = ?", (turn_id,)).fetchone()
    return msgspec.json.decode(row[0], type=TurnRecord) if row else None


def open_turns(db: Reader, workspace_id: str, limit: int = -1) -> list[TurnRecord]:
    """The one that runs, then those that wait, in the order that they will run."""
    query = "SELECT body FROM turns WHERE workspace_id = ? AND ended_at IS NULL ORDER BY rank, number LIMIT ?"
    return [
        msgspec.json.decode(body, type=TurnRecord) for (body,) in db.execute(query, (workspace_id, limit))
    ]


def workspaces(db: Reader) -> list[WorkspaceRecord]:
    return [
        msgspec.json.decode(body, type=WorkspaceRecord)
        for (body,) in db.execute("SELECT body FROM workspaces")
    ]


def busy_workspaces(db: Reader) -> set[str]:
    return {each.id for each in workspaces(db) if each.running or (each.waiting and not each.archived)}


def turns(db: Reader, workspace_id: str) -> Iterator[TurnRecord]:
    # In two halves, since each has an index of its own.
    half = "SELECT number, body FROM turns WHERE workspace_id = :id AND ended_at IS"
    for _, body in db.execute(f"{half} NULL UNION ALL {half} NOT NULL ORDER BY 1", {"id": workspace_id}):
        yield msgspec.json.decode(body, type=TurnRecord)


def last_ended(db: Reader, workspace_id: str) -> TurnRecord | None:
    query = (
        "SELECT body FROM turns WHERE workspace_id = ? AND ended_at IS NOT NULL ORDER BY number DESC LIMIT 1"
    )
    row = db.execute(query, (workspace_id,)).fetchone()
    return msgspec.json.decode(row[0], type=TurnRecord) if row else None


def has_turns(db: Reader, workspace_id: str) -> bool:
    return bool(open_turns(db, workspace_id, limit=1) or last_ended(db, workspace_id))


def take_ended(tx: Tx, before: float, limit: int) -> list[tuple[str]]:
    """Removes turns that ended before then, and returns their ids."""
    found = tx.db.execute("SELECT id FROM turns WHERE ended_at < ? LIMIT ?", (before, limit)).fetchall()
    tx.db.executemany("DELETE FROM turns WHERE id = ?", found)
    return found


def everything(db: Reader) -> ModelState:
    """But for the turns."""
    return ModelState({each.id: each for each in projects(db)}, {each.id: each for each in workspaces(db)})


def load(db: Reader, commands: Sequence[Command]) -> ModelState:
    """The part of the state that these commands need. For a turn, that is only itself and its workspace."""
    if all(isinstance(command, TurnCommand) for command in commands):
        named = {command.workspace_id for command in commands if isinstance(command, TurnCommand)}
        state = ModelState(workspaces={each: found for each in named if (found := find_workspace(db, each))})
    else:
        state = everything(db)
    ids = [command.turn_id for command in commands if isinstance(command, TurnCommand)]
    for turn_id, body in db.execute(
        f"SELECT id, body FROM turns WHERE id IN ({','.join('?' * len(ids))})", ids
    ):
        state.turns[turn_id] = msgspec.json.decode(body, type=TurnRecord)
    return state


def save(tx: Tx, before: ModelState, after: ModelState) -> None:
    tx.wake(SIGNAL)
    for known in after.projects.values():
        if known is not before.projects.get(known.id):
            tx.db.execute("INSERT OR REPLACE INTO projects VALUES (?, ?)", (known.id, as_json(known)))
    for space in after.workspaces.values():
        if space is not before.workspaces.get(space.id):
            tx.db.execute("INSERT OR REPLACE INTO workspaces VALUES (?, ?)", (space.id, as_json(space)))
    tx.insert(
        "INSERT INTO turns (id, workspace_id, rank, ended_at, body) VALUES {} ON CONFLICT (id) "
        "DO UPDATE SET rank = excluded.rank, ended_at = excluded.ended_at, body = excluded.body",
        [
            (each.id, each.workspace_id, _rank(each), None if each.is_open else tx.now, as_json(each))
            for each in after.turns.values()
        ],
    )


def _rank(turn: TurnRecord) -> float:
    return 0 if turn.state is TurnState.RUNNING else turn.rank or math.inf


def as_json(value: msgspec.Struct) -> str:
    return msgspec.json.encode(value).decode()
