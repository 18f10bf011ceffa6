"""What the leader stores about each workspace's follower (table `links`), and its delivery stream.

Deliveries are numbered, and three marks divide them:

    delivery_acked  <=  maybe_sent  <=  delivery_head

The journal has committed those up to `delivery_acked`, so they are deleted here. Those up to `maybe_sent`
may have reached it. While the follower is offline, those above it have never left this store, so only
they can be taken back without asking the journal.
"""

from collections.abc import Iterable
from enum import IntEnum

import msgspec
from msgspec import Struct, field

from topicbus_leader.model.state import WorkspaceRecord
from topicbus_leader.store import assignments, hosts, signals, steps, supervisors
from topicbus_leader.store.rows import to_json
from topicbus_protocol import codec
from topicbus_protocol.items import BirthIdentity, Configure, Delivery, Option
from topicbus_protocol.messages import JournalPosition
from topicbus_shared.base import naming
from topicbus_shared.config.settings import AGENTS
from topicbus_shared.db.sql import NO_LIMIT
from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.process.birth import Liveness, liveness


class _KindAndId(Struct, gc=False):
    """As much of a delivery as names a prompt."""

    kind: str
    id: str = ""


class Departure(IntEnum):
    """How the last follower is known to have left, apart from its death."""

    UNKNOWN = 0
    SAID_GOODBYE = 1
    DECLARED_GONE = 2  # By the operator, so it may still be running.


class FollowerProcess(Struct, frozen=True):
    """What a follower said of itself when it last registered."""

    birth: BirthIdentity
    build: str
    capabilities: frozenset[str]
    session: str
    agent: str
    caution: str
    commands: tuple[Option, ...] = ()  # Its agent's own slash commands, as last reported.
    is_supervised: bool = False  # A supervisor started it.
    is_assigned: bool = False  # That was for an assignment, and not for the config's `[[workspaces]]`.
    asleep: bool = False  # Of its agent. This and `session` are as last reported, too.
    follow_command: str = ""
    running_command: str = ""  # The shell command that /stop would end, in words.
    desk_command: str = ""
    machine: str = ""  # That of its workspace.


class FollowerRecord(Struct, frozen=True):
    workspace_id: str
    generation: int
    process: FollowerProcess | None = field(name="follower")  # None until a follower first registers.
    offline_since: float | None
    recovered: bool  # Its journal holds no turn that was cut short, and no report that the leader lacks.
    departure: Departure = field(name="left_cleanly")
    offline_announced: bool = field(name="told_offline")  # Its topic has been told that it is offline.
    replacement_id: str | None = field(name="renewal")  # Set until a session replacement is reported done.
    replacement_session: str = field(name="renewal_session")  # The session to resume; empty for a new one.
    paused: bool  # `paused` and `model` are as the last `Configure` had them.
    model: str
    journal_id: str | None
    delivery_head: int
    delivery_acked: int
    maybe_sent: int = field(name="exposed")
    report_cursor: int
    void_through: int  # Prompts delivered at or below this number may have run already, and must not run.
    # These two are set only while it is offline.
    is_asleep: bool = False  # It has exited until the next delivery.
    is_on_call: bool = False  # Its supervisor is there to start it, and has not failed at that.
    observer: str | None = None  # The scope of the host that asks: the leader's, unless `seen_from` says.

    @property
    def online(self) -> bool:
        return self.offline_since is None

    @property
    def is_reachable(self) -> bool:
        """Checks that a delivery would be acted on soon. To the user, such a workspace is online."""
        return self.online or self.is_on_call

    @property
    def has_left(self) -> bool:
        return self.departure is not Departure.UNKNOWN

    @property
    def liveness(self) -> Liveness | None:
        """Checks on the follower's process. None if the workspace has never had one."""
        return (
            liveness_from(self.observer, self.process.machine, self.process.birth) if self.process else None
        )

    def seen_from(self, scope: str) -> "FollowerRecord":
        """Gives the record for a command, which may run on another host than the leader does."""
        return msgspec.structs.replace(self, observer=scope)

    @property
    def is_away(self) -> bool:
        """Offline for more than the moment that it takes to find a new leader."""
        if self.is_reachable:
            return False
        return self.has_left or self.offline_announced or self.liveness is not Liveness.ALIVE

    def can(self, capability: str) -> bool:
        return self.process is not None and capability in self.process.capabilities

    def lacks(self, capability: str) -> bool:
        """Checks that the follower is known to lack this. One that is still to come may have it."""
        return self.process is not None and capability not in self.process.capabilities


