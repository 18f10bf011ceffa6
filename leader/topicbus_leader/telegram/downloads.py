"""Fetching a file that a user sent."""

import asyncio
from collections.abc import Callable

from topicbus_leader.telegram.client import BotClient
from topicbus_leader.telegram.results import CallOk, CallRefused, CallResult, ErrorKind, explain
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.waiting import Backoff


async def download(client: BotClient, file_id: str, report_problem: Callable[[str], object]) -> bytes:
    """Downloads the file, retrying through any outage. Raises `Rejected` if Telegram will not give it."""
    backoff = Backoff(0.25, 10)
    while True:
        result = await _try_download(client, file_id)
        if isinstance(result, CallOk):
            if not isinstance(result.result, bytes):
                raise Rejected("Telegram gave no way to download it.")
            return result.result
        if isinstance(result, CallRefused) and result.kind is ErrorKind.FLOOD:
            await asyncio.sleep(result.retry_after_s)
        elif isinstance(result, CallRefused) and result.kind is not ErrorKind.BAD_TOKEN:
            raise Rejected(explain(result))
        else:
            report_problem(f"A prompt waits for its file. {explain(result)}")
            await asyncio.sleep(backoff.next())


async def _try_download(client: BotClient, file_id: str) -> CallResult:
    match await client.call("getFile", {"file_id": file_id}):
        case CallOk({"file_path": str(path)}):
            return await client.get_file(path)
        case other:
            return other
