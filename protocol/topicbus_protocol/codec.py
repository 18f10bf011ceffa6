"""Messages and items to and from MessagePack. Decoding raises `ProtocolError` and nothing else."""

from typing import Any, Generic, TypeVar, get_args

import msgspec

from topicbus_protocol.errors import ProtocolError, RefusalReason
from topicbus_protocol.items import Delivery, Report, StreamItem
from topicbus_protocol.messages import BaseMessage, BusMessage
from topicbus_protocol.nil_fields import without_nil_fields

T = TypeVar("T")

# What hostile bytes can raise: bad UTF-8 is a ValueError, and deep nesting a RecursionError.
_DECODE_ERRORS = (msgspec.DecodeError, ValueError, OverflowError, RecursionError)


class _TagOnly(msgspec.Struct):
    kind: str


def encode(value: BaseMessage | StreamItem) -> bytes:
    return msgspec.msgpack.encode(value)


def kind_of(value: BaseMessage | StreamItem | type[BaseMessage]) -> str:
    """Gives the tag that names a message or item on the wire."""
    return str(value.__struct_config__.tag)


def peek_kind(data: bytes | msgspec.Raw) -> str | None:
    """Reads only the tag of an encoded message or item. Returns None if it has none."""
    try:
        return msgspec.msgpack.decode(data, type=_TagOnly).kind[:40]
    except _DECODE_ERRORS:
        return None


class Decoder(Generic[T]):
    """Decodes the members of one tagged union, and tells an unknown kind from a malformed one."""

    def __init__(self, union: Any) -> None:
        self._decoder: msgspec.msgpack.Decoder[T] = msgspec.msgpack.Decoder(union)
        self._members = {kind_of(member): member for member in get_args(union)}
        self.kinds = frozenset(self._members)

    def decode(self, data: bytes | msgspec.Raw) -> T:
        try:
            return self._decode(data)
        except _DECODE_ERRORS as error:
            kind = peek_kind(data)
            if kind is not None and kind not in self.kinds:
                raise ProtocolError(
                    RefusalReason.UNKNOWN_KIND, f"this build does not know {kind!r}"
                ) from None
            raise ProtocolError(RefusalReason.MALFORMED, str(error)[:200]) from None

    def _decode(self, data: bytes | msgspec.Raw) -> T:
        try:
            return self._decoder.decode(data)
        except msgspec.ValidationError:
            # Many languages write an unset field as nil. Only a body that has failed pays for this.
            member = self._members.get(peek_kind(data) or "")
            if member is None:
                raise
        return self._decoder.decode(without_nil_fields(data, member))


MESSAGES: Decoder[BusMessage] = Decoder(BusMessage)
DELIVERIES: Decoder[Delivery] = Decoder(Delivery)
REPORTS: Decoder[Report] = Decoder(Report)
