"""How an agent's own terminal program is put on a session, and how to tell on which session it ended."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from topicbus_follower.desk.files import TerminalRun


class TerminalProgram(ABC):
    name: str
    acp_program: str  # The agent is known by this before it has ever run.
    install: str
    bundled_arguments: tuple[str, ...] = ()  # With these, the ACP program runs its own copy of this one.
    shows_session_in_open_files = False  # If so, the files that `is_session_file` picks are noted.

    def find(self, acp_command: Sequence[str]) -> tuple[str, ...] | None:
        """Finds the command that runs the program. Returns None if it is not installed."""
        acp_path = shutil.which(acp_command[0])
        if path := (Path(acp_command[0]).name == self.name and acp_path) or shutil.which(self.name):
            return (path,)
        if self.bundled_arguments and acp_path:
            return (acp_path, *acp_command[1:], *self.bundled_arguments)
        return None

    @abstractmethod
    def arguments(self, run: TerminalRun) -> list[str]:
        """Makes the arguments that open the run's session, or a new one. This may ask the program."""

    def is_session_file(self, path: Path) -> bool:
        return False

    def last_session(self, run: TerminalRun) -> str:
        """Finds the session to go on with after the run. It is empty if there is none. This may block."""
        return run.session or run.new_session
