"""`topicbus move`"""

from typing import Annotated

from typer import Argument

from topicbus.cli.common import new_request_id, send_and_print


def move(
    source: Annotated[
        str, Argument(metavar="FROM", help="The workspace to take prompts from, by slot or name.")
    ],
    target: Annotated[str, Argument(metavar="TO", help="The workspace to queue them in, by slot or name.")],
) -> None:
    """Move one workspace's waiting prompts to another's queue."""
    from topicbus_protocol.messages import HandOff
    from topicbus_shared.bus.requests import sendable_name

    timeout_message = (
        f"The move is not done yet: {source} or the leader does not answer. It may still finish by itself."
    )
    send_and_print(
        HandOff(new_request_id(), sendable_name(source), sendable_name(target)),
        timeout_message=timeout_message,
    )
