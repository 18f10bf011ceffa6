"""Whether this machine can reach Telegram. Only hosts ask, since another host could lead instead."""

import asyncio
import contextlib

from topicbus_leader.telegram.client import BotClient
from topicbus_leader.telegram.results import CallNotSent, CallResult
from topicbus_shared.config.settings import Settings

_PROBE_S = 2.0


async def probe(settings: Settings) -> CallResult:
    """Calls getMe on a new connection. That disturbs no leader, so it needs no lease."""
    client = BotClient(settings)
    try:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PROBE_S):
                return await client.call("getMe")
        return CallNotSent(f"no reply within {_PROBE_S:g} s")
    finally:
        await client.close()
