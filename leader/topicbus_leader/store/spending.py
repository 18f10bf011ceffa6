"""Each turn's tokens and cost (table `spending`). A row outlives its transcript and its workspace."""

import itertools
from typing import NamedTuple

from topicbus_leader.model.usage import Usage, total
from topicbus_shared.base.money import Money
from topicbus_shared.db.transaction import Reader, Tx

KEPT_DAYS = 400
MAX_ROWS = 200_000


class Spender(NamedTuple):
    workspace_id: str
    agent: str


def add(tx: Tx, spender: Spender, turn_id: str, tokens: int, cost: Money | None) -> None:
    """Records a turn, unless it has been."""
    tx.db.execute(
        "INSERT INTO spending (at, workspace_id, agent, turn_id, tokens, micros, currency) "
        "VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (workspace_id, turn_id) DO NOTHING",
        (tx.now, *spender, turn_id, tokens, *(cost or (0, ""))),
    )


def of_turn(db: Reader, workspace_id: str, turn_id: str) -> Usage:
    return total(_sums(db, "workspace_id = ? AND turn_id = ?", workspace_id, turn_id).values())


def by_spender(db: Reader, start: float, end: float) -> dict[Spender, Usage]:
    """Sums the turns that ended from `start` until just before `end`."""
    return _sums(db, "at >= ? AND at < ?", start, end)


def by_workspace(db: Reader, start: float, end: float) -> dict[str, Usage]:
    """Sums the same turns by workspace id. Some of those workspaces may be deleted."""
    groups = itertools.groupby(by_spender(db, start, end).items(), lambda item: item[0].workspace_id)
    return {workspace_id: total(usage for _, usage in items) for workspace_id, items in groups}


def last_number(db: Reader) -> int:
    return int(db.execute("SELECT coalesce(max(number), 0) FROM spending").fetchone()[0])


def recorded_between(db: Reader, after: int, through: int) -> dict[Spender, Usage]:
    """Sums the turns that were recorded between two readings of `last_number`."""
    return _sums(db, "number > ? AND number <= ?", after, through)


def has_only_unrecorded_turns(db: Reader, workspace_id: str) -> bool:
    """Checks that all of a workspace's past turns ended before spending was recorded, and that it has one."""
    query = (
        "SELECT 1 FROM turns WHERE workspace_id = ? AND ended_at IS NOT NULL "
        "AND NOT EXISTS (SELECT 1 FROM spending WHERE workspace_id = ?) LIMIT 1"
    )
    return db.execute(query, (workspace_id, workspace_id)).fetchone() is not None


def bring_back_from_future(tx: Tx, true_time: float) -> None:
    tx.db.execute("UPDATE spending SET at = ? WHERE at > ?", (true_time, true_time))


def prune(tx: Tx, now: float) -> None:
    tx.db.execute("DELETE FROM spending WHERE at < ?", (now - KEPT_DAYS * 86_400,))
    if last_number(tx.db) > MAX_ROWS:  # There may still be fewer, since the numbers may have gaps.
        newest_surplus = "SELECT number FROM spending ORDER BY number DESC LIMIT 1 OFFSET ?"
        tx.db.execute(f"DELETE FROM spending WHERE number <= ({newest_surplus})", (MAX_ROWS,))


def _sums(db: Reader, where: str, *values: object) -> dict[Spender, Usage]:
    query = (
        "SELECT workspace_id, agent, currency, count(*), sum(tokens), sum(micros) FROM spending "
        f"WHERE {where} GROUP BY workspace_id, agent, currency ORDER BY workspace_id, agent"
    )
    sums: dict[Spender, Usage] = {}
    for workspace_id, agent, currency, turns, tokens, micros in db.execute(query, values):
        costs = (Money(int(micros), currency),) if currency else ()
        spender, usage = Spender(workspace_id, agent), Usage(turns, int(tokens), costs, 0 if costs else turns)
        sums[spender] = total([sums.get(spender, Usage()), usage])
    return sums
