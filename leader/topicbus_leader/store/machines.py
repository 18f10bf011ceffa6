"""The other machines that may connect over TCP, and the invitations that let a new one enrol."""

import itertools
import re

from msgspec import Struct

from topicbus_leader.store import hosts, records, supervisors
from topicbus_leader.store.rows import from_row
from topicbus_protocol.messages import Enrol
from topicbus_shared.base.errors import Rejected
from topicbus_shared.config.values import MACHINE_NAME
from topicbus_shared.db.transaction import Reader, Tx

INVITATION_S = 15 * 60


class Machine(Struct, frozen=True):
    public_key: bytes
    name: str  # Empty for an invitation that lets the machine propose its own name.
    since: float
    is_invitation: bool
    is_host: bool = False  # It shares the store, and may ask anything. Its `name` is then its scope.

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.public_key)

    def is_valid(self, now: float) -> bool:
        return not self.is_invitation or abs(now - self.since) <= INVITATION_S


def fingerprint(public_key: bytes) -> str:
    return public_key.hex()[:12]


def find(db: Reader, public_key: bytes, now: float) -> Machine | None:
    row = db.execute("SELECT * FROM machines WHERE public_key = ?", (public_key,)).fetchone()
    if row is None and (host := hosts.find(db, public_key)):
        return Machine(public_key, host.scope, host.since, is_invitation=False, is_host=True)
    return machine if row and (machine := from_row(row, Machine)).is_valid(now) else None


def all_valid(db: Reader, now: float) -> list[Machine]:
    stored = (from_row(row, Machine) for row in db.execute("SELECT * FROM machines ORDER BY since"))
    return [machine for machine in stored if machine.is_valid(now)]


def invite(tx: Tx, public_key: bytes, name: str) -> None:
    """Stores an invitation. It replaces any earlier one for the same name."""
    if name and not re.fullmatch(MACHINE_NAME, name):
        raise Rejected("A machine's name is up to 40 letters, digits, dots, - and _.")
    if name and name in _names_of_hosts(tx.db):
        raise Rejected(f"{name} is, or was, a machine that shares the store. Choose another --name.")
    if any(machine.name == name and not machine.is_invitation for machine in all_valid(tx.db, tx.now)):
        raise Rejected(f"{name} has a key already. Revoke it first: `topicbus machine revoke {name}`.")
    stale = "is_invitation = 1 AND (abs(? - since) > ? OR (name = ? AND name != ''))"
    tx.db.execute(f"DELETE FROM machines WHERE {stale}", (tx.now, INVITATION_S, name))
    tx.db.execute("INSERT INTO machines VALUES (?, ?, ?, 1)", (public_key, name, tx.now))


def enrol(tx: Tx, invitation_key: bytes, request: Enrol) -> str:
    """Replaces the invitation with the machine's own key. Returns the machine's name."""
    invitation = find(tx.db, invitation_key, tx.now)
    if invitation is None or not invitation.is_invitation or find(tx.db, request.public_key, tx.now):
        raise Rejected("This invitation has been used or has expired. Make another with `topicbus invite`.")
    proposed = request.machine if re.fullmatch(MACHINE_NAME, request.machine) else "machine"
    name = invitation.name or _unused_name(tx, proposed)
    tx.db.execute("DELETE FROM machines WHERE public_key = ?", (invitation_key,))
    tx.db.execute("INSERT INTO machines VALUES (?, ?, ?, 0)", (request.public_key, name, tx.now))
    return name


def revoke(tx: Tx, query: str) -> list[Machine]:
    """Deletes the machines with this name or fingerprint, and returns them."""
    known = all_valid(tx.db, tx.now)
    revoked = [machine for machine in known if query and query in (machine.name, machine.fingerprint)]
    if not revoked:
        names = [host.name for host in hosts.every(tx.db)]
        listed = ", ".join([*names, *(machine.name or machine.fingerprint for machine in known)]) or "none"
        raise Rejected(f"No machine is named {query}. There are: {listed}.")
    keys = [(machine.public_key,) for machine in revoked]
    tx.db.executemany("DELETE FROM machines WHERE public_key = ?", keys)
    for machine in revoked:
        if machine.name and not machine.is_invitation:
            supervisors.forget(tx, machine.name)
    return revoked


def _unused_name(tx: Tx, proposed: str) -> str:
    """Makes the name unique. A revoked machine's name still owns its workspaces, so it counts as taken."""
    taken = {machine.name for machine in all_valid(tx.db, tx.now)} | _names_of_hosts(tx.db)
    taken |= {workspace.machine for workspace in records.workspaces(tx.db)}
    names = itertools.chain([proposed], (f"{proposed[:35]}-{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in taken)


def _names_of_hosts(db: Reader) -> set[str]:
    """A joined machine with a host's scope could act as that host's workspaces."""
    return {name for host in hosts.including_removed(db) for name in (host.name, host.scope)}
