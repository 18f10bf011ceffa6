"""The commands that share a workspace's session with the phone: send and attach."""

import sys
from typing import Annotated

from typer import Argument, Option

from topicbus.cli.common import AsJson, Name, home, say


def send(
    name: Name,
    text: Annotated[str, Argument(metavar="TEXT", help="The prompt; - reads it from stdin.")],
    wait: Annotated[
        bool, Option("--wait", help="Print the answer. Exit 1 if the turn ends otherwise.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Prompt a workspace. Its topic shows the prompt and the answer too."""
    import asyncio

    from topicbus.cli import terminal
    from topicbus.client import Client, answer_of

    client = Client()
    turn_id = asyncio.run(
        client.send(name, sys.stdin.buffer.read().decode(errors="replace") if text == "-" else text)
    )
    if not wait:
        terminal.print_json({"id": turn_id}) if as_json else say(f"Queued as {turn_id}.")
        return
    ended = asyncio.run(client.wait(turn_id))
    if as_json:
        terminal.print_json(
            {"id": turn_id, "state": ended.state, "answer": ended.text, "detail": ended.detail}
        )
    elif ended.text:
        say(ended.text.removesuffix("\n"))
    answer_of(ended)


def attach(name: Name) -> None:
    """Talk to a workspace in the terminal. It shows every turn, and takes prompts and answers."""
    import asyncio
    import contextlib

    from topicbus.attachment import Attachment
    from topicbus.client import Client
    from topicbus_leader import api

    space = api.read_workspace(home(), name)
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(Attachment(Client(), space.id).run(is_asking=bool(space.requests)))
