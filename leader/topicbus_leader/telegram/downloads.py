"""Fetching a file that a user sent."""

import asyncio
from collections.abc import Callable

from topicbus_leader.telegram.client import BotClient, FileWriter
from topicbus_leader.telegram.results import CallOk, CallRefused, CallResult, ErrorKind, explain, is_refused
from topicbus_protocol.messages import MAX_FILE_BYTES
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.waiting import Backoff

# Telegram words a passing failure of its own as it does a wrong id, so the tries must end.
_UNAVAILABLE_WAITS_S = (1, 2, 4, 8, 16, 32)
_NOT_ABOUT_THE_FILE = (ErrorKind.BAD_TOKEN, ErrorKind.BOT_LIMITED)


class _Resumer:
    """Owns the count of bytes that were passed on, so that a second try passes on only the rest."""

    def __init__(self, write: FileWriter) -> None:
        self._write = write
        self._passed_on = 0
        self._position = 0

    def start_again(self) -> None:
        self._position = 0

    async def write(self, data: bytes) -> None:
        new = data[self._passed_on - self._position :]
        self._position += len(data)
        if self._position > MAX_FILE_BYTES:
            raise Rejected(f"It is over {MAX_FILE_BYTES // 1_000_000} MB.")
        if new:
            self._passed_on = self._position
            await self._write(new)


async def download(
    client: BotClient, file_id: str, write: FileWriter, report_problem: Callable[[str], object]
) -> None:
    """Passes the file to `write`, retrying through any outage. Raises `Rejected` if Telegram withholds it."""
    backoff, waits_s, resumer = Backoff(0.25, 10), iter(_UNAVAILABLE_WAITS_S), _Resumer(write)
    while True:
        resumer.start_again()
        result = await _try_download(client, file_id, resumer.write)
        if isinstance(result, CallOk):
            return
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


async def _try_download(client: BotClient, file_id: str, write: FileWriter) -> CallResult:
    match await client.call("getFile", {"file_id": file_id}):
        case CallOk({"file_path": str(path)}):
            return await client.get_file(path, write)
        case CallOk():
            raise Rejected("Telegram gave no way to download it.")
        case other:
            return other
