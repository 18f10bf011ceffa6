"""What `topicbus init` asks in a terminal. Enter, or the end of input, leaves each thing as it is."""

import contextlib
import itertools
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from topicbus import service
from topicbus.cli.common import print_text
from topicbus_follower.git.layout import is_checkout
from topicbus_follower.runners.presets import PRESETS, available_agents
from topicbus_shared.base.errors import ConfigError
from topicbus_shared.base.text import encodable
from topicbus_shared.config.home import Home
from topicbus_shared.config.settings import Settings, variable_name
from topicbus_shared.process.leader_record import current_leader

_USUAL_ROOTS = re.compile(
    r"code|src|source|sources|dev|develop|developer|development|projects?|repos|repositories|git|github|gitlab"
    r"|work|workspaces?|\w+Projects",
    re.IGNORECASE,
)
_MAX_ENTRIES = 2000  # Of one directory that is searched, at each of two levels.
_YES, _NO = ("y", "yes"), ("n", "no")


def ask(
    home: Home, settings: Settings, roots: Sequence[str], wants_service: bool | None
) -> tuple[Sequence[str], bool | None]:
    """Asks for each of the two answers that no flag has given, and returns both."""
    if agents := available_agents(settings):
        print_text(f"\nInstalled agents: {', '.join(agents)}")
    else:
        print_text("\nNo agent is installed yet. With Node 22 or later, run one of these:\n")
        print_text("\n".join(f"  {spec.install}   # {spec.name}" for spec in PRESETS.values()))
        if not (roots or settings.roots or find_roots(Path.home(), Path.home())):
            print_text(
                "\nOnce you have an agent and a repository, run this again to open them from the chat."
            )
            return roots, wants_service
    if not roots and not os.environ.get(variable_name("roots")):
        roots = _ask_for_roots(settings.roots, find_roots(Path.home(), Path.cwd()))
    if wants_service is None and not (service.is_installed(home) and current_leader(home)):
        wants_service = _ask_for_service(home)
    return roots, wants_service


def find_roots(user_home: Path, cwd: Path) -> dict[str, int]:
    """Finds likely roots, each with its number of repositories. The fullest is first."""
    places = [path for path in _entries(user_home) if _USUAL_ROOTS.fullmatch(path.name)]
    repository = next((path for path in (cwd, *cwd.parents) if is_checkout(path)), None)
    if repository and not any(repository.is_relative_to(place.resolve()) for place in places):
        # The chat should not be offered the whole home directory.
        is_near_home = user_home.resolve().is_relative_to(repository.parent)
        places += (
            []
            if user_home.resolve().is_relative_to(repository)
            else [repository if is_near_home else repository.parent]
        )
    distinct = {place.resolve(): place for place in reversed(places)}.values()
    counts = {_shortened(str(place)): count for place in distinct if (count := _count_repositories(place))}
    return dict(sorted(counts.items(), key=lambda entry: (-entry[1], entry[0])))


def as_root(typed: str) -> str:
    """Checks a directory, and spells it as the config has it."""
    path = os.path.abspath(os.path.expanduser(os.path.expandvars(typed))) if "\0" not in typed else ""
    if not typed.strip() or not os.path.isdir(path):
        raise ConfigError(f"There is no directory {typed}. Name one that holds your repositories.")
    if encodable(path) != path:
        raise ConfigError(f"The path {path} is not UTF-8. Rename the directory.")
    return _shortened(path)


def parse_roots(line: str, suggested: Sequence[str]) -> list[str]:
    """Reads "y", or directories and suggestions' numbers, as people type, paste or drop them."""
    if line.lower() in _YES and suggested:
        return list(suggested)
    by_number = {str(number): root for number, root in enumerate(suggested, 1)}
    line = line.translate(str.maketrans("“”‘’\u00a0", "\"\"'' ")) if not os.path.isdir(line) else line
    readings = [[line], [part.strip(" \"'") for part in re.split(r"[,;:]", line.strip("[]"))]]
    with contextlib.suppress(ValueError):
        readings.append([word.rstrip(",") for word in shlex.split(line)])
    errors = []
    for words in readings:
        try:
            if roots := [by_number.get(word) or as_root(word) for word in words if word]:
                return list(dict.fromkeys(roots))
        except ConfigError as error:
            errors.append(error)
    raise errors[min(1, len(errors) - 1)]  # The second reading names just the one that is wrong.


def _ask_for_roots(current: Sequence[str], found: dict[str, int]) -> list[str]:
    print_text(
        "\nWhere are your repositories? The chat can start an agent in anything under these directories."
    )
    for number, (root, count) in enumerate(found.items(), 1):
        print_text(f"  {number}  {root}   ({count} {'repository' if count == 1 else 'repositories'})")
    if current:
        print_text(f"Now: {', '.join(map(_shortened, current))}. An answer replaces that.")
    choices = ["Directories", "y for that, or directories", "y for all, numbers or directories"]
    question = f"{choices[min(len(found), 2)]} (Enter {'keeps them' if current else 'skips'}): "
    while (line := _read(question)) and line.lower() not in _NO:
        try:
            return parse_roots(line, list(found))
        except ConfigError as error:
            print_text(str(error))
    return []


def _ask_for_service(home: Home) -> bool | None:
    manager = service.define(home, None).start[0][0]
    if not shutil.which(manager):
        print_text(f"\nThere is no {manager} here, so topicbus cannot be installed as a service.")
        return None
    print_text("\nAs a service, topicbus starts now and at each login, and needs no terminal.")
    while answer := _read("Install the service? [y/N]: ").lower():
        if answer in (*_YES, *_NO):
            return answer in _YES
    return None


def _read(question: str) -> str:
    try:
        return input(question).strip()
    except EOFError:
        print_text("")
        return ""


def _count_repositories(place: Path) -> int:
    if is_checkout(place):
        return 1
    children = _entries(place)
    folders = [child for child in children if not is_checkout(child) and child.suffix != ".worktrees"]
    deeper = itertools.islice(itertools.chain.from_iterable(map(_entries, folders)), _MAX_ENTRIES)
    return sum(map(is_checkout, itertools.chain(children, deeper)))


def _entries(directory: Path) -> list[Path]:
    try:
        with os.scandir(directory) as entries:
            names = [entry.name for entry in itertools.islice(entries, _MAX_ENTRIES)]
    except OSError:
        return []
    return [directory / name for name in sorted(names) if not name.startswith(".")]


def _shortened(path: str) -> str:
    home = Path.home()
    return str("~" / Path(path).relative_to(home)) if Path(path).is_relative_to(home) else path
