"""`topicbus send`"""

import sys
from typing import Annotated

from typer import Argument, Option

from topicbus.cli.common import JsonFlag, WorkspaceArgument, print_text


def send(
    name: WorkspaceArgument,
    text: Annotated[str, Argument(metavar="TEXT", help="The prompt; - reads it from stdin.")],
    wait: Annotated[
        bool, Option("--wait", help="Print the answer. Exit 1 if the turn ends otherwise.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Prompt a workspace. Its topic shows the prompt and the answer too."""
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
    answer_of(ended)
