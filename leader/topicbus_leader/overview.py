"""A read-only look at a home, for `status`, `parked` and `history`. It needs no leader."""

import asyncio
import contextlib
import sqlite3
import time
from collections.abc import Iterator

from msgspec import Struct

from topicbus_leader import parked, store, transcript
from topicbus_leader.bus import links, machines
from topicbus_leader.chat import held
from topicbus_leader.orchestration import eventlog, records
from topicbus_leader.orchestration.eventlog import Entry
from topicbus_leader.orchestration.project_rules import rooted_at
from topicbus_leader.orchestration.state import State, Workspace
from topicbus_leader.telegram import bots, outbox
from topicbus_leader.transcript import Exchange
from topicbus_leader.workspaces import bindings, fences
from topicbus_leader.workspaces.activity import standing
from topicbus_protocol import codec
from topicbus_protocol.messages import Inspect, Inspection
from topicbus_shared import journal, schema
from topicbus_shared.adoption import journal_file
from topicbus_shared.birth import Liveness, liveness
from topicbus_shared.connection import connect
from topicbus_shared.database import Reader
from topicbus_shared.errors import Rejected, StoreError, TopicbusError
from topicbus_shared.leadership import current_leader
from topicbus_shared.paths import Home
from topicbus_shared.remote import read_remote

_ANSWER_S = 2.0


class LeaderStatus(Struct, frozen=True):
    pid: int
    epoch: int
    promoted: bool
    log: str | None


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


class ProjectStatus(Struct, frozen=True):
    id: str
    title: str
    root: str
    machine: str | None
    agent: str | None
    model: str | None
    workspaces: list[str]


class MachineStatus(Struct, frozen=True):
    name: str | None
    key: str
    since: float
    invited: bool  # It has not joined yet.
    workspaces: list[str]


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


def status(home: Home) -> Status:
    if remote := read_remote(home):
        raise Rejected(f"The leader is at {remote.address}. Ask on its machine, or try `topicbus doctor`.")
    leader, inspection = asyncio.run(_inspect(home))
    listed = [summary for summary, _ in parked_work(home)]
    with _reading(home) as db:
        if db is None:
            return Status(leader, inspection.standbys, [], [], [], inspection.problems)
        return Status(
            leader,
            inspection.standbys,
            [FenceStatus(each.slot, each.phase, each.title, each.is_unknown) for each in fences.active(db)],
            [_workspace(db, home, each, led=leader is not None) for each in bindings.live(db)],
            listed,
            inspection.problems,
            phase=store.phase(db),
            topics=bots.has_topics(db),
            held=held.count(db),
        )


def parked_work(home: Home) -> list[tuple[ParkedStatus, str]]:
    """Each parked item, with its text."""
    with _reading(home) as db:
        if db is None:
            return []
        names = {each.id: each.name for each in records.workspaces(db)}
        return [
            (
                ParkedStatus(item.id, item.kind, names.get(item.workspace_id or ""), item.reason, item.at),
                item.text,
            )
            for item in parked.listed(db)
        ]


def history(home: Home, said: str) -> tuple[Workspace, list[Exchange]]:
    with _reading(home) as db:
        if db is None:
            raise Rejected("No workspace has been followed in this home yet.")
        workspace = transcript.find(db, said)
        return workspace, list(transcript.exchanges(db, workspace.id))


def projects(home: Home) -> list[ProjectStatus]:
    with _reading(home) as db:
        if db is None:
            return []
        spaces = [each for each in records.workspaces(db) if not each.deleted]
        return [
            ProjectStatus(
                *(each.id, each.title, each.root),
                *(each.machine or None, each.agent or None, each.model or None),
                [space.name for space in spaces if space.project_id == each.id],
            )
            for each in records.projects(db)
            if not each.deleted
        ]


def enrolled(home: Home) -> list[MachineStatus]:
    with _reading(home) as db:
        if db is None:
            return []
        spaces = [each for each in records.workspaces(db) if each.machine and not each.deleted]
        return [
            MachineStatus(
                each.name or None,
                machines.fingerprint(each),
                each.since,
                bool(each.is_invitation),
                [space.name for space in spaces if space.machine == each.name],
            )
            for each in machines.every(db, time.time())
        ]


