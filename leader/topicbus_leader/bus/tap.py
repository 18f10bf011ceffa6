"""Shows envelopes and notes to `topicbus tap`. A tap that falls behind misses lines, and is told how many."""

import contextlib
import time
from collections.abc import Callable, Iterator

import msgspec
from msgspec.structs import replace

from topicbus_leader.model.notes import Note, NoteKind
from topicbus_protocol import codec
from topicbus_protocol.envelope import Header
from topicbus_protocol.errors import ProtocolError
from topicbus_protocol.items import (
    DeliveryUnreadable,
    Ended,
    Prompt,
    PromptsReleased,
    QueueCleared,
    StreamItem,
)
from topicbus_protocol.messages import (
    Batch,
    BusMessage,
    Deliveries,
    OpenTap,
    Refused,
    Register,
    TapDropped,
    TapLine,
    TapOutput,
)
from topicbus_shared.base.text import clip, redact

WINDOW = 256  # Lines that a tap may leave unacknowledged.

_HEARTBEATS = ("ping", "pong")
_POLLS = ("getUpdates", "getMe", "getChat")
_INWARD = (NoteKind.UPDATE, NoteKind.CONNECT, NoteKind.DISCONNECT)
_MAX_STRING = 1000
_MAX_LIST = 20
_MAX_PAYLOAD_BYTES = 256 * 1024


def tap_shows(request: OpenTap, line: TapLine, aliases: frozenset[str]) -> bool:
    """Checks a line against a tap's filters. `aliases` are the names by which its peer may be picked."""
    if request.workspaces and aliases.isdisjoint(name.casefold() for name in request.workspaces):
        return False
    if request.prompts and set(request.prompts).isdisjoint(line.prompts):
        return False
    if not request.kinds:
        is_good_poll = (
            line.kind == NoteKind.CALL and not set(line.items).isdisjoint(_POLLS) and not line.refused
        )
        return line.kind not in _HEARTBEATS and not is_good_poll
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

    @property
    def has_listeners(self) -> bool:
        return bool(self._listeners)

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
        line = TapLine(time.time(), direction, peer, kind, epoch, generation, counter, size)
        line = _with_contents(line, message) if message else line
        if refusal:
            line = replace(line, refused=str(refusal))
        self._offer(line, aliases, lambda: msgspec.msgpack.decode(codec.encode(message)) if message else None)

    def show_note(
        self,
        note: Note,
        peer: str,
        aliases: frozenset[str],
        items: tuple[str, ...] = (),
        payload: object = None,
    ) -> None:
        if not self._listeners:
            return
        line = TapLine(
            *(
                time.time(),
                "in" if note.kind in _INWARD else "out",
                peer,
                note.kind,
                None,
                None,
                None,
                0,
                items,
            ),
            refused=note.refused,
            prompts=(note.prompt_id,) if note.prompt_id else (),
            outcome=note.outcome,
            detail=note.detail,
        )
        self._offer(line, aliases, lambda: msgspec.to_builtins(payload, builtin_types=(bytes,)))

    def _offer(self, line: TapLine, aliases: frozenset[str], contents: Callable[[], object]) -> None:
        plain = replace(line, refused=line.refused and clip(redact(line.refused, self._token), _MAX_STRING))

        def with_payload() -> TapLine:
            return replace(plain, payload=self._payload(contents))

        for listener in self._listeners:
            if tap_shows(listener.request, plain, aliases):
                listener.offer(with_payload if listener.request.payloads else lambda: plain)

    def _payload(self, contents: Callable[[], object]) -> object:
        try:
            payload = self._abridged(contents())
        except (msgspec.DecodeError, ValueError, RecursionError):
            return "unreadable"
        return payload if len(msgspec.msgpack.encode(payload)) <= _MAX_PAYLOAD_BYTES else "too large to show"

    def _abridged(self, value: object) -> object:
        match value:
            case dict():
                return {self._abridged(str(key)): self._abridged(item) for key, item in value.items()}
            case list() | tuple():
                return [*map(self._abridged, value[:_MAX_LIST]), *["…"] * (len(value) > _MAX_LIST)]
            case bytes():
                return f"{len(value)} bytes"
            case None | bool() | int() | float():
                return value
            case _:
                return clip(redact(str(value), self._token), _MAX_STRING)


def _with_contents(line: TapLine, message: BusMessage) -> TapLine:
    """Adds the kinds, prompt ids, outcomes and refusals in a message, but no user's or agent's text."""
    contents: list[BusMessage | StreamItem] = [message]
    if isinstance(message, Batch):
        line = replace(line, items=tuple(codec.peek_kind(raw) or "?" for raw in message.items))
        decoder = codec.DELIVERIES if isinstance(message, Deliveries) else codec.REPORTS
        for raw in message.items:
            with contextlib.suppress(ProtocolError):  # Its receiver refuses it, and that has its own line.
                contents.append(decoder.decode(raw))
    outcomes = [each.outcome for each in contents if isinstance(each, Ended)]
    reasons = [each.reason for each in contents if isinstance(each, DeliveryUnreadable)]
    if isinstance(message, Refused):
        reasons.append(f"{message.reason}: {message.detail}")
    return replace(
        line,
        prompts=tuple(dict.fromkeys(prompt_id for each in contents for prompt_id in _prompt_ids(each))),
        outcome=", ".join(outcomes) or None,
        refused="; ".join(reasons) or None,
    )


def _prompt_ids(content: BusMessage | StreamItem) -> tuple[str, ...]:
    if isinstance(content, Prompt):
        return (content.id,)
    if isinstance(content, PromptsReleased):
        return tuple(prompt.id for prompt in content.prompts)
    if isinstance(content, QueueCleared):
        return content.prompt_ids
    prompt_id = getattr(content, "prompt_id", None)
    return (prompt_id,) if prompt_id else ()
