"""Decides which workspaces this machine's supervisor serves."""

import asyncio
import logging

from topicbus.supervisor.children import Children
from topicbus.supervisor.configured import configured_children
from topicbus_shared.config.home import Home
from topicbus_shared.config.settings import Settings

log = logging.getLogger(__name__)


async def serve_workspaces(home: Home, settings: Settings, children: Children) -> None:
    """Tells `children` which followers are wanted, until it is cancelled. An error stops `up`.

    It starts once a leader is ready, or at once on a joined machine. A restart ends it with no cleanup, as a
    kill would, and the next build calls it anew.
    """
    children.want(configured_children(home, settings))
    if not settings.workspaces and not settings.roots:
        log.info("No [[workspaces]] are listed in %s, so only the leader runs", home.config_file)
    await asyncio.Event().wait()
