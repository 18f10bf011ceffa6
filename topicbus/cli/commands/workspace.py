"""`topicbus workspace …`"""

import os
from typing import Annotated

import typer
from typer import Argument, Option

from topicbus.cli.common import (
    JsonFlag,
    WorkspaceArgument,
    command_group,
    directory_for_leader,
    home,
    new_request_id,
    print_text,
    send_admin_request,
    send_and_print,
)
from topicbus_shared.base.errors import ConfigError, Rejected

workspace = command_group(
    "List, open, organise or delete workspaces.\n\n"
    "A workspace is a directory with its own agent, queue and topic."
)
ProjectOption = Annotated[
    str | None, Option(metavar="NAME", help="The project that the workspace belongs to.")
]
# The commands that take only a workspace's name, and their help.
_SIMPLE_COMMANDS = {
    "settle": "Mark a workspace as done until its next prompt.",
    "unsettle": "Mark a settled workspace as active again.",
    "resume": "End a workspace's pause.\n\n"
    "After a usage limit, a billing or a credential error, the turn that failed runs again first.",
    "wake": "End a workspace's snooze.",
    "pin": "List a workspace first in its dashboard group.",
    "unpin": "Stop listing a workspace first.",
    "archive": "Hide a workspace, and keep its prompts waiting.",
    "unarchive": "Show a workspace again, and run its waiting prompts.",
    "delete": "Stop a workspace's follower and delete its topic.\n\n"
    "This does not ask first. Waiting prompts are parked. The files and the transcript stay.",
}
_FOLLOWER_EXIT_S = 30
_OPEN_S = 120


@workspace.command("list")
def list_workspaces(as_json: JsonFlag = False) -> None:
    """List the workspaces."""

    from topicbus.cli.output import status_report, terminal
    from topicbus_leader.api import read_status

    workspaces = read_status(home()).workspaces
    terminal.print_json(workspaces) if as_json else status_report.print_workspaces(workspaces)


@workspace.command("open")
def open_workspace(
    directory: Annotated[
        str, Argument(metavar="[DIR]", help="A directory inside the `roots` setting.")
    ] = ".",
    agent: Annotated[
        str | None, Option(metavar="NAME", help="The agent to run. Default: the project's, or the only one.")
    ] = None,
    name: Annotated[
        str | None,
        Option(metavar="TEXT", help="The workspace's name. If it is open, this changes its agent."),
    ] = None,
    machine: Annotated[
        str | None, Option(metavar="NAME", help="The machine that DIR is on. Default: this one.")
    ] = None,
) -> None:
    """Start an agent in a directory, and keep it.

    It needs `topicbus up`. It gets a topic, and comes back after a reboot
    until it is disconnected or deleted.
    """
    from topicbus_protocol.messages import OpenWorkspace
    from topicbus_shared.bus.requests import sendable_name

    if not machine:
        directory = os.path.join(os.getcwd(), os.path.expanduser(directory))
    fields = (sendable_name(field or "") for field in (directory, agent, name, machine))
    send_and_print(
        OpenWorkspace(new_request_id(), *fields),
        timeout_s=_OPEN_S,
        timeout_message="Its follower has not started yet. `topicbus up` keeps trying.",
    )


@workspace.command()
def create(
    directory: Annotated[str, Argument(metavar="[DIR]", help="The workspace's directory.")] = ".",
    name: Annotated[
        str | None, Option(metavar="TEXT", help="The workspace's name. Default: the directory's name.")
    ] = None,
    project: ProjectOption = None,
) -> None:
    """Create a workspace and its topic, with no agent yet.

    Prompts wait until you run `topicbus follow` in the directory.
    """
    send_admin_request("workspace", "create", directory_for_leader(directory), name=name, project=project)


@workspace.command()
def update(
    name: WorkspaceArgument,
    title: Annotated[
        str | None, Option(metavar="TEXT", help="The topic's title. An empty value resets it.")
    ] = None,
    project: ProjectOption = None,
) -> None:
    """Change a workspace's title or project."""
    if title is None and project is None:
        raise ConfigError("Give --title or --project.")
    send_admin_request("workspace", "update", name, title=title, project=project)


@workspace.command()
def snooze(
    name: WorkspaceArgument,
    when: Annotated[
        list[str] | None,
        Argument(
            metavar="[WHEN]", help="When to wake: 2h, 18:00, tomorrow or 2030-01-31 18:00. Default: 1h."
        ),
    ] = None,
    until: Annotated[
        str | None, Option("--until", "--for", metavar="WHEN", help="Another way to give WHEN.")
    ] = None,
) -> None:
    """Silence a workspace's notifications for a while.

    A new prompt, an approval or a failed turn wakes it early.
    """
    import time
    from datetime import UTC, datetime

    from topicbus_shared.base.times import parse_when

    # The time is parsed here, since the leader may be in another time zone.
    wake_at = parse_when(until or " ".join(when or ["1h"]), time.time())
    send_admin_request("workspace", "snooze", name, until=datetime.fromtimestamp(wake_at, UTC).isoformat())


def _add_simple_command(verb: str) -> None:
    @workspace.command(verb, help=_SIMPLE_COMMANDS[verb])
    def command(name: WorkspaceArgument) -> None:
        send_admin_request("workspace", verb, name)


for _verb in _SIMPLE_COMMANDS:
    _add_simple_command(_verb)


@workspace.command()
def remove_worktree(
    name: WorkspaceArgument,
    yes: Annotated[bool, Option("--yes", "-y", help="Do not ask for confirmation.")] = False,
) -> None:
    """Delete a workspace together with its git worktree.

    Refuses if the worktree has uncommitted changes, or a turn is running.
    """
    import asyncio
    import time
    from pathlib import Path

    from topicbus_follower.git import worktrees
    from topicbus_leader import api
    from topicbus_shared.base.text import printable
    from topicbus_shared.journal.ownership import journal_lock

    record, journal_directory = api.read_own_workspace(home(), name, "Send /unbranch in its topic.")
    if record.running:
        raise Rejected(f"A turn is running in {record.name}. Wait for it, or stop it.")
    api.require_unshared_worktree(home(), record)
    question = asyncio.run(worktrees.check_removable(Path(record.path)))
    if not yes:
        typer.confirm(printable(f"{question} Its workspace and topic are deleted."), abort=True)
    if not record.deleted:
        send_admin_request("workspace", "delete", record.id)
    # The agent may still be writing files, so wait until its follower has exited and released the journal.
    lock, deadline = journal_lock(journal_directory), time.monotonic() + _FOLLOWER_EXIT_S
    while journal_directory.exists() and not lock.try_acquire():
        if time.monotonic() > deadline:
            raise Rejected("Its follower has not stopped, so the worktree stays. Stop it, and try again.")
        time.sleep(0.05)
    asyncio.run(worktrees.remove(Path(record.path), journal_directory.name))
    print_text(f"Removed {record.path}.")
