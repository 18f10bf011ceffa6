"""Shows envelopes to `topicbus tap`. A tap that falls behind misses lines, and is told how many."""

import contextlib
import time
from collections.abc import Callable, Iterator

import msgspec

from topicbus_protocol import codec
from topicbus_protocol.envelope import Header
from topicbus_protocol.errors import ProtocolError
from topicbus_protocol.messages import Batch, BusMessage, OpenTap, Register, TapDropped, TapLine, TapOutput
from topicbus_shared.base.text import clip, redact

WINDOW = 256  # Lines that a tap may leave unacknowledged.

_HEARTBEATS = ("ping", "pong")
_MAX_STRING = 1000
_MAX_LIST = 20
_MAX_PAYLOAD_BYTES = 256 * 1024


def tap_shows(request: OpenTap, line: TapLine, aliases: frozenset[str]) -> bool:
    """Checks a line against a tap's filters. `aliases` are the names by which its peer may be picked."""
    if request.workspaces and aliases.isdisjoint(name.casefold() for name in request.workspaces):
        return False
    if not request.kinds:
        return line.kind not in _HEARTBEATS
    kinds = {line.kind, *line.items, *(["refused"] if line.refused else [])}
    return not kinds.isdisjoint(request.kinds)


class TapListener:
    """One tap. It owns the counts of lines that were sent, acknowledged and dropped."""

    def __init__(self, request: OpenTap, send: Callable[[BusMessage], None]) -> None:
        self.request = request
        self._send = send
        self._sent = self._acked = self._dropped = 0

    def offer(self, make_line: Callable[[], TapLine]) -> None:
        if self._sent - self._acked >= WINDOW:
            self._dropped += 1
        else:
            self._sent += 1
            self._send(TapOutput(make_line()))

    def acknowledge(self, lines: int) -> None:
        self._acked = min(lines, self._sent)
        if self._dropped:
            self._send(TapDropped(self._dropped))
            self._dropped = 0


class Taps:
    """Owns the list of taps, and keeps the token and large payloads out of what they are shown."""

    def __init__(self, token: str) -> None:
        self._token = token
        self._listeners: list[TapListener] = []

    @contextlib.contextmanager
    def listening(self, request: OpenTap, send: Callable[[BusMessage], None]) -> Iterator[TapListener]:
        self._listeners.append(listener := TapListener(request, send))
        try:
            yield listener
        finally:
            self._listeners.remove(listener)

    def show(
        self,
        direction: str,
        peer: str,
        aliases: frozenset[str],
        header: Header | None,
        size: int,
        message: BusMessage | None,
        refusal: ProtocolError | None = None,
    ) -> None:
        if not self._listeners:
            return
        if isinstance(message, Register):  # The peer gets its name only once this is accepted.
            aliases |= {message.name.casefold()}
        epoch, generation, counter = header or (None, None, None)
        kind = codec.kind_of(message) if message else "unread"
        items = (
            tuple(codec.peek_kind(raw) or "?" for raw in message.items) if isinstance(message, Batch) else ()
        )
        refused = redact(str(refusal), self._token) if refusal else None
        plain = TapLine(time.time(), direction, peer, kind, epoch, generation, counter, size, items, refused)

        def with_payload() -> TapLine:
            return msgspec.structs.replace(plain, payload=self._payload(message))

        for listener in self._listeners:
            if tap_shows(listener.request, plain, aliases):
                listener.offer(with_payload if listener.request.payloads else lambda: plain)

    def _payload(self, message: BusMessage | None) -> object:
        if message is None:
            return None
        try:
            payload = self._abridged(msgspec.msgpack.decode(codec.encode(message)))
        except (msgspec.DecodeError, ValueError, RecursionError):
            return "unreadable"
        return payload if len(msgspec.msgpack.encode(payload)) <= _MAX_PAYLOAD_BYTES else "too large to show"

    def _abridged(self, value: object) -> object:
        match value:
            case dict():
                return {self._abridged(str(key)): self._abridged(item) for key, item in value.items()}
            case list():
                return [*map(self._abridged, value[:_MAX_LIST]), *["…"] * (len(value) > _MAX_LIST)]
            case bytes():
                return f"{len(value)} bytes"
            case None | bool() | int() | float():
                return value
            case _:
                return clip(redact(str(value), self._token), _MAX_STRING)