def liveness_from(observer: str | None, machine: str, birth: BirthIdentity) -> Liveness:
    """Checks on a process, unless it is another machine's. A clone of this one would pass for a reboot."""
    return liveness(birth) if observer in (None, machine) else Liveness.UNVERIFIABLE


def create(tx: Tx, workspace_id: str) -> None:
    query = "INSERT INTO links (workspace_id, offline_since) VALUES (?, ?) ON CONFLICT DO NOTHING"
    tx.db.execute(query, (workspace_id, tx.now))


def get(db: Reader, workspace_id: str) -> FollowerRecord:
    return _select(db, "workspace_id = ?", workspace_id)[0]


def offline(db: Reader) -> list[FollowerRecord]:
    return _select(db, "offline_since IS NOT NULL")


def offline_with_work(db: Reader) -> list[FollowerRecord]:
    """Reads the offline followers that are unrecovered, in a handoff, or unannounced with turns open."""
    return _select(
        db,
        "offline_since IS NOT NULL AND (recovered = 0 "
        "OR workspace_id IN (SELECT source_id FROM moves WHERE result IS NULL) OR told_offline = 0 "
        "AND EXISTS (SELECT 1 FROM turns WHERE workspace_id = links.workspace_id AND ended_at IS NULL))",
    )


def follow_command(db: Reader, workspace: WorkspaceRecord) -> str:
    """Gives the command that starts the workspace's follower on its machine. Empty if none is known."""
    process = get(db, workspace.id).process
    if process and (process.follow_command or process.agent not in AGENTS):
        return process.follow_command
    flags = ("--agent", process.agent) if process else ()  # An older follower gives no command.
    is_here = workspace.machine == hosts.leader_scope(db)
    program = "" if is_here else "topicbus"  # Only this machine's home and profile are known.
    return naming.follow_command(workspace.path, workspace.name, *flags, program=program)


def record_running_command(tx: Tx, workspace_id: str, what: str) -> None:
    if process := get(tx.db, workspace_id).process:
        _set(
            tx, workspace_id, "follower = ?", to_json(msgspec.structs.replace(process, running_command=what))
        )


def record_process(tx: Tx, workspace_id: str, process: FollowerProcess) -> None:
    _set(tx, workspace_id, "follower = ?, left_cleanly = 0", to_json(process))


def record_commands(tx: Tx, workspace_id: str, commands: tuple[Option, ...]) -> None:
    if process := get(tx.db, workspace_id).process:
        _set(tx, workspace_id, "follower = ?", to_json(msgspec.structs.replace(process, commands=commands)))


def record_agent_state(tx: Tx, workspace_id: str, *, asleep: bool, session: str) -> None:
    if process := get(tx.db, workspace_id).process:
        changed = msgspec.structs.replace(process, asleep=asleep, session=session)
        _set(tx, workspace_id, "follower = ?", to_json(changed))


def go_online(tx: Tx, workspace_id: str) -> None:
    """Starts a new generation."""
    assignments.record_registration(tx, workspace_id)
    tx.wake(signals.RECORDS)
    tx.wake(signals.workspace(workspace_id))
    _set(
        tx, workspace_id, "generation = generation + 1, offline_since = NULL, recovered = 0, told_offline = 0"
    )


