"""Signed envelopes: a header, a body and an HMAC over both, verified before anything is parsed."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from cryptography.hazmat.primitives import constant_time, hashes, hmac

from topicbus_protocol.errors import ProtocolError, RefusalReason

MARK = b"envelope"
MAX_BODY_BYTES = 4 * 1024 * 1024

_HEADER = struct.Struct(">QQQ")


class Header(NamedTuple):
    epoch: int
    generation: int
    counter: int


def sign(key: bytes, frames: Sequence[bytes]) -> bytes:
    """Computes the HMAC of these frames."""
    mac = hmac.HMAC(key, hashes.SHA256())
    for frame in frames:
        # The length keeps bytes from being shifted between neighbouring frames.
        mac.update(len(frame).to_bytes(8, "big"))
        mac.update(frame)
    return mac.finalize()


def is_signed(key: bytes, frames: Sequence[bytes]) -> bool:
    """Checks that the last frame is the HMAC of those before it."""
    return constant_time.bytes_eq(sign(key, frames[:-1]), frames[-1])


class Channel:
    """One end of a connection after its handshake. It owns each direction's key and counter."""

    def __init__(self, send_key: bytes, receive_key: bytes, epoch: int) -> None:
        self._send_key = send_key
        self._receive_key = receive_key
        self.received = 0
        self.sent = 0
        self.epoch = epoch
        self.generation = 0  # Until a registration gives it one.

    def seal(self, body: bytes) -> list[bytes]:
        """Wraps a body in a signed envelope with the next counter."""
        _require_size(body)
        self.sent += 1
        frames = [MARK, _HEADER.pack(self.epoch, self.generation, self.sent), body]
        return [*frames, sign(self._send_key, frames)]

    def open(self, frames: Sequence[bytes]) -> tuple[Header, bytes]:
        """Verifies an envelope's signature and counter. One that fails leaves the channel as it was."""
        if len(frames) != 4 or frames[0] != MARK or len(frames[1]) != _HEADER.size:
            raise ProtocolError(RefusalReason.MALFORMED, "not an envelope")
        _require_size(frames[2])
        if not is_signed(self._receive_key, frames):
            raise ProtocolError(
                RefusalReason.BAD_SIGNATURE, "the envelope was altered or signed with another key"
            )
        header = Header(*_HEADER.unpack(frames[1]))
        if header.counter <= self.received:
            raise ProtocolError(
                RefusalReason.REPLAYED, f"counter {header.counter} is not above {self.received}"
            )
        self.received = header.counter
        return header, frames[2]

    def require_current(self, header: Header) -> None:
        """Refuses an envelope that was meant for another leader or another registration."""
        if header.epoch != self.epoch:
            raise ProtocolError(RefusalReason.STALE_EPOCH, f"epoch {header.epoch} is not {self.epoch}")
        if header.generation != self.generation:
            detail = f"generation {header.generation} is not {self.generation}"
            raise ProtocolError(RefusalReason.STALE_GENERATION, detail)


def _require_size(body: bytes) -> None:
    if len(body) > MAX_BODY_BYTES:
        raise ProtocolError(
            RefusalReason.OVERSIZED, f"{len(body)} bytes is over the limit of {MAX_BODY_BYTES}"
        )
