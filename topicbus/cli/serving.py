"""The commands that run until they are stopped: leader, follow, up and demo."""

import functools
import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from topicbus.cli.common import home

_AGENTS = "claude, codex, gemini, opencode or pi."


def leader(
    api_url: Annotated[str | None, Option(metavar="URL", help="The Bot API server.")] = None,
    owner: Annotated[str | None, Option(metavar="ID", help="Your numeric Telegram user id.")] = None,
    chat: Annotated[str | None, Option(metavar="ID", help="A forum supergroup to make topics in.")] = None,
    send_rate: Annotated[
        str | None, Option(metavar="N", help="Messages a second per chat; 0 is unpaced.")
    ] = None,
    max_slots: Annotated[str | None, Option(metavar="N", help="The most workspaces to admit.")] = None,
    promoted: Annotated[bool, Option("--promoted", hidden=True)] = False,
) -> None:
    """Poll Telegram and serve followers, or wait as a standby."""
    import asyncio

    from topicbus_leader.api import run_leader
    from topicbus_shared.config.settings import load_settings, require_token
    from topicbus_shared.process.logs import setup_logging

    here = home()
    flags = {"api_url": api_url, "owner": owner, "chat": chat, "send_rate": send_rate, "max_slots": max_slots}
    load = functools.partial(load_settings, here, os.environ, flags)
    require_token(settings := load())
    setup_logging(settings, here.leader_log if promoted else None)
    asyncio.run(run_leader(here, settings, load, promoted=promoted))


def follow(
    directory: Annotated[Path, Argument(metavar="[DIR]", help="Where the agent works.")] = Path("."),
    agent: Annotated[str | None, Option(metavar="NAME", help=_AGENTS)] = None,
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
    from topicbus.following import follow
    from topicbus_shared.config.follow_options import FollowOptions

    wish = FollowOptions(str(directory), name, agent, acp, exec_, handler, worktree, allow_branch, on_exit)
    follow(wish, promote=not no_promote, invitation=join)


def up() -> None:
    """Keep a leader and the config's workspaces running."""
    from topicbus.supervisor import supervise

    supervise(home())


def demo(
    directories: Annotated[
        list[Path] | None, Argument(metavar="[DIR]...", help="By default, three scratch directories.")
    ] = None,
    agent: Annotated[str | None, Option(metavar="NAME", help=f"A real agent: {_AGENTS}")] = None,
    check: Annotated[
        bool, Option("--check", help="Prompt each workspace, verify the answers and exit.")
    ] = False,
    port: Annotated[int, Option(min=0, max=65535, help="For the chat page; 0 picks a free one.")] = 0,
) -> None:
    """Try it in a browser, with a simulated Telegram and no token."""
    from topicbus.demo.run import run_demo

    run_demo(directories or [], agent, check=check, port=port)
