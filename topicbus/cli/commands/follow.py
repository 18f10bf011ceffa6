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
        str | None,
        Option(metavar="NAME", help=f"The installed agent to run: {AGENT_NAMES}, or one from the config."),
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
    model: Annotated[
        str | None, Option(metavar="NAME", help="The model to start with, until /model chooses another.")
    ] = None,
    mode: Annotated[
        str | None,
        Option(metavar="NAME", help="The mode to start in, until /mode or the agent chooses another."),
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
    setup: Annotated[
        str | None,
        Option(
            metavar="CMD", help="A shell command to run once in each new worktree, before its first turn."
        ),
    ] = None,
    check: Annotated[
        str | None,
        Option(metavar="CMD", help="A shell command to run on /check, and after a turn that changed files."),
    ] = None,
    allow_run: Annotated[
        bool | None,
        Option("--allow-run/--no-allow-run", help="Let /run in the chat run any shell command here."),
    ] = None,
    allow_branch: Annotated[
        bool | None,
        Option(
            "--allow-branch/--no-allow-branch",
            help="Let /branch in the chat start more workspaces with this agent, in new worktrees.",
        ),
    ] = None,
    sandbox: Annotated[
        bool | None,
        Option("--sandbox/--no-sandbox", help="Confine the agent to this directory. It needs Linux."),
    ] = None,
    sandbox_read: Annotated[
        list[str] | None, Option(metavar="PATH", help="A further path that the sandbox may read. Repeatable.")
    ] = None,
    sandbox_write: Annotated[
        list[str] | None,
        Option(metavar="PATH", help="A further path that the sandbox may write. Repeatable."),
    ] = None,
    auto_allow: Annotated[
        bool | None,
        Option(
            "--auto-allow/--no-auto-allow",
            help="Allow the agent's edits and commands without asking. It needs --sandbox.",
        ),
    ] = None,
    again: Annotated[
        bool,
        Option("--again", help="Use the options that this workspace last had, for all that is left out."),
    ] = False,
    join: Annotated[
        str | None,
        Option(metavar="CODE", help="Join a leader on another machine, with a code from `topicbus invite`."),
    ] = None,
    no_promote: Annotated[
        bool, Option("--no-promote", help="Never start a leader, or replace a frozen one.")
    ] = False,
    assigned: Annotated[Path | None, Option("--assigned", hidden=True)] = None,
) -> None:
    """Run an agent in a directory, with its own Telegram topic.

    The directory becomes a workspace, and this process is its follower. It runs until it is stopped, and
    starts a leader if none is running.

    Choose the agent with one of --agent, --acp, --exec and --handler. Without any, the project's agent is
    used, or else the one that this workspace last had. A project in the config gives the options that are
    left out here.
    """
    from topicbus.follow import run_follow
    from topicbus_shared.config.follow_options import FollowOptions

    switches = {"allow_branch": allow_branch, "allow_run": allow_run, "sandbox": sandbox}
    switches["auto_allow"] = auto_allow
    options = FollowOptions(
        str(directory),
        name,
        agent,
        acp,
        exec_,
        handler,
        worktree,
        bool(allow_branch),
        on_exit,
        model,
        mode,
        setup,
        check,
        bool(allow_run),
        auto_allow=bool(auto_allow),
        switched_off=frozenset(key for key, value in switches.items() if value is False),
        sandbox=bool(sandbox),
        sandbox_read=tuple(sandbox_read or ()),
        sandbox_write=tuple(sandbox_write or ()),
    )
    run_follow(options, promote=not no_promote, invitation=join, assigned=assigned, again=again)