def go_offline(tx: Tx, workspace_id: str | None = None) -> None:
    """Takes one workspace offline, or all of them. Any delivery queued so far may have been sent."""
    tx.wake(signals.RECORDS)
    tx.wake(signals.ASSIGNMENTS)
    where = "offline_since IS NULL AND workspace_id = coalesce(?, workspace_id)"
    for (online_id,) in tx.db.execute(f"SELECT workspace_id FROM links WHERE {where}", (workspace_id,)):
        tx.wake(signals.workspace(online_id))
    query = f"UPDATE links SET offline_since = ?, exposed = delivery_head WHERE {where}"
    tx.db.execute(query, (tx.now, workspace_id))


def mark_all_maybe_sent(tx: Tx, workspace_id: str) -> None:
    """Records that every delivery queued so far may reach the journal."""
    _set(tx, workspace_id, "exposed = delivery_head")


def void_all(tx: Tx, workspace_id: str) -> None:
    """Forbids every prompt delivered so far to run, whatever the journal holds."""
    _set(tx, workspace_id, "void_through = delivery_head")


def mark_recovered(tx: Tx, workspace_id: str, delivery_cursor: int) -> None:
    """Ends a recovery. If a delivery or a follower came meanwhile, the workspace stays unrecovered."""
    acknowledge(tx, workspace_id, delivery_cursor)
    recovered = "recovered = CASE WHEN offline_since IS NOT NULL AND delivery_head <= ? THEN 1 ELSE 0 END"
    _set(tx, workspace_id, recovered, delivery_cursor)


def mark_unrecovered(tx: Tx, workspace_id: str) -> None:
    _set(tx, workspace_id, "recovered = 0")


def mark_left(tx: Tx, workspace_id: str, departure: Departure) -> None:
    _set(tx, workspace_id, "left_cleanly = ?, recovered = 1", departure)


def mark_offline_announced(tx: Tx, workspace_id: str) -> None:
    _set(tx, workspace_id, "told_offline = 1")


def mark_configured(tx: Tx, workspace_id: str, sent: Configure) -> None:
    _set(tx, workspace_id, "paused = ?, model = ?", sent.paused, sent.model)


def begin_replacement(tx: Tx, workspace_id: str, replacement_id: str, session: str) -> None:
    _set(tx, workspace_id, "renewal = ?, renewal_session = ?", replacement_id, session)


def finish_replacement(tx: Tx, workspace_id: str) -> None:
    _set(tx, workspace_id, "renewal = NULL, renewal_session = ''")


def resume_streams(tx: Tx, workspace_id: str, journal: JournalPosition) -> None:
    """Carries on with a journal that is in step with this store."""
    _set(tx, workspace_id, "journal_id = ?", journal.journal_id)
    acknowledge(tx, workspace_id, journal.delivery_cursor)


def restart_streams(tx: Tx, workspace_id: str, journal: JournalPosition, *, void: bool) -> None:
    """Drops the pending deliveries and adopts the journal's numbers, so that only this store must change."""
    record = get(tx.db, workspace_id)
    reports_seen = record.report_cursor if record.journal_id == journal.journal_id else 0
    cursor = journal.delivery_cursor
    tx.db.execute("DELETE FROM deliveries WHERE workspace_id = ?", (workspace_id,))
    _set(tx, workspace_id, "delivery_head = ?, delivery_acked = ?, exposed = ?", cursor, cursor, cursor)
    _set(tx, workspace_id, "journal_id = ?, void_through = ?", journal.journal_id, cursor if void else 0)
    set_report_cursor(tx, workspace_id, min(max(reports_seen, journal.report_acked), journal.report_head))


def set_report_cursor(tx: Tx, workspace_id: str, cursor: int) -> None:
    _set(tx, workspace_id, "report_cursor = ?", cursor)


