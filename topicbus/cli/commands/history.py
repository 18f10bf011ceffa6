"""`topicbus history`"""

from typing import Annotated

from typer import Argument, Option

from topicbus.cli.common import JsonFlag, home


def history(
    name: Annotated[str, Argument(metavar="NAME", help="A workspace's slot, name or path.")],
    as_json: JsonFlag = False,
    since: Annotated[
        str | None,
        Option(
            metavar="WHEN",
            help="Leave out turns that had ended by then: 2h, 9am, yesterday, monday or 2025-01-31.",
        ),
    ] = None,
    search: Annotated[
        str,
        Option(
            "--search",
            "-s",
            metavar="WORDS",
            help="Show only turns whose prompt, answer and approvals hold all these words, in any case. "
            "Put a phrase in double quotes.",
        ),
    ] = "",
) -> None:
    """Print or search a workspace's transcript.

    It is Markdown, with prompts, approvals and answers. This works without a leader, and after the topic has
    been deleted.
    """
    import time

    from topicbus.cli.output import results, terminal
    from topicbus_leader import api
    from topicbus_shared.base.times import parse_since

    start = 0.0 if since is None else parse_since(since, time.time())
    api.Search(search)  # It refuses a bad one before anything is printed.
    workspace = api.read_workspace(home(), name)
    count = results.print_history(
        workspace, api.read_history(home(), workspace.id, start, search), as_json=as_json
    )
    if not (count or as_json) and (start or search):
        when = f" since {terminal.format_time(start)}" if start else ""
        terminal.print_note(f"No turn{when} {'has all of those words' if search else 'was found'}.")
