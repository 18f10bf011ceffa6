"""A request's parameters: read from any body encoding, and held as strings, as Telegram holds them."""

import json
import re
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote

from aiohttp import BodyPartReader, web
from aiohttp.http_exceptions import HttpProcessingError

from topicbus_simulator import limits
from topicbus_simulator.errors import bad_request, too_large
from topicbus_simulator.frozen import FrozenDict, Json, freeze

_INTEGER = re.compile(r"-?[0-9]{1,19}")
_INTEGER_NAMES = frozenset(
    {"chat_id", "message_id", "message_thread_id", "reply_to_message_id", "user_id", "draft_id"}
    | {"offset", "limit", "timeout", "icon_color", "cache_time"}
)
_JSON_NAMES = frozenset(
    {"entities", "caption_entities", "reply_markup", "reply_parameters", "link_preview_options"}
    | {"allowed_updates", "reaction", "commands", "scope", "message_ids", "rich_message"}
)
_FLAG_NAMES = frozenset(
    {"disable_notification", "disable_web_page_preview", "allow_sending_without_reply", "protect_content"}
    | {"drop_pending_updates", "show_alert", "is_big", "can_stop", "keep_on_stop"}
)


class UnparsableBody(Exception):
    """The request's body cannot be parsed. Telegram answers that with a 400 that has no body."""


@dataclass(frozen=True, slots=True)
class Upload:
    name: str
    data: bytes


@dataclass(slots=True)
class Params:
    values: dict[str, str] = field(default_factory=dict)
    uploads: dict[str, Upload] = field(default_factory=dict)
    stray: bool = False
    """Set by the fault of that name: a send ignores its thread."""

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def text(self, name: str) -> str:
        return require_utf8(self.values.get(name, ""))

    def integer(self, name: str, default: int = 0) -> int:
        """Reads the leading digits, as Telegram does. A value with none counts as 0."""
        if not (value := self.values.get(name)):
            return default
        digits = _INTEGER.match(value)
        return int(digits[0]) if digits else 0

    def flag(self, name: str) -> bool:
        return self.values.get(name, "").strip().lower() in ("true", "yes", "1")

    def json(self, name: str, what: str) -> Any:
        try:
            return json.loads(self.values[name])
        except (ValueError, RecursionError):
            raise bad_request(f"can't parse {what} JSON object") from None

    def upload(self, name: str) -> Upload | None:
        return self.uploads.get(self.values.get(name, name).removeprefix("attach://"))

    def decoded(self) -> Json:
        """Decodes the parameters for the call log and for faults, alike for every body encoding."""
        view = {name: self._decode(name, value) for name, value in self.values.items()}
        for name, upload in self.uploads.items():
            view[name] = FrozenDict(file_name=upload.name, file_size=len(upload.data))
        return FrozenDict(view)

    def _decode(self, name: str, value: str) -> Any:
        if name in _INTEGER_NAMES and _INTEGER.fullmatch(value):
            return int(value)
        if name in _FLAG_NAMES:
            return self.flag(name)
        if name in _JSON_NAMES and value != "null":
            try:
                return freeze(json.loads(value))
            except (ValueError, RecursionError):
                return value
        return value


def require_utf8(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise bad_request("strings must be encoded in UTF-8") from None
    return text


async def read_params(request: web.Request) -> Params:
    params = Params(dict(request.query))
    if not request.body_exists:
        return params
    try:
        if request.content_type == "multipart/form-data":
            await _read_multipart(request, params)
        elif request.content_type == "application/json":
            params.values.update(_parse_json(await request.read()))
        elif request.content_type == "application/x-www-form-urlencoded":
            form = (await request.read()).decode(errors="surrogateescape")
            params.values.update(parse_qsl(form, keep_blank_values=True, errors="surrogateescape"))
    except web.HTTPRequestEntityTooLarge:
        raise too_large() from None
    # aiohttp reports some malformed multipart bodies by assertion.
    except (ValueError, RuntimeError, AssertionError, HttpProcessingError) as error:
        raise UnparsableBody from error
    return params


def _parse_json(body: bytes) -> dict[str, str]:
    fields = json.loads(body.decode(errors="surrogateescape")) if body else {}
    if not isinstance(fields, dict):
        raise UnparsableBody
    return {name: value if isinstance(value, str) else json.dumps(value) for name, value in fields.items()}


async def _read_multipart(request: web.Request, params: Params) -> None:
    reader = await request.multipart()
    room = {"fields": limits.BODY_BYTES, "files": limits.UPLOAD_BYTES}
    for _ in range(limits.MULTIPART_PARTS + 1):
        part = await reader.next()
        if part is None:
            return
        if not isinstance(part, BodyPartReader) or part.name is None:
            raise UnparsableBody
        kind = "fields" if part.filename is None else "files"
        data = bytearray()
        while not part.at_eof():
            data += await part.read_chunk(256 * 1024)
            if len(data) > room[kind]:
                raise too_large()
        room[kind] -= len(data)
        if part.filename is None:
            params.values[part.name] = data.decode(errors="surrogateescape")
        else:
            params.uploads[part.name] = Upload(unquote(part.filename), bytes(data))
    raise too_large()
