"""Sends a file over the bus in chunks, on a connection of its own so that it delays no other message."""

from typing import Protocol

from topicbus_protocol.errors import ProtocolError, RefusalReason
from topicbus_protocol.messages import MAX_FILE_BYTES, Ack, BusMessage, Chunk

_CHUNK_BYTES = 512 * 1024


class Duplex(Protocol):
    """Either end of a connection: a client's `Connection`, or the leader's peer."""

    def send(self, message: BusMessage) -> None: ...

    async def receive(self) -> BusMessage: ...


async def send_bytes(other: Duplex, data: bytes) -> None:
    """Sends `data`, waiting for each chunk's ack. An empty file is one empty chunk."""
    for start in range(0, len(data) or 1, _CHUNK_BYTES):
        other.send(Chunk(data[start : start + _CHUNK_BYTES], last=start + _CHUNK_BYTES >= len(data)))
        if not isinstance(await other.receive(), Ack):
            raise ProtocolError(RefusalReason.UNEXPECTED, "a chunk is answered with an ack")


async def receive_bytes(other: Duplex) -> bytes:
    """Receives chunks up to the last, and acknowledges each."""
    data = bytearray()
    while isinstance(chunk := await other.receive(), Chunk):
        data += chunk.data
        if len(data) > MAX_FILE_BYTES:
            raise ProtocolError(RefusalReason.OVERSIZED, f"a file may have {MAX_FILE_BYTES} bytes")
        other.send(Ack(len(data)))
        if chunk.last:
            return bytes(data)
    raise ProtocolError(RefusalReason.UNEXPECTED, "a file's next chunk was due")
