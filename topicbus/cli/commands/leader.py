"""`topicbus leader`"""

import functools
import os
from typing import Annotated

from typer import Option

from topicbus.cli.common import home


def leader(
    api_url: Annotated[
        str | None, Option(metavar="URL", help="The address of a self-hosted Bot API server.")
    ] = None,
    owner: Annotated[str | None, Option(metavar="ID", help="Your numeric Telegram user id.")] = None,
    chat: Annotated[
        str | None,
        Option(metavar="ID", help="The id of a group with Topics on, to use instead of your private chat."),
    ] = None,
    send_rate: Annotated[
        str | None,
        Option(metavar="N", help="Send at most N messages a second to each chat. 0 means no limit."),
    ] = None,
    max_slots: Annotated[
        str | None, Option(metavar="N", help="Allow at most N workspaces at a time.")
    ] = None,
    promoted: Annotated[bool, Option("--promoted", hidden=True)] = False,
) -> None:
    """Run the leader, which connects all workspaces to Telegram.

    If a leader is running already, this one waits as a standby, and takes over when that one stops. The flags
    override the config.
    """
    import asyncio

    from topicbus_leader.api import run_leader
    from topicbus_shared.config.settings import load_settings, require_token
    from topicbus_shared.process.logs import setup_logging

    leader_home = home()
    flags = {"api_url": api_url, "owner": owner, "chat": chat, "send_rate": send_rate, "max_slots": max_slots}
    read_settings = functools.partial(load_settings, leader_home, os.environ, flags)
    require_token(settings := read_settings())
    setup_logging(settings, leader_home.leader_log if promoted else None)
    asyncio.run(run_leader(leader_home, settings, read_settings, promoted=promoted))
