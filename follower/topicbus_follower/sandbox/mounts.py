"""What a sandbox may do with one path."""

from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from topicbus_shared.base.errors import ConfigError


class SandboxError(ConfigError):
    """The sandbox cannot be set up. The message gives the cause and the next step."""


class Access(IntEnum):
    """The rule for the longest path holds. Of two rules for one path, the later member here does."""

    EMPTY = 0  # A new folder in memory, for this command alone.
    READ = 1  # Shows what would be hidden.
    WRITE = 2
    GUARD = 3  # Read-only within something writable. Neither it nor a folder above it can be moved.
    HIDE = 4


class Mount(NamedTuple):
    """One rule. It is left out if its path does not exist, unless it has a `placeholder`."""

    path: Path
    access: Access
    source: Path | None = None  # What appears at `path`, if not the machine's own file of that name.
    placeholder: str | None = None  # Makes a missing source first: a file with this text, or a FOLDER.


FOLDER = "/"
