"""The commands with which an agent or a script speaks for a workspace."""

import os
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from topicbus_shared.text import printable

if TYPE_CHECKING:
    from topicbus.talkback import Voice

app = typer.Typer(
    help="Speak for a workspace, from its agent or a script.", no_args_is_help=True, rich_markup_mode=None
)

Workspace = Annotated[
    str | None, Option(metavar="NAME", help="By default, the one whose follower started this.")
]


def _voice(workspace: str | None) -> "Voice":
    from topicbus.talkback import Voice

    return Voice(workspace)


@app.command()
def notify(text: str, workspace: Workspace = None) -> None:
    """Post a notice in the workspace's topic."""
    print(printable(_voice(workspace).notify(text)))


@app.command()
def send_file(path: str, caption: Annotated[str, Argument()] = "", workspace: Workspace = None) -> None:
    """Send one of the workspace's files or images to its topic."""
    print(printable(_voice(workspace).send_file(os.path.abspath(path), caption)))


@app.command()
def message(target: str, text: str, workspace: Workspace = None) -> None:
    """Queue a message for another workspace's agent."""
    print(printable(_voice(workspace).message(target, text)))


@app.command("list")
def list_workspaces() -> None:
    """List the workspaces."""
    print(printable(_voice(None).list_workspaces(), keep="\n"))


@app.command()
def mcp() -> None:
    """Serve the same four as MCP tools, on stdio."""
    from topicbus.mcp import serve

    serve()
