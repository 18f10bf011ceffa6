"""`topicbus demo`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from topicbus.cli.common import AGENT_NAMES


def demo(
    directories: Annotated[
        list[Path] | None,
        Argument(metavar="[DIR]...", help="Directories to serve. Default: three temporary samples."),
    ] = None,
    agent: Annotated[
        str | None, Option(metavar="NAME", help=f"Use a real agent, not the demo's: {AGENT_NAMES}.")
    ] = None,
    check: Annotated[
        bool, Option("--check", help="Prompt each workspace, verify the answers and exit.")
    ] = False,
    port: Annotated[int, Option(min=0, max=65535, help="The chat page's port. 0 picks a free one.")] = 0,
) -> None:
    """Try topicbus in a browser, with a simulated Telegram.

    It needs no token, and ignores your settings. Kill any process that it starts, and it goes on.
    """
    from topicbus.demo.run import run_demo

    run_demo(directories or [], agent, check=check, port=port)
