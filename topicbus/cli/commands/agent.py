"""`topicbus agent …`"""

import os
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from topicbus.cli.common import command_group, print_text

if TYPE_CHECKING:
    from topicbus.agent_tools.tools import AgentTools

agent = command_group("Let an agent or a script notify you or other workspaces.")
WorkspaceOption = Annotated[
    str | None,
    Option(metavar="NAME", help="The workspace to act as. Default: the one whose agent runs this command."),
]


def _tools(workspace: str | None) -> "AgentTools":
    from topicbus.agent_tools.tools import AgentTools

    return AgentTools(workspace)


@agent.command()
def notify(
    text: Annotated[str, Argument(metavar="TEXT", help="The notice, as plain text.")],
    workspace: WorkspaceOption = None,
) -> None:
    """Post a notice in the workspace's topic."""
    print_text(_tools(workspace).notify(text))


@agent.command()
def send_file(
    path: Annotated[str, Argument(metavar="PATH", help="A file inside the workspace, of up to 50 MB.")],
    caption: Annotated[str, Argument(metavar="[CAPTION]", help="Text to show with the file.")] = "",
    workspace: WorkspaceOption = None,
) -> None:
    """Send a file or an image to the workspace's topic."""
    print_text(_tools(workspace).send_file(os.path.abspath(path), caption))


@agent.command()
def message(
    target: Annotated[str, Argument(metavar="TARGET", help="The other workspace's slot or name.")],
    text: Annotated[str, Argument(metavar="TEXT", help="The message, which its agent gets as a prompt.")],
    workspace: WorkspaceOption = None,
) -> None:
    """Queue a message for another workspace's agent."""
    print_text(_tools(workspace).message(target, text))


@agent.command()
def propose_schedule(
    when: Annotated[str, Argument(metavar="WHEN", help='Such as "in 2h", "every weekday 9:00" or cron.')],
    text: Annotated[str, Argument(metavar="TEXT", help="The prompt that this workspace would get.")],
    workspace: WorkspaceOption = None,
) -> None:
    """Propose a scheduled prompt, which the user confirms."""
    print_text(_tools(workspace).propose_schedule(text, when))


@agent.command("list")
def list_workspaces() -> None:
    """List each workspace's slot, name, state and path."""
    print_text(_tools(None).list_workspaces())


@agent.command()
def mcp() -> None:
    """Offer the other `agent` commands as MCP tools.

    The server speaks on stdin and stdout. ACP agents are given it automatically.
    """
    from topicbus.agent_tools.mcp_server import serve

    serve()
