"""Sends a file over the bus in chunks, on a connection of its own so that it delays no other message."""

from collections.abc import AsyncIterator
from typing import Protocol

from topicbus_protocol.errors import ProtocolError, RefusalReason
from topicbus_protocol.messages import MAX_FILE_BYTES, Ack, BusMessage, Chunk
from topicbus_shared.base.crash import crash_point

_CHUNK_BYTES = 512 * 1024


class Duplex(Protocol):
    """Either end of a connection: a client's `Connection`, or the leader's peer."""

    def send(self, message: BusMessage) -> None: ...

    async def receive(self) -> BusMessage: ...


class ChunkSender:
    """Owns the bytes of one outgoing file that do not fill a chunk yet."""

    def __init__(self, other: Duplex) -> None:
        self._other = other
        self._unsent = bytearray()

    async def write(self, data: bytes) -> None:
        """Sends the file's next bytes, waiting for each chunk's ack."""
        for start in range(0, len(data), _CHUNK_BYTES):
            self._unsent += data[start : start + _CHUNK_BYTES]
            if len(self._unsent) > _CHUNK_BYTES:
                await self._send_chunk(last=False)

    async def finish(self) -> None:
        """Sends the last chunk. An empty file is one empty chunk."""
        await self._send_chunk(last=True)

    async def _send_chunk(self, *, last: bool) -> None:
        self._other.send(Chunk(bytes(self._unsent[:_CHUNK_BYTES]), last))
        del self._unsent[:_CHUNK_BYTES]
        if not isinstance(await self._other.receive(), Ack):
            raise ProtocolError(RefusalReason.UNEXPECTED, "a chunk is answered with an ack")


async def send_bytes(other: Duplex, data: bytes) -> None:
    sender = ChunkSender(other)
    await sender.write(data)
    await sender.finish()


async def receive_chunks(other: Duplex) -> AsyncIterator[bytes]:
    """Yields each chunk up to the last, and acknowledges it when the caller asks for the next."""
    size = 0
    while isinstance(chunk := await other.receive(), Chunk):
        size += len(chunk.data)
        if size > MAX_FILE_BYTES:
            raise ProtocolError(RefusalReason.OVERSIZED, f"a file may have {MAX_FILE_BYTES} bytes")
        crash_point("file.chunk", "before")
        yield chunk.data
        crash_point("file.chunk", "after")
        other.send(Ack(size))
        if chunk.last:
            return
    raise ProtocolError(RefusalReason.UNEXPECTED, "a file's next chunk was due")


async def receive_bytes(other: Duplex) -> bytes:
    return b"".join([data async for data in receive_chunks(other)])
