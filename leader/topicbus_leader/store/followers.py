"""What is stored about each workspace's follower: who it is, whether it is online, and both streams."""

from collections.abc import Iterable

import msgspec
from msgspec import Struct

from topicbus_leader.store import records
from topicbus_protocol import codec
from topicbus_protocol.items import BirthIdentity, Configure, Delivery
from topicbus_protocol.messages import JournalPosition
from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.process.birth import Liveness, liveness


class FollowerProcess(Struct, frozen=True):
    birth: BirthIdentity
    build: str
    capabilities: frozenset[str]
    session: str
    agent: str
    caution: str


class FollowerRecord(Struct, frozen=True):
    workspace_id: str
    generation: int
    follower: FollowerProcess | None
    offline_since: float | None
    recovered: bool  # Its journal holds no cut turn and no report that the leader lacks.
    left_cleanly: bool
    told_offline: bool
    renewal: str | None  # The id of a wish for a new session, until the follower has met it.
    renewal_session: str
    paused: bool  # These two are as its last `Configure` had them.
    model: str
    journal_id: str | None
    delivery_head: int
    delivery_acked: int
    exposed: int  # While offline: deliveries above this have never left the store.
    report_cursor: int
    void_through: int

    @property
    def online(self) -> bool:
        return self.offline_since is None

    def can(self, capability: str) -> bool:
        return self.follower is not None and capability in self.follower.capabilities

    @property
    def is_away(self) -> bool:
        """Offline, and not just between two leaders."""
        if self.online:
            return False
        is_alive = self.follower is not None and liveness(self.follower.birth) is Liveness.ALIVE
        return bool(self.left_cleanly or self.told_offline or not is_alive)


def signal(workspace_id: str) -> tuple[str, str]:
    """Set when the workspace has a new delivery."""
    return ("deliveries", workspace_id)


def create(tx: Tx, workspace_id: str) -> None:
    tx.db.execute(
        "INSERT OR IGNORE INTO links (workspace_id, offline_since) VALUES (?, ?)", (workspace_id, tx.now)
    )


def get(db: Reader, workspace_id: str) -> FollowerRecord:
    return _select(db, "workspace_id = ?", workspace_id)[0]


def offline(db: Reader) -> list[FollowerRecord]:
    return _select(db, "offline_since IS NOT NULL")


def introduce(tx: Tx, workspace_id: str, follower: FollowerProcess) -> None:
    _set(tx, workspace_id, "follower = ?, left_cleanly = 0", msgspec.json.encode(follower).decode())


def go_online(tx: Tx, workspace_id: str) -> None:
    tx.wake(records.SIGNAL)
    _set(
        tx, workspace_id, "generation = generation + 1, offline_since = NULL, recovered = 0, told_offline = 0"
    )


def go_offline(tx: Tx, workspace_id: str | None = None) -> None:
    """Takes one workspace offline, or all. Whatever was queued until now may have been sent."""
    tx.wake(records.SIGNAL)
    tx.db.execute(
        "UPDATE links SET offline_since = ?, exposed = delivery_head "
        "WHERE offline_since IS NULL AND workspace_id = coalesce(?, workspace_id)",
        (tx.now, workspace_id),
    )


def expose(tx: Tx, workspace_id: str) -> None:
    _set(tx, workspace_id, "exposed = delivery_head")


def mark_recovered(tx: Tx, workspace_id: str, delivery_cursor: int) -> None:
    acknowledge(tx, workspace_id, delivery_cursor)
    _set(tx, workspace_id, "recovered = offline_since IS NOT NULL AND delivery_head <= ?", delivery_cursor)


def mark_unrecovered(tx: Tx, workspace_id: str) -> None:
    _set(tx, workspace_id, "recovered = 0")


def mark_left_cleanly(tx: Tx, workspace_id: str) -> None:
    _set(tx, workspace_id, "left_cleanly = 1, recovered = 1")


def set_renewal(tx: Tx, workspace_id: str, intent_id: str | None, session: str = "") -> None:
    _set(tx, workspace_id, "renewal = ?, renewal_session = ?", intent_id, session)


