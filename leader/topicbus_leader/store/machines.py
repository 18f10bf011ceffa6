"""The other machines that may connect over TCP, and the invitations that let one more."""

import itertools
import re

from msgspec import Struct

from topicbus_leader.store import records
from topicbus_protocol.messages import Enrol
from topicbus_shared.base.errors import Rejected
from topicbus_shared.db.transaction import Reader, Tx

INVITATION_S = 15 * 60
_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,39}"


class Machine(Struct, frozen=True):
    public_key: bytes
    name: str  # Empty for an invitation that leaves it to the machine.
    since: float
    is_invitation: bool

    def is_valid(self, now: float) -> bool:
        return not self.is_invitation or abs(now - self.since) <= INVITATION_S


def find(db: Reader, public_key: bytes, now: float) -> Machine | None:
    row = db.execute("SELECT * FROM machines WHERE public_key = ?", (public_key,)).fetchone()
    return found if row and (found := Machine(**row)).is_valid(now) else None


def every(db: Reader, now: float) -> list[Machine]:
    stored = (Machine(**row) for row in db.execute("SELECT * FROM machines ORDER BY since"))
    return [each for each in stored if each.is_valid(now)]


def invite(tx: Tx, public_key: bytes, name: str) -> None:
    if name and not re.fullmatch(_NAME, name):
        raise Rejected("A machine's name is up to 40 letters, digits, dots, - and _.")
    if any(each.name == name and not each.is_invitation for each in every(tx.db, tx.now)):
        raise Rejected(f"{name} has a key already. Revoke it first: `topicbus machine revoke {name}`.")
    stale = "is_invitation AND (abs(? - since) > ? OR (name = ? AND name != ''))"
    tx.db.execute(f"DELETE FROM machines WHERE {stale}", (tx.now, INVITATION_S, name))
    tx.db.execute("INSERT INTO machines VALUES (?, ?, ?, 1)", (public_key, name, tx.now))


def enrol(tx: Tx, invitation_key: bytes, request: Enrol) -> str:
    """Spends the invitation on the machine's own key. Returns its name."""
    invitation = find(tx.db, invitation_key, tx.now)
    if invitation is None or find(tx.db, request.public_key, tx.now):
        raise Rejected("This invitation has been used or has expired. Make another with `topicbus invite`.")
    name = invitation.name or _unused(
        tx, request.machine if re.fullmatch(_NAME, request.machine) else "machine"
    )
    tx.db.execute("DELETE FROM machines WHERE public_key = ?", (invitation_key,))
    tx.db.execute("INSERT INTO machines VALUES (?, ?, ?, 0)", (request.public_key, name, tx.now))
    return name


def revoke(tx: Tx, said: str) -> list[Machine]:
    """By name, or by the start of its key as the list shows it."""
    known = every(tx.db, tx.now)
    found = [each for each in known if said and said in (each.name, fingerprint(each))]
    if not found:
        there = ", ".join(each.name or fingerprint(each) for each in known) or "none"
        raise Rejected(f"No machine is named {said}. There are: {there}.")
    tx.db.executemany("DELETE FROM machines WHERE public_key = ?", [(each.public_key,) for each in found])
    return found


def fingerprint(machine: Machine) -> str:
    return machine.public_key.hex()[:12]


def _unused(tx: Tx, wanted: str) -> str:
    """A name owns its workspaces, also once it is revoked. Only the operator may hand it out again."""
    taken = {each.name for each in every(tx.db, tx.now)} | {
        each.machine for each in records.workspaces(tx.db)
    }
    names = itertools.chain([wanted], (f"{wanted[:35]}-{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in taken)
