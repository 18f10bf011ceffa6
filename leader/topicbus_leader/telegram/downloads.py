"""Fetching a file that a user sent."""

import asyncio
from collections.abc import Callable

from topicbus_leader.telegram.client import BotClient
from topicbus_leader.telegram.outcomes import Done, NotSent, Outcome, Refused, Unknown, Why, explain
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.waiting import Backoff


async def download(client: BotClient, file_id: str, on_trouble: Callable[[str], object]) -> bytes:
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
            case Refused() | NotSent() | Unknown():
                on_trouble(f"A prompt waits for its file. {explain(outcome)}")
                await asyncio.sleep(backoff.next())
