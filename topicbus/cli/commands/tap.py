"""`topicbus tap`"""

import contextlib
from pathlib import Path
from typing import Annotated

from typer import Option

from topicbus.cli.common import JsonFlag, home
from topicbus_shared.base.errors import ConfigError


def tap(
    as_json: JsonFlag = False,
    payloads: Annotated[
        bool, Option("--payloads", help="Also show each message's contents, including users' text.")
    ] = False,
    workspace: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Show only this workspace, by slot or name. Repeatable."),
    ] = None,
    prompt: Annotated[
        list[str] | None, Option(metavar="ID", help="Show only the lines about this prompt. Repeatable.")
    ] = None,
    kind: Annotated[
        list[str] | None,
        Option(
            "--kind", metavar="KIND", help="Show only this kind, such as prompt, call or refused. Repeatable."
        ),
    ] = None,
    save: Annotated[
        Path | None, Option(metavar="FILE", help="Also append the lines to FILE, as JSON.")
    ] = None,
    read: Annotated[
        Path | None, Option(metavar="FILE", help="Show a file written by --save, instead of live traffic.")
    ] = None,
) -> None:
    """Watch what the leader receives, decides and sends.

    Prints one line for each update, message on the bus and Bot API call. Heartbeats and polls that went
    well are hidden, unless you pass --kind ping, pong or call.
    """
    from topicbus.cli.output import debugging, terminal
    from topicbus.tap import listen, replay
    from topicbus_protocol.messages import OpenTap

    if save and read:
        raise ConfigError("Give --save or --read, not both.")
    request = OpenTap(
        tuple(workspace or ()), tuple(name.lower() for name in kind or ()), payloads, tuple(prompt or ())
    )
    show = debugging.print_tap_json if as_json else debugging.print_tap_line
    with contextlib.suppress(KeyboardInterrupt):
        if read:
            replay(read, request, show)
        else:
            listen(home(), request, show, terminal.print_note, save)
