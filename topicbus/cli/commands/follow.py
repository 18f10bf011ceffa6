"""`topicbus follow`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from topicbus.cli.common import AGENT_NAMES


def follow(
    directory: Annotated[Path, Argument(metavar="[DIR]", help="Where the agent works.")] = Path("."),
    agent: Annotated[str | None, Option(metavar="NAME", help=AGENT_NAMES)] = None,
    acp: Annotated[str | None, Option(metavar="CMD", help="Any other ACP agent.")] = None,
    exec_: Annotated[
        str | None, Option("--exec", metavar="CMD", help="Prompt on stdin, answer on stdout; no shell.")
    ] = None,
    handler: Annotated[
        str | None, Option(metavar="MODULE:FUNCTION", help="async def f(turn) -> str | None, found in DIR.")
    ] = None,
    name: Annotated[str | None, Option(metavar="TEXT", help="By default, the directory's name.")] = None,
    on_exit: Annotated[
        str, Option(metavar="keep|close|delete", help="What a clean exit does to the topic.")
    ] = "keep",
    worktree: Annotated[
        str | None, Option(metavar="BRANCH", help="Serve a git worktree of this branch, made if need be.")
    ] = None,
    allow_branch: Annotated[
        bool, Option("--allow-branch", help="Let /branch start followers like this one.")
    ] = False,
    join: Annotated[
        str | None, Option(metavar="CODE", help="Enrol this machine, with a code from `invite`.")
    ] = None,
    no_promote: Annotated[bool, Option("--no-promote", help="Never start or replace a leader.")] = False,
) -> None:
    """Serve a directory as a workspace with its own topic."""
    from topicbus.follow import run_follow
    from topicbus_shared.config.follow_options import FollowOptions

    wish = FollowOptions(str(directory), name, agent, acp, exec_, handler, worktree, allow_branch, on_exit)
    run_follow(wish, promote=not no_promote, invitation=join)
