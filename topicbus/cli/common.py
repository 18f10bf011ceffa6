"""What several commands share. It imports little, since `--help` imports it."""

import os
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from topicbus_shared.errors import TopicbusError
from topicbus_shared.text import printable, redact

if TYPE_CHECKING:
    from topicbus_shared.paths import Home


def home() -> "Home":
    from topicbus_shared.paths import find_home

    return find_home(os.environ)


def say(text: str) -> None:
    print(redact(printable(text, keep="\n\t")), flush=True)


def group(summary: str) -> Typer:
    return Typer(help=summary, no_args_is_help=True, rich_markup_mode=None)


def _names(incomplete: str) -> list[str]:
    """For shell completion."""
    from topicbus_leader import overview

    try:
        names = [name for project in overview.projects(home()) for name in project.workspaces]
    except TopicbusError:
        return []
    return [name for name in names if name.startswith(incomplete)]


AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Name = Annotated[str, Argument(metavar="NAME", help="A workspace's slot or name.", autocompletion=_names)]
