"""Messages that must reach Telegram, and a record of those that did.

Rows wait in lanes, and each lane is sent in order. A workspace's lane follows it to whatever topic it
has when the row's turn comes; any other lane is a fixed place.
"""

from collections.abc import Iterable, Sequence
from enum import StrEnum

import msgspec
from msgspec import Struct

from topicbus_leader.telegram.places import Origin, Place
from topicbus_leader.telegram.splitting import split
from topicbus_leader.telegram.text import Text
from topicbus_shared.transaction import Reader, Tx

SIGNAL = "outbox"
USER_SPOKE = "user spoke"  # A signal too: whatever made Telegram refuse may have been put right.
_MAX_REPLIES = 500  # Waiting in one fixed place. Past it, hints are dropped; no answer ever is.


class Button(Struct, frozen=True):
    label: str
    data: str
    style: str | None = None
    beside: bool = False  # In the row of the one before it.


class Upload(Struct, frozen=True):
    blob_id: int
    name: str
    as_photo: bool = False


class Send(Struct, frozen=True, tag="send"):
    text: Text
    reply_to: Origin | None = None
    buttons: tuple[Button, ...] = ()
    ref: str | None = None  # Names the message for a later `Settle`.
    place: Place | None = None  # If set it goes there, and to no workspace's topic.
    upload: Upload | None = None  # Then `text` is its caption.
    rich: str | None = None  # Markdown to send in place of `text` and `more`, unless Telegram refuses it.
    more: tuple[Text, ...] = ()


class Settle(Struct, frozen=True, tag="settle"):
    """Replaces the buttons of the message named `ref` with a line that says what became of them."""

    ref: str
    verdict: str


class State(StrEnum):
    PENDING = "pending"
    SENDING = "sending"  # It may have arrived: any further try is a possible repeat.


class Row(Struct, frozen=True):
    id: int
    lane: str
    state: State
    call: Send | Settle


class Posted(Struct, frozen=True):
    chat_id: int
    message_id: int
    text: Text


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
            tx, lane, Send(part, origin, buttons, ref, place) if is_last else Send(part, origin, place=place)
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


def append(tx: Tx, lane: str, call: Send | Settle) -> None:
    tx.db.execute("INSERT INTO outbox (lane, body) VALUES (?, ?)", (lane, encode(call)))
    tx.wake(SIGNAL)


def encode(call: Send | Settle) -> bytes:
    return msgspec.msgpack.encode(call)


def decode(body: bytes) -> Send | Settle:
    call: Send | Settle = msgspec.msgpack.decode(body, type=Send | Settle)
    return call


def lanes(db: Reader) -> list[str]:
    """Those with rows. It hops from lane to lane in the index, so a long backlog costs nothing."""
    found: list[str] = []
    while lane := db.execute("SELECT min(lane) FROM outbox WHERE lane > ?", (found[-1:] or [""])).fetchone()[
        0
    ]:
        found.append(lane)
    return found


def head(db: Reader, lane: str) -> Row | None:
    row = db.execute("SELECT * FROM outbox WHERE lane = ? ORDER BY id LIMIT 1", (lane,)).fetchone()
    return Row(row["id"], lane, State(row["state"]), decode(row["body"])) if row else None


def count(db: Reader, lane: str) -> int:
    return int(db.execute("SELECT count(*) FROM outbox WHERE lane = ?", (lane,)).fetchone()[0])


def update(tx: Tx, row: Row) -> None:
    tx.db.execute("UPDATE outbox SET state = ?, body = ? WHERE id = ?", (row.state, encode(row.call), row.id))


def mark_all_sending(tx: Tx) -> None:
    tx.db.execute("UPDATE outbox SET state = ?", (State.SENDING,))


def remove(tx: Tx, row: Row) -> None:
    tx.db.execute("DELETE FROM outbox WHERE id = ?", (row.id,))


