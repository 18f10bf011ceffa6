"""The sending end of a durable stream: deliveries from the leader, or reports from a follower.

Rules:

1. Numbering. The sender commits each item with the next number, from 1, before it sends it. A batch holds
   consecutive items and gives the number of its first.
2. Cursors. The receiver's cursor is the number of the last item that it has committed. It commits a batch
   together with the new cursor, and only then sends that cursor in an `Ack`. The sender keeps each item
   until then.
3. Window. At most `WINDOW` batches are unacknowledged, so a slow receiver's backlog stays on the sender's
   disk and not in anyone's memory.
4. Resending. Nothing is resent within a connection, which keeps order and ends on any fault. Each new
   connection starts from the receiver's cursor. The receiver skips what it already has and refuses a gap
   (`Batch.unseen`), so every item takes effect once, in order.

How it works: a `StreamSender` lives for one connection and stores nothing. It reads the items after the
last one that it sent, until there are none or the window is full. Then it waits on one event, which both a
commit of new items and an acknowledgement set. Its caller reads the acks and drops acknowledged items.
"""

import asyncio
from collections.abc import Callable, Iterable

from msgspec import Raw

from topicbus_protocol.errors import ProtocolError, RefusalReason
from topicbus_protocol.messages import BATCH_BYTES, MAX_BATCH

WINDOW = 4  # Batches sent and not yet acknowledged.
# Each batch costs its receiver a sync. One this large suggests a burst, so the next is given time to fill.
_BURST_ITEMS = 8
_LINGER_S = 0.1

Rows = Callable[[int, int], Iterable[tuple[int, bytes]]]  # (after, limit) -> (seq, encoded item)


def next_batch(rows: Rows, after: int) -> list[Raw]:
    """Reads the items that follow number `after`, as many as fit in one batch."""
    items: list[Raw] = []
    size = 0
    for _, body in rows(after, MAX_BATCH):
        size += len(body)
        if items and size > BATCH_BYTES:
            break
        items.append(Raw(body))
    return items


class StreamSender:
    """Owns one connection's progress in one stream: the last item sent, and the batches in flight."""

    def __init__(self, rows: Rows, cursor: int, wakeup: asyncio.Event) -> None:
        """Starts after the receiver's `cursor`. `wakeup` is the signal that new items have committed."""
        self._read_rows = rows
        self._wakeup = wakeup
        self._last_sent = cursor
        self._batch_ends: list[int] = []  # The last number of each unacknowledged batch.

    def acknowledge(self, cursor: int) -> None:
        """Frees the window of the batches that the receiver's `cursor` covers."""
        if cursor > self._last_sent:
            raise ProtocolError(RefusalReason.OUT_OF_ORDER, f"item {cursor} was never sent")
        self._batch_ends = [end for end in self._batch_ends if end > cursor]
        self._wakeup.set()

    async def run(self, send: Callable[[int, list[Raw]], None]) -> None:
        """Sends batches until cancelled, each as `send(number of the first item, items)`."""
        while True:
            self._wakeup.clear()
            while len(self._batch_ends) < WINDOW and (items := next_batch(self._read_rows, self._last_sent)):
                send(self._last_sent + 1, items)
                self._last_sent += len(items)
                self._batch_ends.append(self._last_sent)
                if _BURST_ITEMS <= len(items) < MAX_BATCH:
                    await asyncio.sleep(_LINGER_S)
            await self._wakeup.wait()
