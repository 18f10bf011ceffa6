"""`topicbus workspace …`"""

import os
from typing import Annotated

import typer
from typer import Argument, Option

from topicbus.cli.common import (
    JsonFlag,
    WorkspaceArgument,
    command_group,
    home,
    print_text,
    send_admin_request,
)
from topicbus_shared.base.errors import ConfigError, Rejected

workspace = command_group("Create, settle, snooze, pin, archive or delete workspaces.")
ProjectOption = Annotated[str | None, Option(metavar="NAME", help="The project to belong to.")]
_SIMPLE_COMMANDS = {
    "settle": "Mark it as done for now.",
    "unsettle": "Take that back.",
    "wake": "End its snooze.",
    "pin": "Keep it first in its group.",
    "unpin": "Take that back.",
    "archive": "Hide it, and hold its prompts back.",
    "unarchive": "Show it again, and run what it kept.",
    "delete": "Stop its follower and delete its topic. Its files and transcript stay.",
}


@workspace.command("list")
def list_workspaces(as_json: JsonFlag = False) -> None:
    """List the workspaces."""

    from topicbus.cli.output import status_report, terminal
    from topicbus_leader.api import read_status

    found = read_status(home()).workspaces
    terminal.print_json(found) if as_json else status_report.print_workspaces(found)


@workspace.command()
def create(
    directory: Annotated[str, Argument(metavar="[DIR]")] = ".",
    name: Annotated[str | None, Option(metavar="TEXT", help="By default, the directory's name.")] = None,
    project: ProjectOption = None,
) -> None:
    """Give a directory a topic. It keeps prompts until a follower serves it."""
    send_admin_request(
        "workspace", "create", os.path.abspath(os.path.expanduser(directory)), name=name, project=project
    )


@workspace.command()
def update(
    name: WorkspaceArgument,
    title: Annotated[str | None, Option(metavar="TEXT", help="Its topic's title. Empty resets it.")] = None,
    project: ProjectOption = None,
) -> None:
    """Change its title or its project."""
    if title is None and project is None:
        raise ConfigError("Give --title or --project.")
    send_admin_request("workspace", "update", name, title=title, project=project)


@workspace.command()
def snooze(
    name: WorkspaceArgument,
    when: Annotated[
        list[str] | None, Argument(metavar="[WHEN]", help="1h by default; 18:00, tomorrow or a date.")
    ] = None,
    until: Annotated[str | None, Option("--until", "--for", metavar="WHEN", help="The same.")] = None,
) -> None:
    """Silence it until then, or until it needs you."""
    import time
    from datetime import UTC, datetime

    from topicbus_shared.base.times import parse_when

    # Read here, since the leader may be in another time zone.
    send_admin_request(
        "workspace",
        "snooze",
        name,
        until=datetime.fromtimestamp(
            parse_when(until or " ".join(when or ["1h"]), time.time()), UTC
        ).isoformat(),
    )


def _add_simple_command(verb: str) -> None:
    @workspace.command(verb, help=_SIMPLE_COMMANDS[verb])
    def command(name: WorkspaceArgument) -> None:
        send_admin_request("workspace", verb, name)


for _verb in _SIMPLE_COMMANDS:
    _add_simple_command(_verb)


@workspace.command()
def remove_worktree(
    name: WorkspaceArgument, yes: Annotated[bool, Option("--yes", "-y", help="Do not ask.")] = False
) -> None:
    """Delete it with its git worktree. Uncommitted work prevents that."""
    import asyncio
    import time
    from pathlib import Path

    from topicbus_follower.git import worktrees
    from topicbus_leader import api
    from topicbus_shared.base.text import printable
    from topicbus_shared.journal.ownership import journal_lock

    space = api.read_workspace(home(), name)
    if space.machine:
        raise Rejected(f"{space.name} is on {space.machine}. Send /unbranch in its topic.")
    if space.running:
        raise Rejected(f"A turn is running in {space.name}. Wait for it, or stop it.")
    api.require_unshared_worktree(home(), space)
    question = asyncio.run(worktrees.check_removable(Path(space.path)))
    if not yes:
        typer.confirm(printable(f"{question} Its workspace and topic are deleted."), abort=True)
    if not space.deleted:
        send_admin_request("workspace", "delete", space.id)
    lock, deadline = journal_lock(home().workspace(space.id)), time.monotonic() + 30
    while home().workspace(space.id).exists() and not lock.try_acquire():  # Its agent may still be writing.
        if time.monotonic() > deadline:
            raise Rejected("Its follower has not stopped, so the worktree stays. Stop it, and try again.")
        time.sleep(0.05)
    asyncio.run(worktrees.remove(Path(space.path), space.id))
    print_text(f"Removed {space.path}.")