def record(tx: Tx, chat_id: int, message_id: int, workspace_id: str | None, send: Send | None = None) -> None:
    """Notes whose message this is, since reactions and old buttons name no topic."""
    ref, body = (send.ref, msgspec.msgpack.encode(send.text)) if send and send.ref else (None, None)
    values = (chat_id, message_id, workspace_id, tx.now, ref, body)
    tx.db.execute("INSERT OR REPLACE INTO messages VALUES (?, ?, ?, ?, ?, ?, NULL)", values)


def record_prompts(tx: Tx, messages: Iterable[tuple[int, int, str, str]]) -> None:
    """The same for the user's: each one's chat, its id, and the workspace and turn that it went to."""
    query = "REPLACE INTO messages (at, chat_id, message_id, workspace_id, turn_id) VALUES (?, ?, ?, ?, ?)"
    tx.db.executemany(query, [(tx.now, *message) for message in messages])


def posted(db: Reader, ref: str) -> Posted | None:
    row = db.execute(
        "SELECT chat_id, message_id, body FROM messages WHERE ref = ? ORDER BY at DESC", (ref,)
    ).fetchone()
    return Posted(row[0], row[1], msgspec.msgpack.decode(row[2], type=Text)) if row else None


def owner_of(db: Reader, chat_id: int, message_id: int) -> str | None:
    query = "SELECT workspace_id FROM messages WHERE chat_id = ? AND message_id = ?"
    row = db.execute(query, (chat_id, message_id)).fetchone()
    return row[0] if row else None


def turn_of(db: Reader, chat_id: int, message_id: int) -> str | None:
    """The id of the prompt that a user's message became."""
    query = "SELECT turn_id FROM messages WHERE chat_id = ? AND message_id = ?"
    row = db.execute(query, (chat_id, message_id)).fetchone()
    return row[0] if row else None


def newest(db: Reader, chat_id: int) -> int | None:
    found: int | None = db.execute(
        "SELECT max(message_id) FROM messages WHERE chat_id = ?", (chat_id,)
    ).fetchone()[0]
    return found


def pieces_of(db: Reader, turn_id: str) -> int:
    return int(db.execute("SELECT count(*) FROM messages WHERE turn_id = ?", (turn_id,)).fetchone()[0])


def ref_of(db: Reader, chat_id: int, message_id: int) -> str | None:
    row = db.execute(
        "SELECT ref FROM messages WHERE chat_id = ? AND message_id = ?", (chat_id, message_id)
    ).fetchone()
    return row[0] if row else None


def keep_bytes(tx: Tx, data: bytes) -> int:
    return tx.db.execute("INSERT INTO blobs (data) VALUES (?)", (data,)).lastrowid or 0


def kept_bytes(db: Reader, upload: Upload) -> bytes:
    return bytes(db.execute("SELECT data FROM blobs WHERE id = ?", (upload.blob_id,)).fetchone()[0])


def drop_bytes(tx: Tx, call: Send | Settle) -> None:
    if isinstance(call, Send) and call.upload is not None:
        tx.db.execute("DELETE FROM blobs WHERE id = ?", (call.upload.blob_id,))


def is_unsent(db: Reader, lane: str, ref: str) -> bool:
    calls = (decode(body) for (body,) in db.execute("SELECT body FROM outbox WHERE lane = ?", (lane,)))
    return any(isinstance(call, Send) and call.ref == ref for call in calls)


def discard(tx: Tx, lane: str) -> None:
    tx.db.execute("DELETE FROM outbox WHERE lane = ?", (lane,))


def prune(tx: Tx, before: float) -> bool:
    """Some of the old records. Returns whether there may be more."""
    old = "SELECT chat_id, message_id FROM messages WHERE at < ? LIMIT 2000"
    return (
        tx.db.execute(f"DELETE FROM messages WHERE (chat_id, message_id) IN ({old})", (before,)).rowcount
        == 2000
    )


def forget_messages(tx: Tx) -> None:
    """A new bot cannot edit the old one's messages, and may reuse their ids."""
    tx.db.execute("DELETE FROM messages")
