"""The outbox: messages that must reach Telegram.

The rules:

1. A message is queued in the same commit as whatever caused it, so a crash loses both or neither.
2. Rows wait in lanes. A lane's messages are sent in order, one at a time, and no lane waits for another.
3. A workspace's lane is named by its id, and goes to whichever topic the workspace has when a row is sent.
   Any other lane is a fixed place, and holds replies that belong to no workspace.
4. A row is marked `sending` on disk before its call, and deleted after it. Telegram has no idempotency key,
   so a row that is found still marked is sent again, labelled as a possible repeat.
5. A terminal's place has no rows: its messages go to `terminal_feed.py`, as do copies of a workspace's.

This module queues and stores rows. `telegram/sender.py` empties the lanes, `telegram/next_row.py` picks a
lane's next row, and `telegram/send_results.py` decides what each call's result means for its row.
"""

import contextlib
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import BinaryIO

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from topicbus_leader.model.address import Origin, Place
from topicbus_leader.render.notice import notice
from topicbus_leader.render.split import split
from topicbus_leader.render.text import Text
from topicbus_leader.store import chat_upgrades, signals, terminal_feed
from topicbus_shared.db import blobs
from topicbus_shared.db.sql import Row
from topicbus_shared.db.transaction import Reader, Tx

_MAX_ROWS_PER_PLACE = 500  # Past this a fixed place's replies are dropped. A workspace's lane has no limit.


class Button(Struct, frozen=True):
    label: str
    data: str
    style: str | None = None
    beside: bool = False  # It goes in the same row as the button before it.
    is_lasting: bool = False  # It stays when its message's other buttons are closed.


class FileUpload(Struct, frozen=True):
    blob_id: int
    name: str
    as_photo: bool = False


class SendMessage(Struct, frozen=True, tag="send"):
    text: Text  # With an `upload`, this is the caption.
    reply_to: Origin | None = None
    buttons: tuple[Button, ...] = ()  # If `later_parts` are sent, these go under the last.
    ref: str | None = None  # Names the message for a later `CloseButtons`, which edits the last so named.
    place: Place | None = None  # Set in a fixed place's lane, and None in a workspace's.
    upload: FileUpload | None = None
    rich: str | None = None  # Markdown to send in place of the text, unless Telegram refuses it.
    later_parts: tuple[Text, ...] = field(name="more", default=())  # The rest of the text, if `rich` fails.
    is_placeholder: bool = False  # It stands in for a message that Telegram refused.
    # The user's next message replies to this one, and the input field shows this hint. Telegram allows such
    # a message no buttons and no edit.
    reply_hint: str | None = None
    is_agent_post: bool = False  # It has a lower priority, and may be joined with the posts behind it.
    is_silent: bool = False


class CloseButtons(Struct, frozen=True, tag="resolve"):
    """Replaces the buttons of the message named `ref` with a line that says what became of them."""

    ref: str
    verdict: str
    keep: tuple[Button, ...] = ()  # The buttons that the message has from now on, above its lasting ones.
    text: Text | None = None  # Shown in place of the text that the message was sent with.


Outgoing = SendMessage | CloseButtons


class RowState(StrEnum):
    PENDING = "pending"
    SENDING = "sending"  # It may have arrived, so any further try is a possible repeat.


class OutboxRow(Struct, frozen=True):
    id: int
    lane: str
    state: RowState
    outgoing: Outgoing
    turn_id: str | None = None  # The turn in whose trace its sends show.


def post(
    tx: Tx,
    lane: str,
    text: Text | str | Sequence[Text],
    *,
    reply_to: Origin | None = None,
    buttons: tuple[Button, ...] = (),
    ref: str | None = None,
    is_event: bool = False,
) -> None:
    """Queues text in a lane, split into as many messages as it needs. The buttons go under the last one.

    A `str` is the bot's own sentence, and is fitted for the chat by `notice`. A `Text` is sent as it is.
    """
    place = place_of(lane)
    text = notice(text) if isinstance(text, str) else text
    parts = split(text) if isinstance(text, Text) else text
    for index, part in enumerate(parts):
        origin = reply_to if index == 0 else None
        if index == len(parts) - 1:
            append(tx, lane, SendMessage(part, origin, buttons, ref, place), is_event=is_event)
        else:
            append(tx, lane, SendMessage(part, origin, place=place), is_event=is_event)


