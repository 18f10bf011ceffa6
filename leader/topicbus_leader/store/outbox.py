"""Messages that must reach Telegram.

Rows wait in lanes, and each lane is sent in order. A workspace's lane follows it to whatever topic it
has when the row's turn comes; any other lane is a fixed place.
"""

from collections.abc import Sequence
from enum import StrEnum

import msgspec
from msgspec import Struct

from topicbus_leader.model.address import Origin, Place
from topicbus_leader.render.split import split
from topicbus_leader.render.text import Text
from topicbus_shared.db.transaction import Reader, Tx

SIGNAL = "outbox"
USER_SPOKE = "user spoke"  # A signal too: whatever made Telegram refuse may have been put right.
_MAX_REPLIES = 500  # Waiting in one fixed place. Past it, hints are dropped; no answer ever is.


class Button(Struct, frozen=True):
    label: str
    data: str
    style: str | None = None
    beside: bool = False  # In the row of the one before it.


class FileUpload(Struct, frozen=True):
    blob_id: int
    name: str
    as_photo: bool = False


class SendMessage(Struct, frozen=True, tag="send"):
    text: Text
    reply_to: Origin | None = None
    buttons: tuple[Button, ...] = ()
    ref: str | None = None  # Names the message for a later `Resolve`.
    place: Place | None = None  # If set it goes there, and to no workspace's topic.
    upload: FileUpload | None = None  # Then `text` is its caption.
    rich: str | None = None  # Markdown to send in place of `text` and `more`, unless Telegram refuses it.
    more: tuple[Text, ...] = ()


class CloseButtons(Struct, frozen=True, tag="resolve"):
    """Replaces the buttons of the message named `ref` with a line that says what became of them."""

    ref: str
    verdict: str


class RowState(StrEnum):
    PENDING = "pending"
    SENDING = "sending"  # It may have arrived: any further try is a possible repeat.


class OutboxRow(Struct, frozen=True):
    id: int
    lane: str
    state: RowState
    call: SendMessage | CloseButtons


def post(
    tx: Tx,
    lane: str,
    text: Text | str | Sequence[Text],
    *,
    reply_to: Origin | None = None,
    buttons: tuple[Button, ...] = (),
    ref: str | None = None,
) -> None:
    """Queues text, or parts already split, in a workspace's lane. Buttons go under the last part."""
    place = _place_of(lane)
    parts = split(Text() + text) if isinstance(text, Text | str) else text
    for index, part in enumerate(parts):
        is_last = index == len(parts) - 1
        origin = None if index else reply_to
        append(
            tx,
            lane,
            SendMessage(part, origin, buttons, ref, place)
            if is_last
            else SendMessage(part, origin, place=place),
        )


def tell(
    tx: Tx,
    place: Place,
    text: Text | str,
    *,
    reply_to: Origin | None = None,
    buttons: tuple[Button, ...] = (),
    ref: str | None = None,
) -> None:
    """Queues text for a fixed place."""
    if count(tx.db, lane_of(place)) < _MAX_REPLIES:
        post(tx, lane_of(place), text, reply_to=reply_to, buttons=buttons, ref=ref)


def reply(tx: Tx, origin: Origin, text: Text | str) -> None:
    tell(tx, origin.place, text, reply_to=origin)


def lane_of(place: Place) -> str:
    return f"{place.chat_id}:{place.thread_id or ''}"


def _place_of(lane: str) -> Place | None:
    chat_id, is_fixed, thread_id = lane.partition(":")
    return Place(int(chat_id), int(thread_id) if thread_id else None) if is_fixed else None


def append(tx: Tx, lane: str, call: SendMessage | CloseButtons) -> None:
    tx.db.execute("INSERT INTO outbox (lane, body) VALUES (?, ?)", (lane, encode(call)))
    tx.wake(SIGNAL)


def encode(call: SendMessage | CloseButtons) -> bytes:
    return msgspec.msgpack.encode(call)


def decode(body: bytes) -> SendMessage | CloseButtons:
    call: SendMessage | CloseButtons = msgspec.msgpack.decode(body, type=SendMessage | CloseButtons)
    return call


def lanes(db: Reader) -> list[str]:
    """Those with rows. It hops from lane to lane in the index, so a long backlog costs nothing."""
    found: list[str] = []
    query = "SELECT min(lane) FROM outbox WHERE lane > ?"
    while lane := db.execute(query, found[-1:] or [""]).fetchone()[0]:
        found.append(lane)
    return found


def head(db: Reader, lane: str) -> OutboxRow | None:
    row = db.execute("SELECT * FROM outbox WHERE lane = ? ORDER BY id LIMIT 1", (lane,)).fetchone()
    return OutboxRow(row["id"], lane, RowState(row["state"]), decode(row["body"])) if row else None


def count(db: Reader, lane: str) -> int:
    return int(db.execute("SELECT count(*) FROM outbox WHERE lane = ?", (lane,)).fetchone()[0])


def update(tx: Tx, row: OutboxRow) -> None:
    tx.db.execute("UPDATE outbox SET state = ?, body = ? WHERE id = ?", (row.state, encode(row.call), row.id))


def mark_all_sending(tx: Tx) -> None:
    tx.db.execute("UPDATE outbox SET state = ?", (RowState.SENDING,))


def remove(tx: Tx, row: OutboxRow) -> None:
    tx.db.execute("DELETE FROM outbox WHERE id = ?", (row.id,))


def keep_bytes(tx: Tx, data: bytes) -> int:
    return tx.db.execute("INSERT INTO blobs (data) VALUES (?)", (data,)).lastrowid or 0


def kept_bytes(db: Reader, upload: FileUpload) -> bytes:
    return bytes(db.execute("SELECT data FROM blobs WHERE id = ?", (upload.blob_id,)).fetchone()[0])


def drop_bytes(tx: Tx, call: SendMessage | CloseButtons) -> None:
    if isinstance(call, SendMessage) and call.upload is not None:
        tx.db.execute("DELETE FROM blobs WHERE id = ?", (call.upload.blob_id,))


def is_unsent(db: Reader, lane: str, ref: str) -> bool:
    calls = (decode(body) for (body,) in db.execute("SELECT body FROM outbox WHERE lane = ?", (lane,)))
    return any(isinstance(call, SendMessage) and call.ref == ref for call in calls)


def discard(tx: Tx, lane: str) -> None:
    tx.db.execute("DELETE FROM outbox WHERE lane = ?", (lane,))
