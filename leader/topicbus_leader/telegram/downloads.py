"""Fetching a file that a user sent."""

import asyncio

from topicbus_leader.telegram.client import BotClient
from topicbus_leader.telegram.outcomes import Done, Outcome, Refused, Why, explain
from topicbus_shared.errors import Rejected
from topicbus_shared.waiting import Backoff


async def download(client: BotClient, file_id: str) -> bytes:
    """Outlasts an outage. Raises `Rejected` if Telegram will not give the file."""
    backoff = Backoff(0.25, 10)
    while True:
        outcome: Outcome = await client.call("getFile", {"file_id": file_id})
        match outcome:
            case Done({"file_path": str(path)}):
                outcome = await client.get_file(path)
            case Done():
                raise Rejected("Telegram gave no way to download it.")
        match outcome:
            case Done(bytes(data)):
                return data
            case Refused(Why.FLOOD):
                await asyncio.sleep(outcome.retry_after_s)
            case Refused(why) if why is not Why.BAD_TOKEN:
                raise Rejected(explain(outcome))
            case _:
                await asyncio.sleep(backoff.next())
