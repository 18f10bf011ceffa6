"""Finds the processes that run another build than the installed one."""

from collections.abc import Iterator

from msgspec import Struct

from topicbus_leader.model.state import WorkspaceRecord
from topicbus_leader.store import bindings, followers, hosts, records, supervisors
from topicbus_leader.views import leadership
from topicbus_shared.config.home import Home
from topicbus_shared.config.host_file import own_scope
from topicbus_shared.db.transaction import Reader
from topicbus_shared.process.birth import Liveness
from topicbus_shared.process.leader_record import current_leader
from topicbus_shared.process.supervisor_record import current_supervisor


class OutdatedProcess(Struct, frozen=True):
    role: str  # "supervisor", "leader" or "follower".
    workspace: str | None
    machine: str | None  # None for this one. Another machine's build may also be the newer of the two.
    pid: int
    build: str
    supervised: bool  # This machine's `topicbus restart` replaces it.


def list_outdated(db: Reader | None, home: Home, installed: str) -> list[OutdatedProcess]:
    supervisor, leader = current_supervisor(home), current_leader(home)
    found, children = [], set()
    if supervisor:
        children = {supervisor.leader_pid, *(follower.pid for follower in supervisor.followers)}
        found.append(OutdatedProcess("supervisor", None, None, supervisor.birth.pid, supervisor.build, True))
    if leader:
        pid = leader.birth.pid
        found.append(OutdatedProcess("leader", None, None, pid, leader.build, pid in children))
    if db is not None:
        scope, shared = own_scope(home), leadership.read_shared(db, home)
        has_leader = (shared.leader if shared else leader) is not None
        found += [
            OutdatedProcess("leader", None, host.name, host.pid, host.build, False)
            for host in (shared.hosts if shared else [])
            if host.pid and not host.here
        ]
        found += [
            OutdatedProcess("supervisor", None, hosts.name_of(db, each.machine), each.pid, each.build, False)
            for each in supervisors.every(db)
            if each.machine != scope and each.online and has_leader
        ]
        for workspace, process in _running_followers(db, scope, installed, has_leader=has_leader):
            machine = None if workspace.machine == scope else hosts.name_of(db, workspace.machine)
            pid = process.birth.pid
            is_child = not machine and pid in children
            found.append(OutdatedProcess("follower", workspace.name, machine, pid, process.build, is_child))
    return [process for process in found if process.build != installed]


def _running_followers(
    db: Reader, scope: str, other_than: str, *, has_leader: bool
) -> Iterator[tuple[WorkspaceRecord, followers.FollowerProcess]]:
    for binding in bindings.live(db):
        follower = followers.get(db, binding.workspace_id)
        if follower.process and follower.process.build != other_than:
            # Of one that cannot be checked, as on another machine, only its connection shows that it runs.
            state = follower.seen_from(scope).liveness
            if state is Liveness.ALIVE or (state is Liveness.UNVERIFIABLE and has_leader and follower.online):
                yield records.workspace(db, binding.workspace_id), follower.process
