"""`topicbus status`"""

from typing import Annotated

from typer import Option

from topicbus.cli.common import JsonFlag, home


def status(
    as_json: JsonFlag = False,
    watch: Annotated[
        bool, Option("--watch", help="Show a live dashboard of the workspaces, until Ctrl-C.")
    ] = False,
) -> None:
    """Show the leader, the workspaces and anything that is wrong."""
    from topicbus.cli.output import status_report, terminal
    from topicbus_leader.api import read_status_or_why_not

    if watch:
        from topicbus.cli.output.dashboard import watch_status

        watch_status(lambda: read_status_or_why_not(home()), as_json=as_json)
        return
    current = read_status_or_why_not(home())
    terminal.print_json(current) if as_json else status_report.print_status(current)
