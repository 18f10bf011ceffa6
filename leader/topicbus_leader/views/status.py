"""What `topicbus status` shows. It needs no leader, and imports little, so that it starts fast."""

import sqlite3
import time

from msgspec import Struct

from topicbus_leader.model.problems import describe_lost_store
from topicbus_leader.store import (
    bindings,
    bot_state,
    fences,
    followers,
    hosts,
    last_checks,
    leader_state,
    outbox,
    own_workspaces,
    parked,
    records,
    supervisors,
    unrouted,
)
from topicbus_leader.store.snapshot import read_snapshot
from topicbus_leader.views import leadership
from topicbus_leader.views.activity import summarize
from topicbus_leader.views.builds import OutdatedProcess, list_outdated
from topicbus_leader.views.leadership import HostStatus, SharedLeadership
from topicbus_protocol import capabilities, codec
from topicbus_protocol.messages import Inspection
from topicbus_shared.base.errors import LeaderNotReady, StoreError, StoreLost, TopicbusError
from topicbus_shared.bus.inspection import inspect_leader
from topicbus_shared.bus.remote import require_local
from topicbus_shared.config.home import Home
from topicbus_shared.config.host_file import find_store_url, own_scope
from topicbus_shared.db.transaction import Reader
from topicbus_shared.journal import reports
from topicbus_shared.journal.schema import open_read_only
from topicbus_shared.process.birth import Liveness, liveness
from topicbus_shared.process.build import installed_build
from topicbus_shared.process.leader_record import current_leader


class LeaderStatus(Struct, frozen=True):
    pid: int
    epoch: int
    promoted: bool
    log: str | None
    machine: str | None = None  # Set only on a shared store.


class PauseStatus(Struct, frozen=True):
    reason: str
    until: float | None


class CheckStatus(Struct, frozen=True):
    at: float
    passed: bool
    summary: str
    current: bool


class WorkspaceStatus(Struct, frozen=True):
    name: str
    slot: str
    path: str
    chat_id: int | None
    thread_id: int | None
    online: bool
    pid: int | None
    generation: int
    state: str
    waiting: int
    unsent: int
    title: str
    closed: bool
    project: str
    machine: str | None
    archived: bool
    pinned: bool
    settled_at: float | None
    snoozed_until: float | None
    remark: str
    paused: PauseStatus | None = None
    asleep: bool = False
    session: str | None = None
    check: CheckStatus | None = None


class SupervisorStatus(Struct, frozen=True):
    machine: str | None
    pid: int
    build: str


class FenceStatus(Struct, frozen=True):
    slot: str | None
    phase: str
    title: str
    unknown: bool


class ParkedStatus(Struct, frozen=True):
    id: int
    kind: str
    workspace: str | None
    reason: str
    at: float


class Status(Struct, frozen=True):
    leader: LeaderStatus | None
    standbys: list[int]
    fences: list[FenceStatus]
    workspaces: list[WorkspaceStatus]
    parked: list[ParkedStatus]
    problems: list[str]
    phase: str = "stable"
    topics: bool = True
    held: int = 0
    supervisors: list[SupervisorStatus] = []
    build: str = ""  # The installed one.
    outdated: list[OutdatedProcess] = []
    hosts: list[HostStatus] = []
    store_reachable: bool = True  # If not, `problems` says why, and nothing else is known.


def read_status_or_why_not(home: Home) -> Status:
    """Reads the status. If a shared store is out of reach, that is its problem, and its lists are empty."""
    try:
        return read_status(home)
    except StoreLost as error:
        problem = describe_lost_store(error)
        return Status(None, [], [], [], [], [problem], build=installed_build(), store_reachable=False)


def read_status(home: Home) -> Status:
    require_local(home)
    leader, inspection = _inspect(home)
    parked_items = [summary for summary, _ in list_parked(home)]
    with read_snapshot(home) as db:
        outdated = list_outdated(db, home, build := installed_build())
        if db is None:
            return Status(
                leader, inspection.standbys, [], [], [], inspection.problems, build=build, outdated=outdated
            )
        if shared := leadership.read_shared(db, home):
            leader = _shared_leader(shared, leader)
        names, scope = hosts.names(db), own_scope(home)
        return Status(
            leader,
            inspection.standbys,
            [
                FenceStatus(fence.slot, fence.phase, fence.title, fence.is_unknown)
                for fence in fences.active(db)
            ],
            [
                _workspace(db, home, scope, names, binding, has_leader=leader is not None)
                for binding in bindings.live(db)
            ],
            parked_items,
            [*inspection.problems, *(shared.problems if shared else [])],
            phase=leader_state.reconciler_phase(db),
            topics=bot_state.has_topics(db),
            held=unrouted.count(db),
            supervisors=[
                SupervisorStatus(names.get(each.machine, each.machine) or None, each.pid, each.build)
                for each in supervisors.every(db)
                if each.online and leader is not None
            ],
            build=build,
            outdated=outdated,
            hosts=shared.hosts if shared else [],
        )


