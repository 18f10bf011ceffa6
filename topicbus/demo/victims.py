"""Finds the process that `kill NAME` means to the demo's agent, and says what its death will show."""

import os
from pathlib import Path

from topicbus_shared.base.errors import Rejected
from topicbus_shared.config.home import find_home

WHAT_FOLLOWS = {
    "leader": "Its standby takes over, which is how this answer reaches you.",
    "follower": "That cuts this turn short. The demo starts a new follower, and waiting prompts go on.",
    "agent": "That is me, so this turn fails. The next prompt gets a new agent, in the same session.",
}


def find_pid(name: str) -> int:
    """Raises `Rejected` if that process is not up, as just after another kill."""
    from topicbus_leader.api import read_status  # It is slow to import, and most agents never kill.

    if name == "agent":
        return os.getpid()
    status = read_status(find_home(os.environ))
    if name == "leader":
        pid = status.leader.pid if status.leader else None
    else:
        pid = next((own.pid for own in status.workspaces if Path(own.path) == Path.cwd()), None)
    if pid is None:
        raise Rejected(f"I cannot see the {name} just now. Try again in a moment.")
    return pid
