"""Who leads, as a command on any host sees it. On a standby, `leader.json` names only the local relay."""

from msgspec import Struct

from topicbus_leader.store import hosts, lease
from topicbus_leader.store.hosts import HostRecord
from topicbus_leader.store.lease import LeaseRecord
from topicbus_leader.store.snapshot import read_snapshot
from topicbus_shared.config.home import Home
from topicbus_shared.config.host_file import own_scope
from topicbus_shared.db.transaction import Reader
from topicbus_shared.process.birth import Liveness, liveness
from topicbus_shared.process.leader_record import current_leader

MAX_CLOCK_DIFFERENCE_S = 5.0


class HostStatus(Struct, frozen=True):
    name: str
    state: str  # "leading", "standing by" or "off".
    here: bool  # The command runs on it.
    pid: int | None
    build: str
    addresses: list[str]
    seen_at: float
    clock_ahead_s: float  # Of the database's clock.


class SharedLeadership(Struct, frozen=True):
    hosts: list[HostStatus]
    epoch: int

    @property
    def leader(self) -> HostStatus | None:
        return next((host for host in self.hosts if host.state == "leading"), None)

    @property
    def problems(self) -> list[str]:
        running = [host for host in self.hosts if host.pid]
        found = [
            f"The clock of {host.name} is {abs(host.clock_ahead_s):.0f} s "
            f"{'ahead of' if host.clock_ahead_s > 0 else 'behind'} the database's. Synchronize them."
            for host in running
            if abs(host.clock_ahead_s) > MAX_CLOCK_DIFFERENCE_S
        ]
        return found + [
            f"{host.name} has no `listen` setting, so no other machine can reach it while it leads."
            for host in running
            if not host.addresses and len(self.hosts) > 1
        ]


def read_shared(db: Reader | None, home: Home) -> SharedLeadership | None:
    """Reads the hosts and the lease. Returns None for a store that no machines share."""
    if db is None or not (known := hosts.every(db)):
        return None
    held, scope = lease.get(db), own_scope(home)
    is_enrolled = home.host_file.exists()
    described = [_describe(home, host, held, here=is_enrolled and host.scope == scope) for host in known]
    return SharedLeadership(described, held.epoch)


def has_leader(db: Reader | None, home: Home) -> bool:
    shared = read_shared(db, home)
    return (shared.leader if shared else current_leader(home)) is not None


def read_has_leader(home: Home) -> bool:
    with read_snapshot(home) as db:
        return has_leader(db, home)


def _describe(home: Home, host: HostRecord, held: LeaseRecord, *, here: bool) -> HostStatus:
    holder = held.process if held.is_held and held.holder == host.public_key else None
    if holder and not (here and liveness(holder) is Liveness.DEAD):
        state, pid = "leading", holder.pid
    elif current_leader(home) if here else host.is_running(held.now):
        state, pid = "standing by", host.pid
    else:
        state, pid = "off", None
    clock_ahead_s = round(host.clock_ahead_s, 1)
    return HostStatus(
        host.name, state, here, pid, host.build, list(host.addresses), host.seen_at, clock_ahead_s
    )
