"""`topicbus history`"""

from typing import Annotated

from typer import Argument

from topicbus.cli.common import JsonFlag, home


def history(
    name: Annotated[str, Argument(metavar="NAME", help="A workspace's slot, name or path.")],
    as_json: JsonFlag = False,
) -> None:
    """Print a workspace's transcript, as Markdown.

    This works without a leader, and after the topic has been deleted.
    """
    from topicbus.cli.output import results
    from topicbus_leader import api

    workspace = api.read_workspace(home(), name)
    results.print_history(workspace, api.read_history(home(), workspace.id), as_json=as_json)
