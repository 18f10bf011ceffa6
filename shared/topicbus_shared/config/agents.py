"""The config's `[agents.NAME]` tables. No error here quotes a command or a value, which may be a secret."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from topicbus_shared.base.errors import ConfigError

AGENT_KEYS = ("command", "env")
MAX_AGENTS = 40  # With the presets, they fit one message's buttons.
NAME_RULE = "An agent's name is 1 to 24 letters, digits, - and _, and begins with a letter."

# MAX_THINKING_TOKENS and GIT_AUTHOR_NAME are no secrets.
_SECRET_NAME = re.compile(r"KEY|TOKEN(?!S)|SECRET|PASS|AUTH(?!OR_)|CREDENTIAL|COOKIE", re.IGNORECASE)


class ConfiguredAgent(Struct, frozen=True):
    name: str
    command: tuple[str, ...]  # Empty for a preset that keeps its own.
    env: Mapping[str, str]

    def __repr__(self) -> str:
        return f"ConfiguredAgent({self.name!r}, ...)"

    @property
    def secrets(self) -> dict[str, str]:
        """The variables to hide if the agent prints them. Hiding a value like `true` would garble answers."""
        return {
            name: value
            for name, value in self.env.items()
            if is_named_as_secret(name, value)
            or (len(value) >= 16 and not value.startswith("/") and "MODEL" not in name.upper())
        }


def is_named_as_secret(name: str, value: str) -> bool:
    return len(value) >= 6 and bool(_SECRET_NAME.search(name))


def is_agent_name(name: str) -> bool:
    return bool(re.fullmatch(r"[a-z][a-z0-9_-]{0,23}", name))


def parse_agent(
    name: str, table: Mapping[str, object], directory: Path, *, is_preset: bool
) -> ConfiguredAgent:
    """Checks one table. A program's relative path starts at `directory`, if the program is there."""
    if not is_agent_name(name):
        raise ConfigError(NAME_RULE)
    command = () if is_preset and "command" not in table else _parse_command(table.get("command"), directory)
    return ConfiguredAgent(name, command, _parse_env(table.get("env", {})))


def _parse_command(value: object, directory: Path) -> tuple[str, ...]:
    try:
        # A line that was pasted from a chat may have no-break spaces.
        words = shlex.split(value.replace("\u00a0", " ")) if isinstance(value, str) else value
    except ValueError as error:
        raise ConfigError(f"Cannot read its command: {error}. Check its quotes.") from None
    if not (
        isinstance(words, list)
        and all(isinstance(word, str) and "\0" not in word for word in words)
        and words
        and words[0].strip()
    ):
        raise ConfigError('It needs a command, like command = "my-agent --acp" or ["my-agent", "--acp"].')
    if re.match(r"\w+=", words[0]):
        raise ConfigError('Its command runs without a shell. Put variables in env = { NAME = "value" }.')
    program = os.path.expanduser(words[0])
    if os.sep in program and os.path.isfile(directory / program):
        program = os.path.abspath(directory / program)
    return (program, *words[1:])


def _parse_env(table: object) -> dict[str, str]:
    if not isinstance(table, dict) or not all(re.fullmatch(r"[A-Za-z_]\w{0,99}", name) for name in table):
        raise ConfigError('Its env must be a table of variables, like env = { NAME = "value" }.')
    env = {}
    for name, value in table.items():
        if name.startswith("TOPICBUS_") or name == "TELEGRAM_BOT_TOKEN":
            raise ConfigError(f"{name} is for topicbus, and not for an agent. Remove it from env.")
        if not isinstance(value, str | int | float) or "\0" in str(value):
            raise ConfigError(f"{name} in its env must be a text.")
        text = str(value).lower() if isinstance(value, bool) else str(value)
        env[name] = os.path.expanduser(text) if text.startswith("~/") else text
    return env
