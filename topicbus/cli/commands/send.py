"""`topicbus send`"""

import sys
from typing import Annotated

from typer import Argument, Option

from topicbus.cli.common import JsonFlag, WorkspaceArgument, home, print_text


def send(
    name: WorkspaceArgument,
    text: Annotated[str, Argument(metavar="TEXT", help="The prompt. Give - to read it from stdin.")],
    wait: Annotated[
        bool,
        Option(
            "--wait", help="Wait for the answer and print it. Exit with 1 if the turn fails or is cut short."
        ),
    ] = False,
    steer: Annotated[
        bool, Option("--steer", help="Hand it to the running turn now, instead of waiting for that to end.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Send a prompt to a workspace's agent.

    The prompt and the answer also appear in the workspace's topic.
    """
    import asyncio
    import time

    from topicbus.cli.output import terminal
    from topicbus.client import Client, answer_of
    from topicbus_leader.api import read_workspace
    from topicbus_shared.base.text import printable

    client = Client()
    prompt = sys.stdin.buffer.read().decode(errors="replace") if text == "-" else text
    turn_id = asyncio.run((client.steer if steer else client.send)(name, prompt))
    if pause := (workspace := read_workspace(home(), name)).pause:
        note = (
            f"It waits: {workspace.name} is {pause.describe(time.time())}. See `topicbus workspace resume`."
        )
        print(printable(note), file=sys.stderr)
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
