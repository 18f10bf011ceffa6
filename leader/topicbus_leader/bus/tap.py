"""Showing envelopes to taps. One that falls behind misses lines, and is told how many."""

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


def tap_shows(wish: OpenTap, sighting: TapLine, aliases: frozenset[str]) -> bool:
    if wish.workspaces and aliases.isdisjoint(name.casefold() for name in wish.workspaces):
        return False
    if not wish.kinds:
        return sighting.kind not in _HEARTBEATS
    kinds = {sighting.kind, *sighting.items, *(["refused"] if sighting.refused else [])}
    return not kinds.isdisjoint(wish.kinds)


class TapListener:
    def __init__(self, wish: OpenTap, send: Callable[[BusMessage], None]) -> None:
        self.wish = wish
        self._send = send
        self._sent = self._acked = self._dropped = 0

    def offer(self, line: Callable[[], TapLine]) -> None:
        if self._sent - self._acked >= WINDOW:
            self._dropped += 1
        else:
            self._sent += 1
            self._send(TapOutput(line()))

    def acknowledge(self, lines: int) -> None:
        self._acked = min(lines, self._sent)
        if self._dropped:
            self._send(TapDropped(self._dropped))
            self._dropped = 0


class Taps:
    def __init__(self, token: str) -> None:
        self._token = token
        self._listeners: list[TapListener] = []

    @contextlib.contextmanager
    def listening(self, wish: OpenTap, send: Callable[[BusMessage], None]) -> Iterator[TapListener]:
        self._listeners.append(listener := TapListener(wish, send))
        try:
            yield listener
        finally:
            self._listeners.remove(listener)

    def see(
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
        bare = TapLine(time.time(), direction, peer, kind, epoch, generation, counter, size, items, refused)

        def full() -> TapLine:
            return msgspec.structs.replace(bare, payload=self._payload(message))

        for listener in self._listeners:
            if tap_shows(listener.wish, bare, aliases):
                listener.offer(full if listener.wish.payloads else lambda: bare)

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
                return {self._abridged(str(key)): self._abridged(each) for key, each in value.items()}
            case list():
                return [*map(self._abridged, value[:_MAX_LIST]), *["…"] * (len(value) > _MAX_LIST)]
            case bytes():
                return f"{len(value)} bytes"
            case None | bool() | int() | float():
                return value
        return clip(redact(str(value), self._token), _MAX_STRING)
