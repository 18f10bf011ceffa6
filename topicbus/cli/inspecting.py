"""The commands that only look: status, tap and history."""

import contextlib
import os
from typing import Annotated

from typer import Argument, Option

AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def status(as_json: AsJson = False) -> None:
    """Show the leader, the workspaces and anything that is wrong."""
    import asyncio

    from topicbus.cli import output
    from topicbus_leader import overview
    from topicbus_shared.paths import find_home

    found = asyncio.run(overview.status(find_home(os.environ)))
    if as_json:
        output.print_json(found)
    else:
        output.print_status(found)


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
) -> None:
    """Watch the bus live, one line an envelope. Heartbeats show only with --kind ping or pong."""
    import asyncio

    from topicbus.cli import output
    from topicbus.client import watch_bus
    from topicbus_protocol.messages import Tap
    from topicbus_shared.paths import find_home

    wish = Tap(tuple(workspace or ()), tuple(each.lower() for each in kind or ()), payloads)
    show = output.print_tap_json if as_json else output.print_tap_line
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(watch_bus(find_home(os.environ), wish, show, output.print_note))


def history(
    name: Annotated[str, Argument(metavar="NAME", help="A slot, a name or a path.")], as_json: AsJson = False
) -> None:
    """Print a workspace's transcript as Markdown, also after its topic is gone."""
    from topicbus.cli import output
    from topicbus_leader import overview
    from topicbus_shared.paths import find_home

    output.print_history(*overview.history(find_home(os.environ), name), as_json=as_json)
