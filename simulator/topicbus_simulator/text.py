"""What Telegram does to a text and its entities: the checks, the rewriting and the silent repairs."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

from topicbus_simulator import limits
from topicbus_simulator.errors import ApiError, bad_request, not_simulated
from topicbus_simulator.frozen import NOTHING, Json, freeze
from topicbus_simulator.params import Params, require_utf8

_STYLES = frozenset({"bold", "italic", "underline", "strikethrough", "spoiler"})
_CODE = frozenset({"code", "pre"})
_QUOTES = frozenset({"blockquote", "expandable_blockquote"})
_DETECTED = frozenset({"mention", "hashtag", "cashtag", "bot_command", "url", "email", "phone_number"})
_REQUIRED_FIELD: dict[str, tuple[str, type]] = {
    "text_link": ("url", str),
    "text_mention": ("user", dict),
    "custom_emoji": ("custom_emoji_id", str),
    "date_time": ("unix_time", int),
}
_KINDS = _STYLES | _CODE | _QUOTES | _DETECTED | _REQUIRED_FIELD.keys()

_CONTROL = re.compile(r"[\x00-\x09\x0b\x0c\x0e-\x1f]")
_COMMAND = re.compile(r"(?<![\w/<>])/[A-Za-z0-9_]{1,64}(?:@[A-Za-z0-9_]{3,32})?(?![\w/<>])")
_MENTION = re.compile(r"(?<![\w@])@[A-Za-z0-9_]{4,32}(?!\w)")
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")


@dataclass(frozen=True, slots=True)
class _Span:
    """An entity measured in code points."""

    start: int
    end: int
    fields: Json

    @property
    def kind(self) -> str:
        return str(self.fields["type"])

    def crosses(self, other: "_Span") -> bool:
        return (
            self.start < other.start < self.end < other.end or other.start < self.start < other.end < self.end
        )


def utf16_length(text: str) -> int:
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def typed_entities(text: str, formatting: Sequence[Json] = ()) -> list[Json]:
    """Lists the entities of a user's text: their formatting, and the commands and mentions outside code."""
    try:
        spans = _read_spans(text, list(formatting))
    except ApiError as error:
        raise ValueError(f"no client sends these entities: {error}") from None
    found = [
        _Span(*match.span(), {"type": kind})
        for kind, pattern in (("bot_command", _COMMAND), ("mention", _MENTION))
        for match in pattern.finditer(text)
    ]
    return _to_entities(text, _repair(spans + found)) if spans or found else NOTHING


def quote_of(text: str, entities: list[Json], part: str) -> Json:
    """Builds the Bot API's quote of a part of a text. Of its entities, a quote keeps only the styles."""
    start = utf16_length(text.partition(part)[0])
    end = start + utf16_length(part)
    cut = ((e["type"], max(e["offset"], start), min(e["offset"] + e["length"], end)) for e in entities)
    kept = [
        {"type": kind, "offset": first - start, "length": last - first}
        for kind, first, last in cut
        if kind in _STYLES and first < last
    ]
    return {"text": part, "position": start} | ({"entities": kept} if kept else {})


def read_formatted(params: Params, text_name: str, entities_name: str) -> tuple[str, list[Json]]:
    """Reads a text and its entities as a chat would show them. The caller checks the length."""
    text = params.text(text_name)
    if len(text.encode()) > limits.TEXT_BYTES:
        raise bad_request("text is too long")
    mode = params.text("parse_mode").lower()
    if text and mode in ("html", "markdown", "markdownv2"):
        raise not_simulated("parse_mode; send entities instead")
    if text and mode not in ("", "none"):
        raise bad_request("unsupported parse_mode")
    entities = params.json(entities_name, "entities") if params.text(entities_name) else None
    text, spans = _rewrite(text, _read_spans(text, entities) if isinstance(entities, list) else [])
    return text, _to_entities(text, _repair(spans)) if spans else NOTHING


def check_url(url: str, what: str) -> str:
    """Checks a URL, and returns it with a scheme. `what` names the URL in the error."""
    scheme = _SCHEME.match(url)
    protocol = scheme[1].lower() if scheme else "http"
    authority = re.split(r"[/?#]", url[scheme.end() :] if scheme else url, maxsplit=1)[0].rpartition("@")[2]
    host, colon, port = (authority, "", "") if authority.endswith("]") else authority.rpartition(":")
    host = host if colon else authority
    if protocol not in ("http", "https", "tg", "ton"):
        problem = "Unsupported URL protocol"
    elif colon and not (re.fullmatch(r"[0-9]{1,5}", port) and 0 < int(port) < 65536):
        problem = "Wrong port number specified in the URL"
    elif not host:
        problem = "URL host is empty"
    elif protocol.startswith("http") and "." not in host and not host.startswith("["):
        problem = "Wrong HTTP URL"
    else:
        return url if scheme else f"http://{url}"
    raise bad_request(f"{what} '{url}' is invalid: {problem}")


