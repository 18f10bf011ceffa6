"""`topicbus up`"""

import sys
from typing import Annotated

from typer import Option

from topicbus.cli.common import home


def up(check: Annotated[bool, Option("--check-restart", hidden=True)] = False) -> None:
    """Keep a leader and this machine's workspaces running.

    Serves what is opened from the chat and the config's [[workspaces]], and restarts any process that fails.
    After an upgrade or a change to the config, run `topicbus restart`.
    """
    from topicbus import service_env

    service_env.apply(home())
    if check:
        from topicbus.supervisor.check import check_restart

        check_restart(home(), sys.stdin.buffer.read())
        return
    from topicbus.supervisor.main import supervise

    supervise(home())
