"""`up.json`, which tells other processes about the supervisor and the progress of a restart.

`topicbus restart` is often of a later build than the supervisor, so only add fields, with defaults.
"""

import signal
from pathlib import Path

import msgspec

from topicbus_protocol.items import BirthIdentity
from topicbus_shared.config.home import Home
from topicbus_shared.process.birth import Liveness, liveness

# Send it only to the process in the record. It would kill an `up` of the release, which writes no record.
RESTART_SIGNAL = signal.SIGUSR2


class SupervisedFollower(msgspec.Struct, frozen=True):
    key: str  # The workspace's id, or a stand-in for a worktree of the config.
    name: str
    pid: int | None  # None while it waits to be started.
    replaces: int | None  # The pid that it had before the last restart.
    failure: str  # Why it last failed, if it has since that restart.

    @property
    def is_outdated(self) -> bool:
        return self.pid is not None and self.pid == self.replaces


class UpRecord(msgspec.Struct, frozen=True):
    birth: BirthIdentity
    build: str
    restarts: int  # How many requests for a restart it has taken up.
    is_restarting: bool  # From then until the supervisor and the leader are replaced, or that has failed.
    failure: str  # Why the last restart was refused, or has not got that far.
    leader_pid: int | None
    followers: list[SupervisedFollower]


def record_file(home: Home) -> Path:
    return home.state / "up.json"


def current_supervisor(home: Home) -> UpRecord | None:
    """Reads the supervisor's record. Returns None if there is none, or if that process is proved dead."""
    try:
        record = msgspec.json.decode(record_file(home).read_bytes(), type=UpRecord)
    except (OSError, msgspec.DecodeError):
        return None
    return None if liveness(record.birth) is Liveness.DEAD else record
