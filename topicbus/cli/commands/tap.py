"""`topicbus tap`"""

import contextlib
from pathlib import Path
from typing import Annotated

from typer import Option

from topicbus.cli.common import JsonFlag, home
from topicbus_shared.base.errors import ConfigError


def tap(
    as_json: JsonFlag = False,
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
    from topicbus.cli.output import results, terminal
    from topicbus.tap import listen, replay
    from topicbus_protocol.messages import OpenTap

    if save and read:
        raise ConfigError("Give --save or --read, not both.")
    wish = OpenTap(tuple(workspace or ()), tuple(each.lower() for each in kind or ()), payloads)
    show = results.print_tap_json if as_json else results.print_tap_line
    with contextlib.suppress(KeyboardInterrupt):
        replay(read, wish, show) if read else listen(home(), wish, show, terminal.print_note, save)
