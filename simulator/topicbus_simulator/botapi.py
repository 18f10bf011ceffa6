"""The Bot API's HTTP side: tokens, the reply envelope, the call log, faults and file downloads."""

import asyncio
import json
import secrets
from collections.abc import Awaitable
from inspect import isawaitable
from typing import assert_never

from aiohttp import web

from topicbus_simulator import limits
from topicbus_simulator.calls import CallLog
from topicbus_simulator.errors import ApiError, bad_request, too_many_requests, unauthorized
from topicbus_simulator.faults import Fault, Faults
from topicbus_simulator.flood import FloodControl
from topicbus_simulator.methods import Method, find_method
from topicbus_simulator.params import Params, UnparsableBody, read_params
from topicbus_simulator.updates import Encoded
from topicbus_simulator.world import World

_PROXY_PAGE = (
    "<html>\r\n<head><title>502 Bad Gateway</title></head>\r\n"
    "<body>\r\n<center><h1>502 Bad Gateway</h1></center>\r\n</body>\r\n</html>\r\n"
)


class _ProxyFailure(ApiError):
    """A failure of the proxy in front of Telegram, which answers in HTML instead of JSON."""


class BotApi:
    """Serves the Bot API's routes. It owns the call log, the active faults and the flood limits."""

    def __init__(self, world: World, flood_limits: bool) -> None:
        self.calls = CallLog()
        self.faults = Faults(world.clock)
        self.flood = FloodControl(world.clock) if flood_limits else None
        self._world = world

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post("/bot{token}/{method}", self._call),
            web.get("/bot{token}/{method}", self._call, allow_head=False),
            web.get("/file/bot{token}/{folder}/{name}", self._download),
        ]

    async def _call(self, request: web.Request) -> web.Response:
        method = find_method(request.match_info["method"])
        name = method.name if method else request.match_info["method"]
        try:
            params = await read_params(request)
        except UnparsableBody:
            return self._log_unreadable(name, web.Response(status=400))
        except ApiError as error:
            return self._log_unreadable(name, error_response(error))

        decoded, fault = params.decoded(), None
        outcome: object
        # Log and run the call under one lock, so that a test which sees it logged also sees its effects.
        with self._world.lock:
            number = self.calls.open(name, decoded)
            try:
                self._require_token(request.match_info["token"])
                if method is None:
                    raise ApiError(404, "Not Found: method not found")
                fault = self.faults.pick(method, decoded)
                outcome = self._start(method, params, fault)
            except ApiError as error:
                outcome = error
            if not isawaitable(outcome) and not _withholds_reply(fault):
                return self._answer(number, outcome)

        if isawaitable(outcome):
            try:
                outcome = await outcome
            except ApiError as error:
                outcome = error
        if fault and fault.kind == "lost_reply" and request.transport:
            request.transport.close()
        if _withholds_reply(fault):
            await asyncio.Future()  # Hang until the connection closes, which cancels this handler.
        return self._answer(number, outcome)

    def _start(self, method: Method, params: Params, fault: Fault | None) -> object | Awaitable[object]:
        """Applies the fault and flood limits, and runs the method. Returns an awaitable if it must wait."""
        if fault:
            match fault.kind:
                case "400":
                    raise bad_request(fault.reason)
                case "no_thread":
                    raise bad_request("message thread not found")
                case "ignored":
                    return True
                case "429":
                    raise too_many_requests(fault.retry_after)
                case "500":
                    raise ApiError(500, "Internal Server Error: restart")
                case "502":
                    raise ApiError(502, "Bad Gateway")
                case "html":
                    raise _ProxyFailure(502, "Bad Gateway")
                case "hang":
                    return None
                case "stray":
                    params.stray = True
                case "lost_reply" | "hang_after":
                    pass  # The method runs as usual, and `_call` withholds its reply.
                case _:
                    assert_never(fault.kind)
        if self.flood and method.budget:
            chat_id = params.integer("chat_id")
            if chat_id in self._world.chats and (wait_s := self.flood.reserve(chat_id, method.budget)):
                return self._run_later(method, params, wait_s)
        return method.run(self._world, params)

    async def _run_later(self, method: Method, params: Params, wait_s: float) -> object:
        token = self._world.bot.token
        await asyncio.sleep(wait_s)
        with self._world.lock:
            self._require_token(token)
            return method.run(self._world, params)

    def _answer(self, number: int, outcome: object) -> web.Response:
        with self._world.lock:
            if isinstance(outcome, ApiError):
                self.calls.close(number, outcome.status, outcome.description)
                return error_response(outcome)
            self.calls.close(number, 200)
        result = outcome if isinstance(outcome, Encoded) else json.dumps(outcome)
        return web.Response(body=f'{{"ok":true,"result":{result}}}'.encode(), content_type="application/json")

    def _log_unreadable(self, name: str, response: web.Response) -> web.Response:
        with self._world.lock:
            self.calls.close(self.calls.open(name, Params().decoded()), response.status)
        return response

    def _require_token(self, token: str) -> None:
        raw = token.encode(errors="replace")
        if b":" not in raw or raw.startswith(b"0") or len(raw) > 80:
            raise ApiError(401, "Unauthorized: invalid token specified")
        if not secrets.compare_digest(raw, self._world.bot.token.encode()):
            raise unauthorized()

    async def _download(self, request: web.Request) -> web.Response:
        with self._world.lock:
            try:
                self._require_token(request.match_info["token"])
            except ApiError as error:
                return error_response(error)
            stored = self._world.files.get(request.match_info["name"].partition(".")[0])
        if stored is None or self._world.local_files or len(stored.data) > limits.DOWNLOAD_BYTES:
            return error_response(ApiError(404, "Not Found"))
        return web.Response(body=stored.data, content_type="application/octet-stream")


def error_response(error: ApiError) -> web.Response:
    if isinstance(error, _ProxyFailure):
        return web.Response(status=error.status, text=_PROXY_PAGE, content_type="text/html")
    headers = None if error.retry_after is None else {"Retry-After": str(error.retry_after)}
    return web.json_response(error.body(), status=error.status, headers=headers)


def _withholds_reply(fault: Fault | None) -> bool:
    return fault is not None and fault.kind in ("lost_reply", "hang", "hang_after")
