"""The commands with which an agent or a script speaks for a workspace."""

import os
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from topicbus.cli.common import command_group, print_text

if TYPE_CHECKING:
    from topicbus.agent_tools.tools import AgentTools

agent = command_group("Speak for a workspace, from its agent or a script.")
WorkspaceOption = Annotated[
    str | None, Option(metavar="NAME", help="By default, the one whose follower started this.")
]


def _tools(workspace: str | None) -> "AgentTools":
    from topicbus.agent_tools.tools import AgentTools

    return AgentTools(workspace)


@agent.command()
def notify(text: str, workspace: WorkspaceOption = None) -> None:
    """Post a notice in the workspace's topic."""
    print_text(_tools(workspace).notify(text))


@agent.command()
def send_file(path: str, caption: Annotated[str, Argument()] = "", workspace: WorkspaceOption = None) -> None:
    """Send one of the workspace's files or images to its topic."""
    print_text(_tools(workspace).send_file(os.path.abspath(path), caption))


@agent.command()
def message(target: str, text: str, workspace: WorkspaceOption = None) -> None:
    """Queue a message for another workspace's agent."""
    print_text(_tools(workspace).message(target, text))


@agent.command("list")
def list_workspaces() -> None:
    """List the workspaces."""
    print_text(_tools(None).list_workspaces())


@agent.command()
def mcp() -> None:
    """Serve the same four as MCP tools, on stdio."""
    from topicbus.agent_tools.mcp_server import serve

    serve()
