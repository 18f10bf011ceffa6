"""Helpers and arguments that several commands share. Keep the imports light: `--help` loads this module."""

import os
import sys
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, Option, Typer

from topicbus_shared.base.errors import Rejected, TopicbusError
from topicbus_shared.base.text import printable

if TYPE_CHECKING:
    from topicbus_protocol.messages import BusMessage
    from topicbus_shared.config.home import Home

T = TypeVar("T")

AGENT_NAMES = "claude, codex, gemini, opencode or pi"


def home() -> "Home":
    """Finds the home that the environment and `--profile` select."""
    from topicbus_shared.config.home import own_home

    return own_home()


def send_request(message: "BusMessage", reply: type[T], **options: Any) -> T:
    """Sends one request to the leader, and returns its reply."""
    import asyncio

    from topicbus_shared.bus.requests import request

    return asyncio.run(request(home(), message, reply, **options))


def send_and_print(message: "BusMessage", **options: Any) -> None:
    """Sends one request to the leader, and prints the text of its reply."""
    from topicbus_protocol.messages import Done

    print_text(send_request(message, Done, **options).text)


def send_admin_request(subject: str, verb: str, target: str, **fields: str | None) -> None:
    """Asks the leader to change a project or a workspace, and prints the result. Omits fields set to None."""
    from topicbus_protocol.messages import AdminRequest
    from topicbus_shared.bus.requests import sendable_name

    given = {key: sendable_name(value) for key, value in fields.items() if value is not None}
    send_and_print(AdminRequest(new_request_id(), subject, verb, sendable_name(target), given))


def directory_for_leader(given: str) -> str:
    """Makes a directory's path whole. A host checks it too, since the leader may be elsewhere."""
    path = os.path.abspath(os.path.expanduser(given))
    if not home().host_file.exists():
        return path
    if not os.path.isdir(path):
        raise Rejected(f"{path} is not a directory on this machine. Give its whole path.")
    return os.path.realpath(path)


def new_request_id() -> str:
    return os.urandom(8).hex()


def print_text(text: str) -> None:
    """Prints text that may span lines, without control characters that could drive the terminal."""
    print(printable(text, keep="\n\t" if sys.stdout.isatty() else "\n\t\r"), flush=True)


def command_group(summary: str) -> Typer:
    return Typer(help=summary, no_args_is_help=True, rich_markup_mode=None)


def _complete_workspace(incomplete: str) -> list[str]:
    """Lists the workspace names that start with `incomplete`, for shell completion."""
    from topicbus_leader import api

    try:
        names = [name for project in api.list_projects(home()) for name in project.workspaces]
    except TopicbusError:
        return []
    return [name for name in names if name.startswith(incomplete)]


JsonFlag = Annotated[bool, Option("--json", help="Print the result as JSON.")]
WorkspaceArgument = Annotated[
    str, Argument(metavar="NAME", help="A workspace's slot or name.", autocompletion=_complete_workspace)
]
