"""A thin Bot API client. It never raises and never retries: every call ends as a `CallResult`."""

import asyncio
import functools
import os
import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

import aiohttp
import msgspec
from aiohttp.abc import AbstractStreamWriter

from topicbus_leader.telegram.host_socket import open_socket
from topicbus_leader.telegram.results import (
    CallNotSent,
    CallOk,
    CallRefused,
    CallResult,
    CallUnknown,
    ErrorKind,
    classify,
)
from topicbus_protocol.messages import MAX_FILE_BYTES
from topicbus_shared.base.crash import crash_point
from topicbus_shared.base.text import redact
from topicbus_shared.config.settings import Settings, proxy_for

_JSON = "application/json"
_LEASE_IS_OVER = "this leader's lease has run out"
_TRANSFER_S = 300
_SLOWEST_BYTES_PER_S = 5000
_PIECE_BYTES = 256 * 1024
_CONNECT_ERRORS = (
    aiohttp.ClientConnectorError,
    aiohttp.ClientHttpProxyError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.InvalidURL,
)


FileWriter = Callable[[bytes], Awaitable[None]]  # Takes a download's next bytes.


class OutgoingFile(msgspec.Struct, frozen=True):
    name: str
    size: int
    pieces: Iterable[bytes]  # Read one at a time, as the connection takes them.


class _JsonPayload(aiohttp.Payload):
    """Checks the lease again as it is written, since the machine may have slept while it connected."""

    _autoclose = True

    def __init__(self, data: bytes, require_lease: Callable[[], None]) -> None:
        super().__init__(data, content_type=_JSON)
        self._data = data
        self._size = len(data)
        self._require_lease = require_lease

    async def write(self, writer: AbstractStreamWriter) -> None:
        self._require_lease()
        await writer.write(self._data)

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        return self._data.decode(encoding, errors)


class _FilePayload(aiohttp.Payload):
    """Streams a file. Unlike aiohttp's own streams it has a size, so the request gets a Content-Length."""

    _autoclose = True

    def __init__(self, file: OutgoingFile, filename: str, require_lease: Callable[[], None]) -> None:
        super().__init__(file, filename=filename)
        self._file = file
        self._size = file.size
        self._require_lease = require_lease

    async def write(self, writer: AbstractStreamWriter) -> None:
        for piece in self._file.pieces:
            await writer.write(piece)
            await asyncio.sleep(0)  # A fast connection never blocks, and other tasks must still run.
        self._require_lease()  # Telegram acts only once the form's end has followed.

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        raise TypeError("A file is not text.")


class FinishedCall(msgspec.Struct, frozen=True):
    method: str
    params: Mapping[str, object]
    result: CallResult
    took_s: float
    turn_id: str | None


