"""Sending a durable stream: in batches, and within a window."""

import asyncio
from collections.abc import Callable, Iterable

from msgspec import Raw

from topicbus_protocol.errors import ProtocolError, RefusalReason
from topicbus_protocol.messages import BATCH_BYTES, MAX_BATCH

WINDOW = 4  # Batches sent and not yet acknowledged.
_BURST = 8  # After a batch of this many, more are surely coming,
_LINGER_S = 0.05  # so the next is given time to fill: each one costs its receiver a sync.

Rows = Callable[[int, int], Iterable[tuple[int, bytes]]]  # (after, limit) -> (seq, encoded item)


def next_batch(rows: Rows, after: int) -> list[Raw]:
    """The items that follow `after` and fit in one envelope."""
    items: list[Raw] = []
    size = 0
    for _, body in rows(after, MAX_BATCH):
        size += len(body)
        if items and size > BATCH_BYTES:
            break
        items.append(Raw(body))
    return items


class StreamSender:
    """Sends one stream over one connection, starting from the receiver's cursor."""

    def __init__(self, rows: Rows, cursor: int, more: asyncio.Event) -> None:
        self._rows = rows
        self._more = more
        self._sent = cursor
        self._batch_ends: list[int] = []

    def acknowledge(self, cursor: int) -> None:
        if cursor > self._sent:
            raise ProtocolError(RefusalReason.OUT_OF_ORDER, f"item {cursor} was never sent")
        self._batch_ends = [end for end in self._batch_ends if end > cursor]
        self._more.set()

    async def run(self, send: Callable[[int, list[Raw]], None]) -> None:
        while True:
            self._more.clear()
            while len(self._batch_ends) < WINDOW and (items := next_batch(self._rows, self._sent)):
                send(self._sent + 1, items)
                self._sent += len(items)
                self._batch_ends.append(self._sent)
                if _BURST <= len(items) < MAX_BATCH:
                    await asyncio.sleep(_LINGER_S)
            await self._more.wait()