def deliver(tx: Tx, workspace_id: str, *items: Delivery) -> None:
    """Appends to the workspace's delivery stream. The items are sent once this write is on disk.

    Any delivery wakes a sleeping workspace.
    """
    query = "SELECT delivery_head, offline_since FROM links WHERE workspace_id = ?"
    head, offline_since = tx.db.execute(query, (workspace_id,)).fetchone()
    if offline_since is not None:
        assignments.wake(tx, workspace_id)
    rows = [(workspace_id, seq, codec.encode(item)) for seq, item in enumerate(items, head + 1)]
    tx.insert("INSERT INTO deliveries VALUES {}", rows)
    _set(tx, workspace_id, "delivery_head = ?", head + len(rows))
    tx.wake(signals.deliveries(workspace_id))


def deliveries_after(db: Reader, workspace_id: str, seq: int, limit: int) -> Iterable[tuple[int, bytes]]:
    query = "SELECT seq, body FROM deliveries WHERE workspace_id = ? AND seq > ? ORDER BY seq LIMIT ?"
    return db.execute(query, (workspace_id, seq, limit))


def deliveries_to_send(db: Reader, workspace_id: str, seq: int, limit: int) -> Iterable[tuple[int, bytes]]:
    """Reads none once the follower is offline. Its connection outlasts the commit of a sleep or a goodbye."""
    query = (
        "SELECT seq, body FROM links JOIN deliveries USING (workspace_id) "
        "WHERE workspace_id = ? AND offline_since IS NULL AND seq > ? ORDER BY seq LIMIT ?"
    )
    return db.execute(query, (workspace_id, seq, limit))


def acknowledge(tx: Tx, workspace_id: str, cursor: int, at: float | None = None) -> None:
    """Forgets the deliveries that the journal has. `at` is when it said so, if that was before this write."""
    query = "SELECT body FROM deliveries WHERE workspace_id = ? AND seq <= ? ORDER BY seq"
    delivered = (
        msgspec.msgpack.decode(body, type=_KindAndId)
        for (body,) in tx.db.execute(query, (workspace_id, cursor))
    )
    steps.add_deliveries(tx, (each.id for each in delivered if each.kind == "prompt"), at or tx.now)
    tx.db.execute("DELETE FROM deliveries WHERE workspace_id = ? AND seq <= ?", (workspace_id, cursor))
    acked = "delivery_acked = CASE WHEN delivery_acked > ? THEN delivery_acked ELSE ? END"
    _set(tx, workspace_id, acked, cursor, cursor)


def pop_unsent(tx: Tx, workspace_id: str) -> list[Delivery]:
    """Removes and returns the deliveries that no journal can have seen."""
    record = get(tx.db, workspace_id)
    if record.online:
        return []
    unsent = [
        codec.DELIVERIES.decode(body)
        for _, body in deliveries_after(tx.db, workspace_id, record.maybe_sent, NO_LIMIT)
    ]
    tx.db.execute(
        "DELETE FROM deliveries WHERE workspace_id = ? AND seq > ?", (workspace_id, record.maybe_sent)
    )
    # Their numbers will be used again, and must not void the prompts that get them.
    void = "void_through = CASE WHEN void_through < exposed THEN void_through ELSE exposed END"
    _set(tx, workspace_id, f"delivery_head = exposed, {void}")
    return unsent


def _select(db: Reader, where: str, *values: object) -> list[FollowerRecord]:
    found = []
    for row in db.execute(f"SELECT *, {hosts.LEADER_SCOPE_SQL} AS observer FROM links WHERE {where}", values):
        columns = dict(row, follower=row["follower"] and msgspec.json.decode(row["follower"]))
        if row["offline_since"] is not None and (assignment := assignments.get(db, row["workspace_id"])):
            supervisor = supervisors.get(db, assignment.machine)
            columns["is_asleep"] = assignment.asleep
            columns["is_on_call"] = supervisor is not None and supervisor.online and not assignment.failure
        found.append(msgspec.convert(columns, FollowerRecord, strict=False))
    return found


def _set(tx: Tx, workspace_id: str, columns: str, *values: object) -> None:
    tx.db.execute(f"UPDATE links SET {columns} WHERE workspace_id = ?", (*values, workspace_id))