def _utf16_offsets(text: str) -> list[int] | range:
    """Lists the UTF-16 offset of each code point, and of the end."""
    if utf16_length(text) == len(text):
        return range(len(text) + 1)
    return list(accumulate((2 if char > "\uffff" else 1 for char in text), initial=0))


def _read_spans(text: str, entities: list[Any]) -> list[_Span]:
    offsets = _utf16_offsets(text)
    spans = []
    for entity in entities:
        fields = _read_fields(entity)
        begin, end = entity["offset"], entity["offset"] + entity["length"]
        if begin < 0 or end < begin:
            raise bad_request("receive an entity with incorrect offset or length")
        if begin > offsets[-1]:
            raise bad_request(f"entity begins after the end of the text at UTF-16 offset {begin}")
        first, last = bisect_left(offsets, begin), bisect_left(offsets, end)
        if offsets[first] != begin:
            at = len(text[:first].encode())
            raise bad_request(f"entity begins in a middle of a UTF-16 symbol at byte offset {at}")
        subject = f"entity beginning at UTF-16 offset {begin}"
        if end > offsets[-1]:
            raise bad_request(f"{subject} ends after the end of the text at UTF-16 offset {end}")
        if offsets[last] != end:
            at = len(text[:last].encode())
            raise bad_request(f"{subject} ends in a middle of a UTF-16 symbol at byte offset {at}")
        spans.append(_Span(first, last, fields))
    if sum(len(span.fields.get("url", "").encode()) for span in spans) > limits.ENTITY_DATA_BYTES:
        raise bad_request("ENTITIES_TOO_LONG")
    return spans


def _read_fields(entity: Any) -> Json:
    if not isinstance(entity, dict):
        raise bad_request("can't parse MessageEntity: expected an Object")
    _require_field(entity, "offset", int)
    _require_field(entity, "length", int)
    kind = _require_field(entity, "type", str)
    if kind not in _KINDS:
        raise bad_request("can't parse MessageEntity: Unsupported type specified")
    fields = {"type": kind}
    if required := _REQUIRED_FIELD.get(kind):
        fields[required[0]] = _require_field(entity, *required)
    if kind == "text_link":
        fields["url"] = check_url(require_utf8(fields["url"]), "entity URL")
    if kind == "pre" and entity.get("language", "") != "":
        fields["language"] = _require_field(entity, "language", str)
    return fields


def _require_field(entity: Json, name: str, kind: type) -> Any:
    if name not in entity:
        raise bad_request(f"can't parse MessageEntity: Can't find field \"{name}\"")
    if type(entity[name]) is not kind:
        raise bad_request(f'can\'t parse MessageEntity: Field "{name}" has the wrong type')
    return entity[name]


def _rewrite(text: str, spans: list[_Span]) -> tuple[str, list[_Span]]:
    returns = [match.start() for match in re.finditer("\r", text)] if spans else []
    text = _CONTROL.sub(" ", text.replace("\r", ""))
    lead = len(text) - len(text.lstrip(" \n"))
    text = text.strip(" \n") if text.strip() else ""

    def move(index: int) -> int:
        return min(max(index - bisect_left(returns, index) - lead, 0), len(text))

    moved = (_Span(move(span.start), move(span.end), span.fields) for span in spans)
    return text, [span for span in moved if span.start < span.end]


def _outermost_first(spans: list[_Span]) -> list[_Span]:
    return sorted(spans, key=lambda span: (span.start, -span.end, span.kind not in _QUOTES))


def _repair(spans: list[_Span]) -> list[_Span]:
    """Drops entities that may not nest, and splits styles so that no two entities partly overlap."""
    spans = _outermost_first(spans)[: limits.ENTITIES]
    kept: list[_Span] = []
    for span in (span for span in spans if span.kind not in _STYLES):
        around = [other for other in kept if other.end > span.start]
        if all(o.kind in _QUOTES and span.kind not in _QUOTES and span.end <= o.end for o in around):
            kept.append(span)
    code = [span for span in kept if span.kind in _CODE]
    for span in (span for span in spans if span.kind in _STYLES):
        edges = {
            edge for other in code + [o for o in kept if span.crosses(o)] for edge in (other.start, other.end)
        }
        cuts = [span.start, *sorted(edge for edge in edges if span.start < edge < span.end), span.end]
        for start, end in pairwise(cuts):
            if not any(other.start <= start and end <= other.end for other in code):
                kept.append(replace(span, start=start, end=end))
        if len(kept) > 4 * limits.ENTITIES:  # Splits can multiply, and Telegram keeps only the first ones.
            break
    return _outermost_first(kept)[: limits.ENTITIES]


def _to_entities(text: str, spans: list[_Span]) -> list[Json]:
    offsets = _utf16_offsets(text)
    entities: list[Json] = freeze(
        [{**s.fields, "offset": offsets[s.start], "length": offsets[s.end] - offsets[s.start]} for s in spans]
    )
    return entities
