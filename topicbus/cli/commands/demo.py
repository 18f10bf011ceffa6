"""`topicbus demo`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from topicbus.cli.common import AGENT_NAMES


def demo(
    directories: Annotated[
        list[Path] | None, Argument(metavar="[DIR]...", help="By default, three scratch directories.")
    ] = None,
    agent: Annotated[str | None, Option(metavar="NAME", help=f"A real agent: {AGENT_NAMES}")] = None,
    check: Annotated[
        bool, Option("--check", help="Prompt each workspace, verify the answers and exit.")
    ] = False,
    port: Annotated[int, Option(min=0, max=65535, help="For the chat page; 0 picks a free one.")] = 0,
) -> None:
    """Try it in a browser, with a simulated Telegram and no token."""
    from topicbus.demo.run import run_demo

    run_demo(directories or [], agent, check=check, port=port)
