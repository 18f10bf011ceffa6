"""Starting another topicbus process that outlives this one."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

# -P keeps the working directory, which may be anyone's repository, off the import path.
TOPICBUS_COMMAND = (sys.executable, "-P", "-m", "topicbus")


class Launch(Struct, frozen=True):
    """The command line supplies it, since a follower knows nothing of commands."""

    command: Sequence[str]
    env: Mapping[str, str]

    def start(
        self, log: Path, *arguments: str, env: Mapping[str, str] | None = None
    ) -> subprocess.Popen[bytes]:
        with log.open("ab") as output:
            # In its own session, so that it outlives this process's terminal too.
            return subprocess.Popen(
                [*self.command, *arguments],
                env={**self.env, **(env or {})},
                cwd=log.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )


def last_log_line(log: Path) -> str:
    try:
        return log.read_text(errors="replace").strip().rpartition("\n")[2]
    except OSError:
        return "it left no log"
