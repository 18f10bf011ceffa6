"""What several commands share. It imports little, since `--help` imports it."""

import os
import sys
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, Option, Typer

from topicbus_shared.base.errors import TopicbusError
from topicbus_shared.base.text import printable

if TYPE_CHECKING:
    from topicbus_protocol.messages import BusMessage
    from topicbus_shared.config.home import Home

T = TypeVar("T")


def home() -> "Home":
    from topicbus_shared.config.home import own_home

    return own_home()


def ask(message: "BusMessage", reply: type[T], **options: Any) -> T:
    """One request to the leader."""
    import asyncio

    from topicbus_shared.bus.requests import request

    return asyncio.run(request(home(), message, reply, **options))


def tell(message: "BusMessage", **options: Any) -> None:
    """The same, printing what the leader says."""
    from topicbus_protocol.messages import Done

    say(ask(message, Done, **options).text)


def order(subject: str, verb: str, target: str, **fields: str | None) -> None:
    from topicbus_protocol.messages import AdminRequest
    from topicbus_shared.bus.requests import sendable_name

    given = {key: sendable_name(value) for key, value in fields.items() if value is not None}
    tell(AdminRequest(new_id(), subject, verb, sendable_name(target), given))


def new_id() -> str:
    return os.urandom(8).hex()


def say(text: str) -> None:
    print(printable(text, keep="\n\t" if sys.stdout.isatty() else "\n\t\r"), flush=True)


def group(summary: str) -> Typer:
    return Typer(help=summary, no_args_is_help=True, rich_markup_mode=None)


def _names(incomplete: str) -> list[str]:
    """For shell completion."""
    from topicbus_leader import api

    try:
        names = [name for project in api.list_projects(home()) for name in project.workspaces]
    except TopicbusError:
        return []
    return [name for name in names if name.startswith(incomplete)]


AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Name = Annotated[str, Argument(metavar="NAME", help="A workspace's slot or name.", autocompletion=_names)]