def post_to_place(
    tx: Tx,
    place: Place,
    text: Text | str,
    *,
    reply_to: Origin | None = None,
    buttons: tuple[Button, ...] = (),
    ref: str | None = None,
) -> None:
    if has_room(tx.db, place):
        post(tx, lane_of(place), text, reply_to=reply_to, buttons=buttons, ref=ref)


def has_room(db: Reader, place: Place) -> bool:
    return count(db, lane_of(place)) < _MAX_ROWS_PER_PLACE


def reply(tx: Tx, origin: Origin, text: Text | str, buttons: tuple[Button, ...] = ()) -> None:
    """Queues a reply to a user's message, in the place where that was written."""
    post_to_place(tx, origin.place, text, reply_to=origin, buttons=buttons)


def append(tx: Tx, lane: str, outgoing: Outgoing, *, is_event: bool = False) -> None:
    """Queues one row. With `is_event`, terminals get no copy, since an event tells them the same."""
    place = place_of(lane)
    if place and place.is_terminal:
        _add_to_feed(tx, lane, outgoing, is_only_copy=True)
        return
    if place is None and not is_event:
        show_in_terminals(tx, lane, outgoing)
    # A dialog or a prompt can still name a group that has become a supergroup since.
    if place and (chat_id := chat_upgrades.current_id(tx.db, place.chat_id)) != place.chat_id:
        place = Place(chat_id, None)
        lane, outgoing = lane_of(place), _addressed_to(place, outgoing)
    tx.db.execute("INSERT INTO outbox (lane, body) VALUES (?, ?)", (lane, encode(outgoing)))
    tx.wake(signals.OUTBOX)
    tx.wake(signals.lane(lane))


def show_in_terminals(tx: Tx, workspace_id: str, outgoing: Outgoing) -> None:
    """Shows a message in the terminals that are attached to this workspace, and not in its topic."""
    if terminal_feed.is_attached(tx.db, workspace_id):
        _add_to_feed(tx, workspace_id, outgoing, is_only_copy=False)


@contextlib.contextmanager
def for_turn(tx: Tx, turn_id: str) -> Iterator[None]:
    """Marks the rows that the block queues as this turn's."""
    newest = tx.db.execute("SELECT coalesce(max(id), 0) FROM outbox").fetchone()[0]
    yield
    tx.db.execute("UPDATE outbox SET turn_id = ? WHERE id > ? AND turn_id IS NULL", (turn_id, newest))


def lane_of(place: Place) -> str:
    return f"{place.chat_id}:{place.thread_id or ''}"


def place_of(lane: str) -> Place | None:
    """Finds the place of a fixed lane. A workspace's lane has none."""
    chat_id, is_fixed, thread_id = lane.partition(":")
    return Place(int(chat_id), int(thread_id) if thread_id else None) if is_fixed else None


def encode(outgoing: Outgoing) -> bytes:
    return msgspec.msgpack.encode(outgoing)


def decode(body: bytes) -> Outgoing:
    outgoing: Outgoing = msgspec.msgpack.decode(body, type=Outgoing)
    return outgoing


def lanes(db: Reader) -> list[str]:
    """Lists the lanes that have rows. It hops from lane to lane in the index, so a backlog costs nothing."""
    found: list[str] = []
    query = "SELECT min(lane) FROM outbox WHERE lane > ?"
    while lane := db.execute(query, found[-1:] or [""]).fetchone()[0]:
        found.append(lane)
    return found


def rows(db: Reader, lane: str, after: int = 0) -> Iterator[OutboxRow]:
    """Reads a lane in order, one query for each row, so that a reader may stop early or write meanwhile."""
    query = "SELECT * FROM outbox WHERE lane = ? AND id > ? ORDER BY id LIMIT 1"
    while row := db.execute(query, (lane, after)).fetchone():
        after = row["id"]
        yield _decode_row(row)


def first_row(db: Reader, lane: str) -> OutboxRow | None:
    return next(rows(db, lane), None)


def last_id(db: Reader, lane: str) -> int:
    return int(db.execute("SELECT max(id) FROM outbox WHERE lane = ?", (lane,)).fetchone()[0] or 0)


def get(db: Reader, row_id: int) -> OutboxRow | None:
    row = db.execute("SELECT * FROM outbox WHERE id = ?", (row_id,)).fetchone()
    return _decode_row(row) if row else None


