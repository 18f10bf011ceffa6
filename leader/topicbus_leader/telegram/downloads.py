"""Fetching a file that a user sent."""

import asyncio
from collections.abc import Callable

from topicbus_leader.telegram.client import BotClient
from topicbus_leader.telegram.results import CallOk, CallRefused, CallResult, ErrorKind, explain, is_refused
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.waiting import Backoff

# Telegram words a passing failure of its own as it does a wrong id, so the tries must end.
_UNAVAILABLE_WAITS_S = (1, 2, 4, 8, 16, 32)
_NOT_ABOUT_THE_FILE = (ErrorKind.BAD_TOKEN, ErrorKind.BOT_LIMITED)


async def download(client: BotClient, file_id: str, report_problem: Callable[[str], object]) -> bytes:
    """Downloads the file, retrying through any outage. Raises `Rejected` if Telegram will not give it."""
    backoff, waits_s = Backoff(0.25, 10), iter(_UNAVAILABLE_WAITS_S)
    while True:
        result = await _try_download(client, file_id)
        if isinstance(result, CallOk):
            if not isinstance(result.result, bytes):
                raise Rejected("Telegram gave no way to download it.")
            return result.result
        if isinstance(result, CallRefused) and result.kind is ErrorKind.FLOOD:
            await asyncio.sleep(result.retry_after_s)
        elif is_refused(result, ErrorKind.FILE_UNAVAILABLE):
            if (wait_s := next(waits_s, None)) is None:
                raise Rejected(f"{explain(result)} It has said so for a minute. Send it again.")
            report_problem(f"A prompt waits for its file. {explain(result)} Trying again for a minute.")
            await asyncio.sleep(wait_s)
        elif isinstance(result, CallRefused) and result.kind not in _NOT_ABOUT_THE_FILE:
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
