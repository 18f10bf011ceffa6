"""Fetching a file that a user sent."""

import asyncio
from collections.abc import Callable

from topicbus_leader.telegram.client import BotClient
from topicbus_leader.telegram.results import (
    CallNotSent,
    CallOk,
    CallRefused,
    CallResult,
    CallUnknown,
    ErrorKind,
    explain,
)
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.waiting import Backoff


async def download(client: BotClient, file_id: str, on_trouble: Callable[[str], object]) -> bytes:
    """Outlasts an outage. Raises `Rejected` if Telegram will not give the file."""
    backoff = Backoff(0.25, 10)
    while True:
        outcome: CallResult = await client.call("getFile", {"file_id": file_id})
        match outcome:
            case CallOk({"file_path": str(path)}):
                outcome = await client.get_file(path)
            case CallOk():
                raise Rejected("Telegram gave no way to download it.")
        match outcome:
            case CallOk(bytes(data)):
                return data
            case CallRefused(ErrorKind.FLOOD):
                await asyncio.sleep(outcome.retry_after_s)
            case CallRefused(why) if why is not ErrorKind.BAD_TOKEN:
                raise Rejected(explain(outcome))
            case CallRefused() | CallNotSent() | CallUnknown():
                on_trouble(f"A prompt waits for its file. {explain(outcome)}")
                await asyncio.sleep(backoff.next())