def count_for_turn(db: Reader, turn_id: str) -> int:
    return int(db.execute("SELECT count(*) FROM outbox WHERE turn_id = ?", (turn_id,)).fetchone()[0])


def count(db: Reader, lane: str) -> int:
    return int(db.execute("SELECT count(*) FROM outbox WHERE lane = ?", (lane,)).fetchone()[0])


def unsent(db: Reader, lane: str, ref: str) -> list[OutboxRow]:
    """Lists the lane's messages that have this `ref`."""
    every = map(_decode_row, db.execute("SELECT * FROM outbox WHERE lane = ? ORDER BY id", (lane,)))
    return [row for row in every if isinstance(row.outgoing, SendMessage) and row.outgoing.ref == ref]


def save(tx: Tx, row: OutboxRow) -> None:
    query = "UPDATE outbox SET state = ?, body = ? WHERE id = ?"
    tx.db.execute(query, (row.state, encode(row.outgoing), row.id))


def mark_all_sending(tx: Tx) -> None:
    tx.db.execute("UPDATE outbox SET state = ?", (RowState.SENDING,))


def remove(tx: Tx, row: OutboxRow) -> None:
    tx.db.execute("DELETE FROM outbox WHERE id = ?", (row.id,))


def discard_lane(tx: Tx, lane: str) -> None:
    for row in rows(tx.db, lane):
        delete_upload(tx, row.outgoing)
    tx.db.execute("DELETE FROM outbox WHERE lane = ?", (lane,))


def move_lane(tx: Tx, old: Place, new: Place) -> None:
    """Readdresses a fixed place's rows, which keep their order. None of them may be in flight."""
    for row in rows(tx.db, lane_of(old)):
        values = (lane_of(new), encode(_addressed_to(new, row.outgoing)), row.id)
        tx.db.execute("UPDATE outbox SET lane = ?, body = ? WHERE id = ?", values)
    tx.wake(signals.OUTBOX)


def store_upload(tx: Tx, name: str, data: bytes, *, as_photo: bool = False) -> FileUpload:
    """Stores a file's bytes apart from its row, which is rewritten at every try."""
    return FileUpload(blobs.add(tx.db, data), name, as_photo)


def store_large_upload(tx: Tx, name: str, file: BinaryIO, size: int, *, as_photo: bool) -> FileUpload:
    """Stores an open file of `size` bytes, from its start."""
    return FileUpload(blobs.add_file(tx.db, file, size), name, as_photo)


def has_upload(db: Reader, upload: FileUpload) -> bool:
    return db.execute("SELECT 1 FROM blobs WHERE id = ?", (upload.blob_id,)).fetchone() is not None


def upload_size(db: Reader, upload: FileUpload) -> int:
    row = db.execute("SELECT length(data) FROM blobs WHERE id = ?", (upload.blob_id,)).fetchone()
    return int(row[0]) if row else 0


def upload_pieces(db: Reader, upload: FileUpload) -> Iterator[bytes]:
    """Reads a file piece by piece. No read stays open, since that would hide new commits from `db`."""
    for start in range(0, upload_size(db, upload), blobs.PIECE_BYTES):
        yield blobs.read_piece(db, upload.blob_id, start)


def delete_upload(tx: Tx, outgoing: Outgoing) -> None:
    if (blob_id := _blob_id(outgoing)) is not None and not terminal_feed.take_over_blob(tx, blob_id):
        tx.db.execute("DELETE FROM blobs WHERE id = ?", (blob_id,))


def _blob_id(outgoing: Outgoing) -> int | None:
    return outgoing.upload.blob_id if isinstance(outgoing, SendMessage) and outgoing.upload else None


def _add_to_feed(tx: Tx, lane: str, outgoing: Outgoing, *, is_only_copy: bool) -> None:
    terminal_feed.add(tx, lane, encode(outgoing), _blob_id(outgoing), owns_blob=is_only_copy)


def _addressed_to(place: Place, outgoing: Outgoing) -> Outgoing:
    return replace(outgoing, place=place) if isinstance(outgoing, SendMessage) else outgoing


def _decode_row(row: Row) -> OutboxRow:
    return OutboxRow(row["id"], row["lane"], RowState(row["state"]), decode(row["body"]), row["turn_id"])
