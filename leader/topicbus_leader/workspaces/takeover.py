"""Who gets a workspace when a follower registers while another is still connected.

The rules:

1. A follower that is known to be alive keeps its workspace, and one that is proved dead loses it.
2. If the leader cannot tell, a newcomer with another journal is rejected. One with the same journal is taken
   for a restart, since it should hold that journal's lock, and is let in at once.
3. That trust ends at any sign that two processes use the journal: the newcomer lacks what the connected
   follower has committed, or was itself replaced, or an earlier newcomer was caught so. The connected
   follower then keeps the workspace if it answers.

Without the third rule, two such processes would replace each other for ever, and each one's old cursors
would be reported to the user as a restored journal.
"""

from dataclasses import dataclass
from enum import Enum, auto

from topicbus_protocol.items import BirthIdentity
from topicbus_protocol.messages import Register
from topicbus_shared.process.birth import Liveness


class Takeover(Enum):
    ALLOWED = auto()
    REJECTED = auto()
    ONLY_IF_SILENT = auto()


@dataclass
class Incumbent:
    """What a connection has shown of its follower. It is ahead of the store, whose writes may be queued."""

    request: Register
    delivery_cursor: int
    report_head: int
    replaced: frozenset[BirthIdentity] = frozenset()  # Those that it, or one of them, took over from.
    has_rival: bool = False

    @classmethod
    def of(cls, request: Register, earlier: "Incumbent | None" = None) -> "Incumbent":
        """Starts the record of a new connection, which may have replaced an `earlier` one."""
        incumbent = cls(request, request.position.delivery_cursor, request.position.report_head)
        if earlier is not None:
            incumbent.replaced = (earlier.replaced | {earlier.request.birth}) - {request.birth}
        return incumbent


def judge(incumbent: Incumbent, state: Liveness, newcomer: Register) -> Takeover:
    """Decides whether `newcomer` replaces the connected follower, whose process is in this `state`."""
    is_same_process = newcomer.birth == incumbent.request.birth
    if state is Liveness.DEAD or (state is Liveness.ALIVE and is_same_process):
        return Takeover.ALLOWED
    position = newcomer.position
    if position.journal_id != incumbent.request.position.journal_id:
        return Takeover.ALLOWED if is_same_process else Takeover.REJECTED
    if state is Liveness.ALIVE:
        return Takeover.REJECTED
    # A follower commits an item before it sends or acknowledges it, so a restart is never behind.
    if position.delivery_cursor < incumbent.delivery_cursor or position.report_head < incumbent.report_head:
        return Takeover.ONLY_IF_SILENT
    if newcomer.birth in incumbent.replaced or (incumbent.has_rival and not is_same_process):
        return Takeover.ONLY_IF_SILENT
    return Takeover.ALLOWED


def journal_in_use(name: str, pid: int) -> str:
    """Words the refusal for a follower whose journal another running process also has."""
    return (
        f"The workspace {name} already has a follower (pid {pid}), which is running with the same journal "
        "or a copy of it. Stop one of the two, or give it another name and a journal of its own. "
        "A follower must lock its journal before it registers."
    )