def default_agent(home: Home, workspace_id: str, root: str) -> str:
    """That of the workspace's project; or, for a new workspace, of the project with this root."""
    with _reading(home) as db:
        if db is None:
            return ""
        if (known := records.find_workspace(db, workspace_id)) and not known.deleted:
            return records.project(db, known.project_id).agent
        project = rooted_at(State({each.id: each for each in records.projects(db)}), "", root)
        return project.agent if project else ""


def events(home: Home, after: int, limit: int) -> tuple[list[Entry], dict[str, str]]:
    """Some of the log, and what each project and workspace is called."""
    with _reading(home) as db:
        if db is None or not (entries := list(eventlog.after(db, after, limit))):
            return [], {}
        names = {each.id: each.name for each in records.workspaces(db)}
        return entries, names | {each.id: each.title for each in records.projects(db)}


def workspace(home: Home, said: str) -> Workspace:
    with _reading(home) as db:
        if db is None:
            raise Rejected("No workspace has been followed in this home yet.")
        return records.find_workspace(db, said) or transcript.find(db, said)


async def _inspect(home: Home) -> tuple[LeaderStatus | None, Inspection]:
    record = current_leader(home)
    if record is None:
        return None, Inspection([], [])
    log = str(home.leader_log) if record.promoted else None
    leader = LeaderStatus(record.birth.pid, record.epoch, record.promoted, log) if record.epoch else None
    try:
        async with asyncio.timeout(_ANSWER_S), connect(home) as connection:
            return leader, await connection.request(Inspect(), Inspection)
    except (TopicbusError, TimeoutError) as error:
        if liveness(record.birth) is not Liveness.ALIVE:
            return None, Inspection([], [])
        how = "does not answer" if leader else "is starting or stopping"
        cause = str(error) or "It may be frozen; a standby or a follower would replace it."
        return leader, Inspection([], [f"The leader (pid {record.birth.pid}) {how}. {cause}"])


@contextlib.contextmanager
def _reading(home: Home) -> Iterator[Reader | None]:
    if not home.store.exists():
        yield None
        return
    with contextlib.closing(schema.open_existing(home.store, store.SCHEMA, readonly=True)) as db:
        if schema.version_of(db) < len(store.SCHEMA.migrations):
            raise StoreError(f"{home.store} is in an older format. Restart `topicbus leader` to upgrade it.")
        try:
            db.execute("BEGIN")  # One snapshot.
            yield db
        except sqlite3.Error as error:
            raise schema.explain(home.store, error) from None


def _workspace(db: Reader, home: Home, binding: bindings.Binding, *, led: bool) -> WorkspaceStatus:
    workspace = records.workspace(db, binding.workspace_id)
    link = links.get(db, workspace.id)
    birth = link.follower.birth if link.follower else None
    online = led and link.online and birth is not None and liveness(birth) is not Liveness.DEAD
    stands = standing(db, binding, now := time.time(), online=online)
    return WorkspaceStatus(
        name=workspace.name,
        slot=binding.letter,
        path=workspace.path,
        chat_id=binding.chat_id,
        thread_id=binding.thread_id if bots.has_topics(db) else None,
        online=online,
        pid=birth.pid if birth and online else None,
        generation=link.generation,
        state=stands.activity,
        waiting=workspace.waiting if online else max(0, workspace.waiting - _unreported_starts(home, link)),
        unsent=outbox.count(db, workspace.id),
        title=binding.title,
        closed=bool(binding.closed),
        project=records.project(db, workspace.project_id).title,
        machine=workspace.machine or None,
        archived=workspace.archived,
        pinned=workspace.pinned,
        settled_at=workspace.settled_at,
        snoozed_until=workspace.snoozed_until if workspace.is_snoozed(now) else None,
        remark=stands.remark,
    )


def _unreported_starts(home: Home, link: links.Link) -> int:
    """A follower goes on working with no leader, and only its journal knows how far it got."""
    path = journal_file(home.workspace(link.workspace_id))
    if link.recovered:
        return 0
    try:
        with contextlib.closing(schema.open_existing(path, journal.SCHEMA, readonly=True)) as db:
            unread = journal.reports(db, link.report_cursor, -1)
            return sum(codec.peek_kind(body) == "started" for _, body in unread)
    except (StoreError, sqlite3.Error):
        return 0
