"""`leader.json`, which tells other processes who leads a home."""

import msgspec

from topicbus_protocol.items import BirthIdentity
from topicbus_shared.config.home import Home
from topicbus_shared.process.birth import Liveness, liveness


class LeaderRecord(msgspec.Struct, frozen=True):
    """Written by the holder of the leader lock. A hint for observers: only the lock decides who leads."""

    birth: BirthIdentity
    promoted: bool  # A follower started it.
    epoch: int | None = None  # None while the leader is starting or stopping.
    build: str = "0.1.0"  # The default is for the release, which wrote none.


def current_leader(home: Home) -> LeaderRecord | None:
    """Reads the leader's record. Returns None if there is none, or if that process is proved dead."""
    try:
        record = msgspec.json.decode(home.leader_record.read_bytes(), type=LeaderRecord)
    except (OSError, msgspec.DecodeError):
        return None
    return None if liveness(record.birth) is Liveness.DEAD else record
