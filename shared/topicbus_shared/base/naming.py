"""A workspace's name, which by default is its directory's, and the commands that we tell the user to type."""

import os
import shlex
import shutil
import sys
from collections.abc import Mapping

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


def topicbus_command(env: Mapping[str, str]) -> str:
    """Builds the start of a command that reaches the home of `env` from any shell on this machine."""
    words = []
    if home := env.get("TOPICBUS_HOME"):
        words.append(f"TOPICBUS_HOME={shell_word(os.path.abspath(os.path.expanduser(home)))}")
    script = os.path.join(os.path.dirname(sys.executable), "topicbus")
    is_off_path = not shutil.which("topicbus", path=env.get("PATH")) and os.path.isfile(script)
    words.append(shell_word(script) if is_off_path else "topicbus")
    if profile := env.get("TOPICBUS_PROFILE"):
        words += ["--profile", shell_word(profile)]
    return " ".join(words)


def follow_command(path: str, name: str, *flags: str, program: str = "") -> str:
    """Builds the command that serves this workspace from any directory, by default in this process's home."""
    named = () if name == _default_name(path) else ("--name", name)
    words = map(shell_word, ("follow", path, *named, *flags))
    return " ".join([program or topicbus_command(os.environ), *words])


def shell_word(text: str) -> str:
    """Quotes a word for a shell. What a chat or a terminal would not show as it is becomes an escape."""
    if text.isprintable() and "`" not in text:
        return shlex.quote(text)
    escaped = (
        character
        if character.isprintable() and character not in "`'\\"
        else "".join(f"\\{byte:03o}" for byte in os.fsencode(character))
        for character in text
    )
    return f"$'{''.join(escaped)}'"


def _default_name(path: str) -> str:
    return os.path.basename(path) or "root"
