"""The loopback listener: its thread, its check of Host and Origin, and its quick shutdown."""

import asyncio
import re
import socket
from concurrent.futures import Future
from threading import Thread

from aiohttp import web
from aiohttp.typedefs import Handler

from topicbus_simulator import limits
from topicbus_simulator.botapi import error_response
from topicbus_simulator.errors import ApiError, forbidden

_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:[0-9]{1,5})?", re.IGNORECASE)


@web.middleware
async def _guard(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Refuses a foreign Host or Origin: any web page can make a browser call loopback, even by name."""
    host = request.headers.get("Host", "")
    if not _LOOPBACK_HOST.fullmatch(host):
        return error_response(forbidden("the simulator answers only as 127.0.0.1 or localhost"))
    if request.headers.get("Origin") not in (None, f"http://{host}"):
        return error_response(forbidden("the simulator refuses requests from other origins"))
    try:
        return await handler(request)
    except (web.HTTPNotFound, web.HTTPMethodNotAllowed):
        return error_response(ApiError(404, "Not Found"))


class Server:
    """Owns the listening socket and its event loop's thread. It serves from construction until `stop`."""

    def __init__(self, port: int, routes: list[web.RouteDef]) -> None:
        self._listener = socket.create_server(("127.0.0.1", port), backlog=1024)
        self.port: int = self._listener.getsockname()[1]
        self._stopping = asyncio.Event()
        ready: Future[asyncio.AbstractEventLoop] = Future()
        self._thread = Thread(target=self._run, args=(routes, ready), name="topicbus-simulator", daemon=True)
        self._thread.start()
        self._loop = ready.result()

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    def _run(self, routes: list[web.RouteDef], ready: "Future[asyncio.AbstractEventLoop]") -> None:
        try:
            with self._listener:
                asyncio.run(self._serve(routes, ready))
        except Exception as error:
            if ready.done():
                raise
            ready.set_exception(error)

    async def _serve(self, routes: list[web.RouteDef], ready: "Future[asyncio.AbstractEventLoop]") -> None:
        app = web.Application(middlewares=[_guard], client_max_size=limits.BODY_BYTES)
        app.add_routes(routes)
        runner = web.AppRunner(
            app,
            access_log=None,  # Paths hold the token and the page's secret.
            handler_cancellation=True,  # A poll ends as soon as its client disconnects.
            shutdown_timeout=0.1,
            max_line_size=limits.REQUEST_LINE_BYTES,
        )
        await runner.setup()
        site = web.SockSite(runner, self._listener, backlog=1024)
        await site.start()
        ready.set_result(asyncio.get_running_loop())
        await self._stopping.wait()
        # A connection accepted a moment ago needs a few turns of the loop to show up below.
        # Closing the listener before that would leave it open, with its client waiting.
        asyncio.get_running_loop().remove_reader(self._listener)
        for _ in range(5):
            await asyncio.sleep(0)
        await site.stop()
        # Polls, hangs and pages never finish by themselves.
        for connection in runner.server.connections if runner.server else ():
            if connection.transport:
                connection.transport.abort()
        await runner.cleanup()