def list_parked(home: Home, with_text: int | None = None) -> list[tuple[ParkedStatus, str]]:
    """Reads each parked item. Only the one whose id is `with_text` comes with its text."""
    with read_snapshot(home) as db:
        if db is None:
            return []
        names = {workspace.id: workspace.name for workspace in records.workspaces(db)}
        return [
            (
                ParkedStatus(item.id, item.kind, names.get(item.workspace_id or ""), item.reason, item.at),
                item.text if item.id == with_text else "",
            )
            for item in parked.every(db)
        ]


def _inspect(home: Home) -> tuple[LeaderStatus | None, Inspection]:
    """Asks this home's leader process, if there is one, for its standbys and problems. A standby relays."""
    record = current_leader(home)
    if record is None:
        return None, Inspection([], [])
    log = str(home.leader_log) if record.promoted else None
    leader = LeaderStatus(record.birth.pid, record.epoch, record.promoted, log) if record.epoch else None
    try:
        return leader, inspect_leader(home)
    except TopicbusError as error:
        if liveness(record.birth) is not Liveness.ALIVE:
            return None, Inspection([], [])
        if isinstance(error, LeaderNotReady) and find_store_url(home):
            return leader, Inspection(
                [], [f"This machine (pid {record.birth.pid}) reaches no leader. {error}"]
            )
        how = "does not answer" if leader else "is starting or stopping"
        return leader, Inspection([], [f"The leader (pid {record.birth.pid}) {how}. {error}"])


def _shared_leader(shared: SharedLeadership, local: LeaderStatus | None) -> LeaderStatus | None:
    if (host := shared.leader) is None or host.pid is None:
        return None
    promoted, log = (local.promoted, local.log) if local and host.here else (False, None)
    return LeaderStatus(host.pid, shared.epoch, promoted, log, host.name)


def _workspace(
    db: Reader, home: Home, scope: str, names: dict[str, str], binding: bindings.Binding, *, has_leader: bool
) -> WorkspaceStatus:
    workspace = records.workspace(db, binding.workspace_id)
    follower = followers.get(db, workspace.id).seen_from(scope)
    birth = follower.process.birth if follower.process else None
    online = has_leader and follower.online and birth is not None and follower.liveness is not Liveness.DEAD
    summary = summarize(
        db, binding, now := time.time(), online=online or (has_leader and follower.is_on_call)
    )
    # An older follower reports no change of its agent's state.
    reported = follower.process if follower.can(capabilities.SLEEP) else None
    return WorkspaceStatus(
        name=workspace.name,
        slot=binding.slot_label,
        path=workspace.path,
        chat_id=binding.chat_id,
        thread_id=binding.thread_id if bot_state.has_topics(db) else None,
        online=online,
        pid=birth.pid if birth and online else None,
        generation=follower.generation,
        state=summary.activity,
        waiting=workspace.waiting
        if online
        else max(0, workspace.waiting - _unreported_starts(db, home, follower)),
        unsent=outbox.count(db, workspace.id),
        title=binding.title,
        closed=binding.closed,
        project=records.project(db, workspace.project_id).title,
        machine=names.get(workspace.machine, workspace.machine) or None,
        archived=workspace.archived,
        pinned=workspace.pinned,
        settled_at=workspace.settled_at,
        snoozed_until=workspace.snoozed_until if workspace.is_snoozed(now) else None,
        remark=summary.remark,
        paused=PauseStatus(pause.shown_reason, pause.shown_until) if (pause := workspace.pause) else None,
        asleep=follower.is_asleep or (online and reported is not None and reported.asleep),
        session=(reported and reported.session) or None,
        check=CheckStatus(*check) if (check := last_checks.get(db, workspace.id)) else None,
    )


def _unreported_starts(store: Reader, home: Home, follower: followers.FollowerRecord) -> int:
    """Counts the turns that the follower has started while no leader could hear of it."""
    if follower.recovered or (path := own_workspaces.journal(store, home, follower.workspace_id)) is None:
        return 0
    try:
        with open_read_only(path) as db:
            unreported = reports.after(db, follower.report_cursor, -1)
            return sum(codec.peek_kind(body) == "started" for _, body in unreported)
    except (StoreError, sqlite3.Error):
        return 0
