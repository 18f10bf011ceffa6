"""`topicbus follow`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from topicbus.cli.common import AGENT_NAMES


def follow(
    directory: Annotated[
        Path, Argument(metavar="[DIR]", help="The directory that the agent works in.")
    ] = Path("."),
    agent: Annotated[
        str | None, Option(metavar="NAME", help=f"The installed agent to run: {AGENT_NAMES}.")
    ] = None,
    acp: Annotated[
        str | None, Option(metavar="CMD", help="Run any agent that speaks the Agent Client Protocol (ACP).")
    ] = None,
    exec_: Annotated[
        str | None,
        Option(
            "--exec",
            metavar="CMD",
            help="Run this command for each prompt, without a shell: prompt on stdin, answer on stdout.",
        ),
    ] = None,
    handler: Annotated[
        str | None,
        Option(
            metavar="MODULE:FUNCTION",
            help="Call this Python function from DIR for each prompt: async def f(turn) -> str | None.",
        ),
    ] = None,
    name: Annotated[
        str | None, Option(metavar="TEXT", help="The workspace's name. Default: the directory's name.")
    ] = None,
    on_exit: Annotated[
        str,
        Option(
            metavar="keep|close|delete", help="What happens to the topic when this command exits cleanly."
        ),
    ] = "keep",
    worktree: Annotated[
        str | None,
        Option(metavar="BRANCH", help="Work in a git worktree of this branch, creating it if needed."),
    ] = None,
    allow_branch: Annotated[
        bool,
        Option(
            "--allow-branch",
            help="Let /branch in the chat start more workspaces with this agent, in new worktrees.",
        ),
    ] = False,
    join: Annotated[
        str | None,
        Option(metavar="CODE", help="Join a leader on another machine, with a code from `topicbus invite`."),
    ] = None,
    no_promote: Annotated[
        bool, Option("--no-promote", help="Never start a leader, or replace a frozen one.")
    ] = False,
    assigned: Annotated[bool, Option("--assigned", hidden=True)] = False,
) -> None:
    """Run an agent in a directory, with its own Telegram topic.

    The directory becomes a workspace, and this process is its follower. It runs until it is stopped, and
    starts a leader if none is running.

    Choose the agent with one of --agent, --acp, --exec and --handler. Without any, the project's default
    agent is used.
    """
    from topicbus.follow import run_follow
    from topicbus_shared.config.follow_options import FollowOptions

    options = FollowOptions(str(directory), name, agent, acp, exec_, handler, worktree, allow_branch, on_exit)
    run_follow(options, promote=not no_promote, invitation=join, is_assigned=assigned)
