"""`topicbus leader`"""

import functools
import os
from typing import Annotated

from typer import Option

from topicbus.cli.common import home


def leader(
    api_url: Annotated[str | None, Option(metavar="URL", help="The Bot API server.")] = None,
    owner: Annotated[str | None, Option(metavar="ID", help="Your numeric Telegram user id.")] = None,
    chat: Annotated[str | None, Option(metavar="ID", help="A forum supergroup to make topics in.")] = None,
    send_rate: Annotated[
        str | None, Option(metavar="N", help="Messages a second per chat; 0 is unpaced.")
    ] = None,
    max_slots: Annotated[str | None, Option(metavar="N", help="The most workspaces to admit.")] = None,
    promoted: Annotated[bool, Option("--promoted", hidden=True)] = False,
) -> None:
    """Poll Telegram and serve followers, or wait as a standby."""
    import asyncio

    from topicbus_leader.api import run_leader
    from topicbus_shared.config.settings import load_settings, require_token
    from topicbus_shared.process.logs import setup_logging

    here = home()
    flags = {"api_url": api_url, "owner": owner, "chat": chat, "send_rate": send_rate, "max_slots": max_slots}
    load = functools.partial(load_settings, here, os.environ, flags)
    require_token(settings := load())
    setup_logging(settings, here.leader_log if promoted else None)
    asyncio.run(run_leader(here, settings, load, promoted=promoted))
