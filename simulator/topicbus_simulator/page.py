"""The chat page's routes. Those that act as the owner sit under a secret path."""

import asyncio
import secrets
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from importlib.resources import files
from urllib.parse import quote

from aiohttp import web
from aiohttp.typedefs import Handler

from topicbus_simulator import limits, view
from topicbus_simulator.chats import Chat
from topicbus_simulator.records import Message
from topicbus_simulator.user import User
from topicbus_simulator.world import World

_POLL_S = 25
_TAP_WAIT_S = 10
_STATIC = {
    "index.html": "text/html",
    "icon.svg": "image/svg+xml",
    **dict.fromkeys(("layout.css", "messages.css"), "text/css"),
    **dict.fromkeys(("app.js", "api.js", "dom.js", "sidebar.js"), "text/javascript"),
    **dict.fromkeys(("messages.js", "format.js", "composer.js", "place.js"), "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Referrer-Policy": "same-origin",  # The address holds the secret.
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
# A sent page is in a sandbox with an origin of its own. It runs no script, and loads nothing.
_SENT_PAGE_HEADERS = _HEADERS | {
    "Content-Security-Policy": (
        "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
}

Form = Mapping[str, str]


class Page:
    """Serves the chat page and its actions. It owns the secret in its address, and what has been read."""

    def __init__(self, world: World, owner: User) -> None:
        self._world = world
        self._owner = owner
        self._read: dict[tuple[int, int | None], int] = {}
        self._secret = secrets.token_urlsafe(18)
        self.path = f"/chat/{self._secret}/"

    def routes(self) -> list[web.RouteDef]:
        table: list[tuple[str, str, Handler]] = [
            ("GET", "", self._add_slash),
            ("GET", "/", self._static),
            ("GET", "/static/{name}", self._static),
            ("GET", "/state", self._state),
            ("GET", "/file/{id}", self._file),
            ("POST", "/tap", self._tap),
            ("POST", "/upload", self._upload),
            ("POST", "/{action}", self._act),
        ]
        guarded = [web.route(verb, "/chat/{secret}" + path, self._guarded(run)) for verb, path, run in table]
        return [*guarded, web.get("/view/{id}", self._view)]

    def _guarded(self, handler: Handler) -> Handler:
        async def guarded(request: web.Request) -> web.StreamResponse:
            offered = request.match_info["secret"].encode(errors="replace")
            if not secrets.compare_digest(offered, self._secret.encode()):
                return web.Response(status=403, text="Open the link that the simulator printed.")
            try:
                response = await handler(request)
            except KeyError as missing:
                response = web.json_response({"error": f"{missing} is missing"}, status=400)
            except ValueError as error:
                response = web.json_response({"error": str(error)}, status=400)
            response.headers.update(_HEADERS)
            return response

        return guarded

    async def _add_slash(self, request: web.Request) -> web.Response:
        return web.Response(status=307, headers={"Location": self.path})

    async def _static(self, request: web.Request) -> web.Response:
        name = request.match_info.get("name", "index.html")
        if name not in _STATIC:
            raise web.HTTPNotFound
        body = (files("topicbus_simulator") / "static" / name).read_bytes()
        return web.Response(body=body, content_type=_STATIC[name], charset="utf-8")

    async def _state(self, request: web.Request) -> web.Response:
        """Returns what the page shows. As a long poll, it waits while the page's `version` is current."""
        world, query = self._world, request.query
        with world.lock:
            wait_s = min(_POLL_S, view.next_expiry_s(world) + 0.05)
        await self._wait_for_change(_number(query, "version"), wait_s)
        with world.lock:
            chat, thread = view.pick_thread(world, _number(query, "chat"), _number(query, "thread"))
            if query.get("reading"):
                self._read[chat.id, thread.topic.thread_id if thread.topic else None] = chat.last_message_id
            state = view.state(world, chat, thread, self._read)
        return web.json_response(state)

    async def _file(self, request: web.Request) -> web.Response:
        with self._world.lock:
            stored = self._world.files.get(request.match_info["id"])
        if stored is None:
            raise web.HTTPNotFound
        if stored.attachment.kind == "photo":
            return web.Response(body=stored.data, content_type=stored.attachment.mime_type)
        # Never serve a document with its own MIME type: HTML or SVG would run with the page's rights.
        name = quote(stored.attachment.name, safe="", errors="replace")
        headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{name}"}
        return web.Response(body=stored.data, content_type="application/octet-stream", headers=headers)

    async def _view(self, request: web.Request) -> web.Response:
        """Shows an HTML file. Its random id is all that guards it, so its links cannot leak the secret."""
        with self._world.lock:
            stored = self._world.files.get(request.match_info["id"])
        if stored is None or stored.attachment.mime_type != "text/html":
            raise web.HTTPNotFound
        return web.Response(
            body=stored.data, content_type="text/html", charset="utf-8", headers=_SENT_PAGE_HEADERS
        )

    async def _tap(self, request: web.Request) -> web.Response:
        form = await _read_form(request)
        with self._world.lock:
            tap = self._owner.tap_data(self._message(form), form["data"])
        with suppress(TimeoutError):
            async with asyncio.timeout(_TAP_WAIT_S):
                while True:
                    version = self._world.version
                    if tap.answer is not None:
                        break
                    await self._wait_for_change(version, _TAP_WAIT_S)
        return web.json_response({"answer": tap.answer, "alert": tap.alert})

    async def _upload(self, request: web.Request) -> web.Response:
        query, data = request.query, bytearray()
        async for chunk in request.content.iter_any():
            data += chunk
            if len(data) > limits.UPLOAD_BYTES:
                raise ValueError(f"a file can be {limits.UPLOAD_BYTES // limits.MIB} MB at most")
        if not data:
            raise ValueError("the file is empty")
        is_photo = request.content_type in ("image/png", "image/jpeg") and len(data) <= limits.PHOTO_BYTES
        send = self._owner.send_photo if is_photo else partial(self._owner.send_document, query["name"])
        place = int(query["chat"]), _number(query, "thread"), _number(query, "reply")
        with self._world.lock:
            self._require_send_button(query)
            send(bytes(data), query.get("caption"), *place)
        return web.json_response({})

    async def _act(self, request: web.Request) -> web.Response:
        form, owner = await _read_form(request), self._owner
        with self._world.lock:
            chat, thread_id = self._chat(form), _number(form, "thread")
            match request.match_info["action"]:
                case "say":
                    self._require_send_button(form)
                    text, reply_to = form["text"].strip(), _number(form, "reply")
                    # Clients send a long paste as consecutive messages.
                    for start in range(0, len(text) or 1, limits.TEXT_CHARS):
                        piece = text[start : start + limits.TEXT_CHARS]
                        owner.say(piece, chat.id, thread_id, None if start else reply_to)
                case "edit":
                    if not 0 < len(text := form["text"].strip()) <= limits.TEXT_CHARS:
                        raise ValueError(f"a message holds 1 to {limits.TEXT_CHARS} characters")
                    owner.edit(self._message(form), text)
                case "react":
                    owner.react(self._message(form), form.get("emoji") or None)
                case "stop-draft":
                    owner.stop_draft(chat.id, thread_id)
                case "create-topic":
                    thread_id = owner.create_topic(form["name"], chat.id).thread_id
                case "delete-topic":
                    if topic := chat.topic(int(form["thread"])):
                        owner.delete_topic(topic)
                case _:
                    raise web.HTTPNotFound
        return web.json_response({"thread": thread_id})

    async def _wait_for_change(self, version: int | None, timeout_s: float) -> None:
        changed = asyncio.Event()
        watcher = partial(asyncio.get_running_loop().call_soon_threadsafe, changed.set)
        with self._world.lock:
            if version != self._world.version:
                return
            self._world.watchers.append(watcher)
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await changed.wait()
        finally:
            with self._world.lock, suppress(ValueError):
                self._world.watchers.remove(watcher)

    def _chat(self, form: Form) -> Chat:
        chat = self._world.chat(int(form["chat"]))
        if chat.user not in (None, self._world.owner):
            raise ValueError(f"there is no chat {chat.id}")
        return chat

    def _require_send_button(self, form: Form) -> None:
        thread = self._chat(form).threads.get(_number(form, "thread"))
        if thread and thread.live_draft(self._world.clock()):
            raise ValueError("as on Android, there is no Send button while the bot streams a draft here")

    def _message(self, form: Form) -> Message:
        if (message := self._chat(form).find(int(form["message"]))) is None:
            raise ValueError("that message was deleted")
        return message


async def _read_form(request: web.Request) -> Form:
    return {name: value for name, value in (await request.post()).items() if isinstance(value, str)}


def _number(form: Form, name: str) -> int | None:
    return int(form[name]) if form.get(name) else None
