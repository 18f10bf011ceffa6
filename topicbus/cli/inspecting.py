"""The commands that only look: status, tap, history and events."""

import contextlib
import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from topicbus.cli.common import AsJson, home
from topicbus_shared.base.errors import ConfigError

_PAGE = 500


def status(
    as_json: AsJson = False,
    watch: Annotated[bool, Option("--watch", help="Keep showing which workspace needs you.")] = False,
) -> None:
    """Show the leader, the workspaces and anything that is wrong."""
    from topicbus.cli import status_output, terminal
    from topicbus_leader.api import read_status

    if watch:
        from topicbus.cli.watching import watch_status

        watch_status(lambda: read_status(home()), as_json=as_json)
        return
    found = read_status(home())
    terminal.print_json(found) if as_json else status_output.print_status(found)


def tap(
    as_json: AsJson = False,
    payloads: Annotated[bool, Option("--payloads", help="Show contents, users' text included.")] = False,
    workspace: Annotated[
        list[str] | None, Option(metavar="NAME", help="Only this workspace, by name or slot. Repeatable.")
    ] = None,
    kind: Annotated[
        list[str] | None,
        Option("--kind", metavar="KIND", help="Only this kind of message or item, or `refused`. Repeatable."),
    ] = None,
    save: Annotated[Path | None, Option(metavar="FILE", help="Also append the lines to a capture.")] = None,
    read: Annotated[Path | None, Option(metavar="FILE", help="Show a capture, and not the bus.")] = None,
) -> None:
    """Watch the bus live, one line an envelope. Heartbeats show only with --kind ping or pong."""
    from topicbus import tapping
    from topicbus.cli import output, terminal
    from topicbus_protocol.messages import OpenTap

    if save and read:
        raise ConfigError("Give --save or --read, not both.")
    wish = OpenTap(tuple(workspace or ()), tuple(each.lower() for each in kind or ()), payloads)
    show = output.print_tap_json if as_json else output.print_tap_line
    with contextlib.suppress(KeyboardInterrupt):
        tapping.replay(read, wish, show) if read else tapping.listen(
            home(), wish, show, terminal.print_note, save
        )


def history(
    name: Annotated[str, Argument(metavar="NAME", help="A slot, a name or a path.")], as_json: AsJson = False
) -> None:
    """Print a workspace's transcript. It is Markdown, and outlives the topic."""
    from topicbus.cli import output
    from topicbus_leader import api

    output.print_history(*api.read_history(home(), name), as_json=as_json)


def events(
    as_json: AsJson = False,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on showing new ones.")] = False,
    workspace: Annotated[str | None, Option(metavar="NAME", help="Only this workspace's.")] = None,
    after: Annotated[
        int, Option(metavar="SEQ", min=0, max=2**63 - 1, help="Only those after this number.")
    ] = 0,
) -> None:
    """List what has happened to projects, workspaces and turns."""
    from topicbus.cli import output
    from topicbus_leader import api

    wanted = api.read_workspace(home(), workspace).id if workspace is not None else None
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            entries, names = api.read_events(home(), after, _PAGE)
            for entry in entries:
                after = entry.seq
                if wanted in (None, getattr(entry.event, "workspace_id", "")):
                    output.print_event(entry, names, as_json=as_json)
            if len(entries) < _PAGE:
                if not follow:
                    return
                time.sleep(0.2)
