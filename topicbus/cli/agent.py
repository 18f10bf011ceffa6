"""The commands with which an agent or a script speaks for a workspace."""

import os
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from topicbus.cli.common import group, say

if TYPE_CHECKING:
    from topicbus.talkback import Voice

agent = group("Speak for a workspace, from its agent or a script.")
Workspace = Annotated[
    str | None, Option(metavar="NAME", help="By default, the one whose follower started this.")
]


def _voice(workspace: str | None) -> "Voice":
    from topicbus.talkback import Voice

    return Voice(workspace)


@agent.command()
def notify(text: str, workspace: Workspace = None) -> None:
    """Post a notice in the workspace's topic."""
    say(_voice(workspace).notify(text))


@agent.command()
def send_file(path: str, caption: Annotated[str, Argument()] = "", workspace: Workspace = None) -> None:
    """Send one of the workspace's files or images to its topic."""
    say(_voice(workspace).send_file(os.path.abspath(path), caption))


@agent.command()
def message(target: str, text: str, workspace: Workspace = None) -> None:
    """Queue a message for another workspace's agent."""
    say(_voice(workspace).message(target, text))


@agent.command("list")
def list_workspaces() -> None:
    """List the workspaces."""
    say(_voice(None).list_workspaces())


@agent.command()
def mcp() -> None:
    """Serve the same four as MCP tools, on stdio."""
    from topicbus.mcp import serve

    serve()
