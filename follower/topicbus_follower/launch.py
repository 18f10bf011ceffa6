"""Starting another topicbus process that outlives this one."""

import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

# -P keeps the working directory, which may be anyone's repository, off the import path.
TOPICBUS_COMMAND = (sys.executable, "-P", "-m", "topicbus")


class Launch(Struct, frozen=True):
    """How to start a topicbus process. The command line fills it in, since only it knows its own flags."""

    command: Sequence[str]
    env: Mapping[str, str]

    def start(
        self, log: Path, *arguments: str, env: Mapping[str, str] | None = None, stdin: BinaryIO | None = None
    ) -> subprocess.Popen[bytes]:
        """Starts the process with these further arguments and variables. Its output is added to `log`."""
        with log.open("ab") as output:
            # A process session of its own lets it outlive this process's terminal too.
            return subprocess.Popen(
                [*self.command, *arguments],
                env={**self.env, **(env or {})},
                cwd=log.parent,
                stdin=stdin or subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )


def last_log_line(log: Path, offset: int = 0) -> str:
    """Reads the last line after byte `offset`, to show the user why a process failed."""
    try:
        return log.read_bytes()[offset:].decode(errors="replace").strip().rpartition("\n")[2]
    except OSError:
        return "it left no log"
