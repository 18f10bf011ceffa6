"""`topicbus trace`"""

from typing import Annotated

from typer import Argument

from topicbus.cli.common import JsonFlag, home


def trace(
    prompt_id: Annotated[
        str, Argument(metavar="ID", help="A prompt's id, as history, send or tap prints it.")
    ],
    as_json: JsonFlag = False,
) -> None:
    """Show each step of one prompt, with its time.

    That is its update, its delivery, its start, its requests, its end and each try at sending. This works
    without a leader, and no tap need have been running.
    """
    from topicbus.cli.output import debugging
    from topicbus_leader import api

    debugging.print_trace(api.read_trace(home(), prompt_id), as_json=as_json)
