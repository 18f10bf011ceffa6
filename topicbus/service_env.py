"""`service.env`: variables for `topicbus up` and its agents, which a service gets from no shell.

launchd has nothing like systemd's EnvironmentFile, and a service's own file is no place for a secret. So
`up` reads this file itself. Its lines look like a shell's, but nothing in it is run.
"""

import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from topicbus_shared.base.directories import make_directory
from topicbus_shared.base.errors import ConfigError
from topicbus_shared.base.files import write_atomically
from topicbus_shared.config.file import read_however_saved
from topicbus_shared.config.home import Home

# They choose the home, and so which file is read.
HOME_VARIABLES = ("TOPICBUS_HOME", "TOPICBUS_PROFILE", "XDG_CONFIG_HOME", "XDG_STATE_HOME")

_NAME = "[A-Za-z_][A-Za-z0-9_]*"
_ENTRY = re.compile(
    rf"""[^\S\n]* (?:export[^\S\n]+)? (?P<name>{_NAME}) [^\S\n]*=[^\S\n]*
    (?: (?P<quoted>(?:'[^']*'|"(?:[^"\\]|\\.)*")+) | [“‘](?P<pasted>.*)[”’]
      | (?P<plain>(?!['"\s]|(?<=\s)\#).*?) | )
    (?:[^\S\n]+\#.*)? [^\S\n]* \n
    | (?P<other>.*) \n""",
    re.VERBOSE,
)
_HEADING = "# Variables for `topicbus up` and its agents, as NAME=value. Keep this file to yourself.\n"


class SavedVariables(NamedTuple):
    variables: dict[str, str]
    problems: list[str]  # They never quote a line, which may hold a secret.


def read(home: Home) -> SavedVariables:
    try:
        text = _read_text(path := home.service_env)
    except ConfigError as error:
        return SavedVariables({}, [str(error)])
    contents = SavedVariables({}, [])
    for entry in _ENTRY.finditer(text):
        line = text.count("\n", 0, entry.start()) + 1
        name, other = entry["name"], (entry["other"] or "").strip()
        if "\0" in entry[0] or (other and not other.startswith("#")):
            contents.problems.append(f"Line {line} of {path} is ignored. Write it as NAME='value'.")
        elif name in HOME_VARIABLES:
            contents.problems.append(f"Line {line} of {path} is ignored: {name} cannot be set there.")
        elif name:
            contents.variables[name] = _value_of(entry)
    return contents


def apply(home: Home) -> None:
    """Adds the file's variables to this process. A bad line is only reported, so that a restart goes on."""
    variables, problems = read(home)
    os.environ.update(variables)
    for problem in problems:
        print(problem, file=sys.stderr)


def copy_from_shell(home: Home, names: Sequence[str]) -> None:
    """Saves this process's values of these variables in the file, and keeps the rest of it."""
    for name in names:
        if not re.fullmatch(_NAME, name):
            raise ConfigError("--copy takes a variable's name, such as ANTHROPIC_API_KEY, without its value.")
        if name in HOME_VARIABLES:
            raise ConfigError(f"The service has {name} already, so leave out its --copy.")
        if name not in os.environ:
            raise ConfigError(
                "A name after --copy is not set in this shell. Check its spelling, or export it."
            )
    _save(home.service_env, {name: os.environ[name] for name in names})


def _save(path: Path, variables: Mapping[str, str]) -> None:
    entries = _ENTRY.finditer(_read_text(path) or _HEADING)
    lines = [entry[0] for entry in entries if entry["name"] not in variables]
    lines += ["{}='{}'\n".format(name, value.replace("'", "'\"'\"'")) for name, value in variables.items()]
    try:
        make_directory(path.parent, 0o700)
        write_atomically(path.resolve(), "".join(lines).encode(errors="surrogateescape"))
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None


def _read_text(path: Path) -> str:
    """Reads the file however it was saved. A missing one is empty, and any other ends with a newline."""
    text = re.sub(r"\r+\n?", "\n", read_however_saved(path, "surrogateescape"))
    return text and text.removesuffix("\n") + "\n"


def _value_of(entry: re.Match[str]) -> str:
    if quoted := entry["quoted"]:
        value = "".join(shlex.split(quoted))
        if quoted.startswith("'"):
            return value
    else:
        value = entry["pasted"] or entry["plain"] or ""
    return os.path.expandvars(os.path.expanduser(value))
