"""A workspace's name, which by default is its directory's."""

import os
import shlex

import msgspec

from topicbus_protocol.messages import MAX_NAME_CHARS, Name
from topicbus_shared.base.text import encodable


def workspace_name(path: str, given: str | None) -> str:
    """Checks the given name, or takes the directory's. Raises `ValueError` if the bus would refuse it."""
    name = _default_name(path) if given is None else encodable(given).strip()
    try:
        return msgspec.convert(name, Name)
    except msgspec.ValidationError:
        raise ValueError(f"A workspace's name is 1 to {MAX_NAME_CHARS} characters on one line.") from None


def follow_command(path: str, name: str) -> str:
    """Builds the command that serves this workspace when it is run in the workspace's directory."""
    return "topicbus follow" + ("" if name == _default_name(path) else f" --name {shlex.quote(name)}")


def _default_name(path: str) -> str:
    return os.path.basename(path) or "root"
