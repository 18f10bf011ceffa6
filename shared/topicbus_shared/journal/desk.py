"""What a journal keeps for `topicbus desk`: whose it is, and the visit that the leader knows of."""

import msgspec
from msgspec import Struct

from topicbus_protocol.items import DeskLeft, WatchDesk
from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.journal import memory, reports, signals

_SCOPE, _SERVED_KEY, _WATCHED_KEY = "follower", "served", "desk"


class ServedWorkspace(Struct, frozen=True):
    """What the journal's last follower served. On a joined machine, nothing else knows."""

    name: str
    path: str
    agent: str  # These three are the runner's `label`, `identity` and `acp_command`.
    identity: str
    acp_command: tuple[str, ...]
    is_supervised: bool = False  # If so, its agent has the variables of `service.env`.
    is_sandboxed: bool = False


def record_served(tx: Tx, workspace: ServedWorkspace) -> None:
    memory.remember(tx, _SCOPE, _SERVED_KEY, msgspec.json.encode(workspace).decode())


def served(db: Reader) -> ServedWorkspace | None:
    stored = memory.recall(db, _SCOPE, _SERVED_KEY)
    return msgspec.json.decode(stored, type=ServedWorkspace) if stored else None


def watch(tx: Tx, delivery: WatchDesk) -> None:
    memory.remember(tx, _SCOPE, _WATCHED_KEY, msgspec.json.encode(delivery).decode())
    tx.wake(signals.DESK)


def watched(db: Reader) -> WatchDesk | None:
    """Reads the visit whose end the leader waits for, if any."""
    stored = memory.recall(db, _SCOPE, _WATCHED_KEY)
    return msgspec.json.decode(stored, type=WatchDesk) if stored else None


def report_end(tx: Tx, visit_id: str, changes: str) -> None:
    if (awaited := watched(tx.db)) and awaited.visit_id == visit_id:
        memory.remember(tx, _SCOPE, _WATCHED_KEY, "")
        reports.add(tx, DeskLeft(visit_id, changes))
