"""`topicbus send`"""

import sys
from typing import Annotated

from typer import Argument, Option

from topicbus.cli.common import JsonFlag, WorkspaceArgument, print_text


def send(
    name: WorkspaceArgument,
    text: Annotated[str, Argument(metavar="TEXT", help="The prompt. Give - to read it from stdin.")],
    wait: Annotated[
        bool,
        Option(
            "--wait", help="Wait for the answer and print it. Exit with 1 if the turn fails or is cut short."
        ),
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Send a prompt to a workspace's agent.

    The prompt and the answer also appear in the workspace's topic.
    """
    import asyncio

    from topicbus.cli.output import terminal
    from topicbus.client import Client, answer_of

    client = Client()
    turn_id = asyncio.run(
        client.send(name, sys.stdin.buffer.read().decode(errors="replace") if text == "-" else text)
    )
    if not wait:
        terminal.print_json({"id": turn_id}) if as_json else print_text(f"Queued as {turn_id}.")
        return
    ended = asyncio.run(client.wait(turn_id))
    if as_json:
        terminal.print_json(
            {"id": turn_id, "state": ended.state, "answer": ended.text, "detail": ended.detail}
        )
    elif ended.text:
        print_text(ended.text.removesuffix("\n"))
    answer_of(ended)  # Raises unless the turn was answered, which sets the exit status.