class BotClient:
    """Owns the HTTP session, and the counts of calls that the metrics show."""

    def __init__(self, settings: Settings, *, is_host: bool = False) -> None:
        self._settings = settings
        self.observe: Callable[[FinishedCall], None] = lambda call: None
        # Called with the old and the new id, whenever a refusal says that a chat has become a supergroup.
        self.on_upgraded_chat: Callable[[int, int], None] = lambda old_id, new_id: None
        self.may_call: Callable[[], bool] = lambda: True  # False once another leader may have begun.
        self.counts: Counter[tuple[str, str]] = Counter()  # By method and result.
        self._proxy = proxy_for(settings, os.environ)
        self._connect_errors: tuple[type[Exception], ...] = _CONNECT_ERRORS
        # No cap on connections: hung sends must not keep the poll from getting one.
        if is_socks := self._proxy.startswith("socks"):
            import aiohttp_socks as socks  # Imported only when needed, since it slows a cold start.

            url = self._proxy.replace("socks5h:", "socks5:", 1)
            connector: aiohttp.TCPConnector = socks.ProxyConnector.from_url(url, rdns=True, limit=0)
            self._connect_errors += (socks.ProxyError, socks.ProxyConnectionError, socks.ProxyTimeoutError)
        else:
            factory = functools.partial(open_socket, lease_s=settings.lease) if is_host else None
            connector = aiohttp.TCPConnector(limit=0, socket_factory=factory)
        self._session = aiohttp.ClientSession(
            connector=connector,
            proxy=None if is_socks else self._proxy or None,
            timeout=aiohttp.ClientTimeout(total=None, connect=settings.request_timeout / 2),
        )

    async def call(
        self,
        method: str,
        params: Mapping[str, object] | None = None,
        long_poll_s: float = 0,
        *,
        turn_id: str | None = None,
    ) -> CallResult:
        """Makes one call. `turn_id` only tells a tap which prompt it is for."""
        # Telegram reads a JSON null as the string "null".
        given = {key: value for key, value in (params or {}).items() if value is not None}
        url = f"{self._settings.api_url}/bot{self._settings.token}/{method}"
        sizes = [value.size for value in given.values() if isinstance(value, OutgoingFile)]
        has_file = bool(sizes)
        body = (
            _form(given, self._require_lease)
            if has_file
            else _JsonPayload(msgspec.json.encode(given), self._require_lease)
        )
        # By size, since a hung upload holds up all of its topic's later messages.
        upload_s = min(_TRANSFER_S, sum(sizes) / _SLOWEST_BYTES_PER_S)
        timeout_s = self._settings.request_timeout + long_poll_s + upload_s
        crash_point(method, "before")
        began = time.monotonic()
        result = await self._request(url, body, timeout_s)
        crash_point(method, "after")
        shown = {key: _without_content(value) for key, value in given.items()} if has_file else given
        self.observe(FinishedCall(method, shown, result, time.monotonic() - began, turn_id))
        self.counts[method, str(result.__struct_config__.tag)] += 1
        new_id = result.migrate_to_chat_id if isinstance(result, CallRefused) else None
        if new_id is not None and isinstance(old_id := given.get("chat_id"), int):
            self.on_upgraded_chat(old_id, new_id)
        return result

    async def get_file(self, path: str, write: FileWriter) -> CallResult:
        """Passes a file to `write`, piece by piece. Only after a `CallOk` has it had all of them."""
        if os.path.isabs(path) and self._settings.api_url != Settings().api_url:
            return await self._read_local(Path(path), write)
        url = f"{self._settings.api_url}/file/bot{self._settings.token}/{quote(path)}"
        crash_point("download", "before")
        began = time.monotonic()
        result = await self._request(url, None, self._settings.request_timeout + _TRANSFER_S, write)
        crash_point("download", "after")
        self.observe(FinishedCall("download", {}, result, time.monotonic() - began, None))
        return result

    async def close(self) -> None:
        await self._session.close()

    def _require_lease(self) -> None:
        if not self.may_call():
            raise aiohttp.ClientError(_LEASE_IS_OVER)

    async def _request(
        self, url: str, body: object, timeout_s: float, write: FileWriter | None = None
    ) -> CallResult:
        if not self.may_call():
            return CallNotSent(_LEASE_IS_OVER)
        try:
            async with (
                asyncio.timeout(timeout_s),
                self._session.request(
                    "GET" if body is None else "POST", url, data=body, allow_redirects=False
                ) as response,
            ):
                if write is not None and response.status == 200:
                    async for piece in response.content.iter_chunked(_PIECE_BYTES):
                        await write(piece)
                    return CallOk(None)
                if write is not None and response.status == 404:
                    return CallRefused(ErrorKind.OTHER, "no such file")
                return classify(response.status, await response.read())
        except self._connect_errors as error:
            return CallNotSent(self._describe(error))
        except TimeoutError:
            return CallUnknown(f"no reply within {timeout_s:g} s")
        except (aiohttp.ClientError, OSError, EOFError) as error:
            return CallUnknown(self._describe(error) if self.may_call() else _LEASE_IS_OVER)

    async def _read_local(self, path: Path, write: FileWriter) -> CallResult:
        """Reads a file from disk. A Bot API server run with --local gives a path, not a download."""
        try:
            if file := await asyncio.to_thread(_open_if_small_enough, path):
                with file:
                    while piece := await asyncio.to_thread(file.read, _PIECE_BYTES):
                        await write(piece)
                return CallOk(None)
        except OSError as error:
            return CallRefused(ErrorKind.NO_FILE, self._describe(error))
        return CallRefused(ErrorKind.NO_FILE, redact(f"the file is at {path}", self._settings.token))

    def _describe(self, error: Exception) -> str:
        text = re.sub(
            r"(?<=//)[^/@\s]+@", "", str(error) or type(error).__name__
        )  # Drops a proxy's password.
        return redact(text, self._settings.token)


def _open_if_small_enough(path: Path) -> BinaryIO | None:
    return path.open("rb") if path.is_file() and path.stat().st_size <= MAX_FILE_BYTES else None


def _without_content(value: object) -> object:
    return {"name": value.name, "data": f"{value.size} bytes"} if isinstance(value, OutgoingFile) else value


def _form(params: Mapping[str, object], require_lease: Callable[[], None]) -> aiohttp.FormData:
    form = aiohttp.FormData(quote_fields=False)  # Quoting would garble a non-ASCII file name.
    for key, value in params.items():
        if isinstance(value, OutgoingFile):
            name = re.sub(r'[\x00-\x1f\x7f"\\]', "_", value.name)
            form.add_field(key, _FilePayload(value, name, require_lease), filename=name)
        else:
            form.add_field(key, value if isinstance(value, str) else msgspec.json.encode(value).decode())
    return form
