"""What both ends of a durable stream do: send within a window, and skip what was already taken."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from msgspec import Raw

from topicbus_protocol.errors import ProtocolError, Reason
from topicbus_protocol.messages import MAX_BATCH, Batch

if TYPE_CHECKING:
    import asyncio

WINDOW = 4  # Batches sent and not yet acknowledged.
BATCH_BYTES = 1024 * 1024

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


def unseen(batch: Batch, cursor: int) -> list[tuple[int, Raw]]:
    """The numbered items past `cursor`. A resent one is passed over; a gap is refused."""
    if batch.first > cursor + 1:
        raise ProtocolError(Reason.OUT_OF_ORDER, f"item {batch.first} does not follow {cursor}")
    return [(seq, item) for seq, item in enumerate(batch.items, batch.first) if seq > cursor]


class StreamSender:
    """Sends one stream over one connection, starting from the receiver's cursor."""

    def __init__(self, rows: Rows, cursor: int, more: "asyncio.Event") -> None:
        self._rows = rows
        self._more = more
        self._sent = cursor
        self._batch_ends: list[int] = []

    def acknowledge(self, cursor: int) -> None:
        if cursor > self._sent:
            raise ProtocolError(Reason.OUT_OF_ORDER, f"item {cursor} was never sent")
        self._batch_ends = [end for end in self._batch_ends if end > cursor]
        self._more.set()

    async def run(self, send: Callable[[int, list[Raw]], None]) -> None:
        while True:
            self._more.clear()
            while len(self._batch_ends) < WINDOW and (items := next_batch(self._rows, self._sent)):
                send(self._sent + 1, items)
                self._sent += len(items)
                self._batch_ends.append(self._sent)
            await self._more.wait()
