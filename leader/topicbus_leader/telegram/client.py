"""A thin Bot API client. It never raises and never retries: every call ends as an `Outcome`."""

import asyncio
from collections.abc import Mapping

import aiohttp
import msgspec

from topicbus_leader.telegram.outcomes import NotSent, Outcome, Unknown, classify
from topicbus_shared.config import Settings
from topicbus_shared.crash import crash_point
from topicbus_shared.text import redact

_JSON = {"Content-Type": "application/json"}


class BotClient:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._session = aiohttp.ClientSession(
            # No cap on connections: hung sends must not keep the poll from getting one.
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=None, connect=settings.request_timeout / 2),
        )

    async def call(
        self, method: str, params: Mapping[str, object] | None = None, long_poll_s: float = 0
    ) -> Outcome:
        # Telegram reads a JSON null as the string "null".
        body = msgspec.json.encode({key: value for key, value in (params or {}).items() if value is not None})
        crash_point(method, "before")
        outcome = await self._post(method, body, self._settings.request_timeout + long_poll_s)
        crash_point(method, "after")
        return outcome

    async def close(self) -> None:
        await self._session.close()

    async def _post(self, method: str, body: bytes, timeout_s: float) -> Outcome:
        url = f"{self._settings.api_url}/bot{self._settings.token}/{method}"
        try:
            async with (
                asyncio.timeout(timeout_s),
                self._session.post(url, data=body, headers=_JSON, allow_redirects=False) as response,
            ):
                return classify(response.status, await response.read())
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL) as error:
            return NotSent(self._describe(error))
        except TimeoutError:
            return Unknown(f"no reply within {timeout_s:g} s")
        except (aiohttp.ClientError, OSError) as error:
            return Unknown(self._describe(error))

    def _describe(self, error: Exception) -> str:
        return redact(str(error) or type(error).__name__, self._settings.token)