def mark_configured(tx: Tx, workspace_id: str, sent: Configure) -> None:
    _set(tx, workspace_id, "paused = ?, model = ?", sent.paused, sent.model)


def void_all(tx: Tx, workspace_id: str) -> None:
    """No prompt delivered so far may run, whatever its journal holds."""
    _set(tx, workspace_id, "void_through = delivery_head")


def mark_told_offline(tx: Tx, workspace_id: str) -> bool:
    """Returns whether the workspace is offline and its topic has not been told yet."""
    link = get(tx.db, workspace_id)
    _set(tx, workspace_id, "told_offline = offline_since IS NOT NULL")
    return not link.online and not link.told_offline


def resume(tx: Tx, workspace_id: str, journal: JournalPosition) -> None:
    _set(tx, workspace_id, "journal_id = ?", journal.journal_id)
    acknowledge(tx, workspace_id, journal.delivery_cursor)


def restart(tx: Tx, workspace_id: str, journal: JournalPosition, *, void: bool) -> None:
    """Drops pending deliveries and takes the journal's numbers, so that only this store has to change."""
    link = get(tx.db, workspace_id)
    known = link.report_cursor if link.journal_id == journal.journal_id else 0
    cursor = journal.delivery_cursor
    tx.db.execute("DELETE FROM deliveries WHERE workspace_id = ?", (workspace_id,))
    _set(tx, workspace_id, "delivery_head = ?, delivery_acked = ?, exposed = ?", cursor, cursor, cursor)
    _set(tx, workspace_id, "journal_id = ?, void_through = ?", journal.journal_id, cursor if void else 0)
    set_report_cursor(tx, workspace_id, min(max(known, journal.report_acked), journal.report_head))


def set_report_cursor(tx: Tx, workspace_id: str, cursor: int) -> None:
    _set(tx, workspace_id, "report_cursor = ?", cursor)


def deliver(tx: Tx, workspace_id: str, *items: Delivery) -> None:
    head = tx.db.execute(
        "SELECT delivery_head FROM links WHERE workspace_id = ?", (workspace_id,)
    ).fetchone()[0]
    rows = [(workspace_id, seq, codec.encode(item)) for seq, item in enumerate(items, head + 1)]
    tx.insert("INSERT INTO deliveries VALUES {}", rows)
    _set(tx, workspace_id, "delivery_head = ?", head + len(rows))
    tx.wake(signal(workspace_id))


def deliveries(db: Reader, workspace_id: str, after: int, limit: int) -> Iterable[tuple[int, bytes]]:
    query = "SELECT seq, body FROM deliveries WHERE workspace_id = ? AND seq > ? ORDER BY seq LIMIT ?"
    return db.execute(query, (workspace_id, after, limit))


def acknowledge(tx: Tx, workspace_id: str, cursor: int) -> None:
    tx.db.execute("DELETE FROM deliveries WHERE workspace_id = ? AND seq <= ?", (workspace_id, cursor))
    _set(tx, workspace_id, "delivery_acked = max(delivery_acked, ?)", cursor)


def withdraw_unexposed(tx: Tx, workspace_id: str) -> list[Delivery]:
    """Takes back the deliveries that no journal can have seen."""
    link = get(tx.db, workspace_id)
    if link.online:
        return []
    tail = [codec.DELIVERIES.decode(body) for _, body in deliveries(tx.db, workspace_id, link.exposed, -1)]
    tx.db.execute("DELETE FROM deliveries WHERE workspace_id = ? AND seq > ?", (workspace_id, link.exposed))
    _set(tx, workspace_id, "delivery_head = exposed")
    return tail


def _select(db: Reader, where: str, *values: object) -> list[FollowerRecord]:
    found = []
    for row in db.execute(f"SELECT * FROM links WHERE {where}", values):
        fields = dict(row)
        fields["follower"] = row["follower"] and msgspec.json.decode(row["follower"], type=FollowerProcess)
        found.append(FollowerRecord(**fields))
    return found


def _set(tx: Tx, workspace_id: str, assignments: str, *values: object) -> None:
    tx.db.execute(f"UPDATE links SET {assignments} WHERE workspace_id = ?", (*values, workspace_id))
