"""Prompts that may get further parts (table `pieces`). Each sender has at most one in each place."""

import msgspec
from msgspec import field

from topicbus_leader.model.address import Place
from topicbus_leader.model.user_message import UserMessage
from topicbus_leader.render.text import Text
from topicbus_leader.store import outbox, signals
from topicbus_leader.store.rows import to_json
from topicbus_shared.db.transaction import Reader, Tx

_OF_SENDER = "place = ? AND sender_id = ?"


class PartialPrompt(msgspec.Struct, frozen=True):
    message: UserMessage = field(name="whole")  # The parts so far, joined.
    workspace_id: str | None
    album: str | None  # If set, only this album's messages belong to it.
    last_length: int = field(name="length")  # The length of the last part's text.
    last_date: int = field(name="date")  # When the last part was sent, by Telegram's clock.
    stored_at: float = field(name="at")
    # The end of the message's text as it was written, while more of it may follow. A client's split can cut
    # a code block in two, so the Markdown is made anew from all parts.
    paste: Text = Text()
    forwarded_from: str | None = None  # The author of the last part, if that is a forward.
    is_ignored: bool = False  # It is for someone else, and is kept only to know its further parts.


def add(tx: Tx, sender_id: int, partial: PartialPrompt) -> None:
    values = (outbox.lane_of(partial.message.origin.place), sender_id, to_json(partial))
    tx.db.execute("INSERT INTO pieces VALUES (?, ?, ?)", values)
    tx.wake(signals.MESSAGE_PARTS)


def get(db: Reader, place: Place, sender_id: int) -> PartialPrompt | None:
    query = f"SELECT body FROM pieces WHERE {_OF_SENDER}"
    row = db.execute(query, (outbox.lane_of(place), sender_id)).fetchone()
    return msgspec.json.decode(row[0], type=PartialPrompt) if row else None


def pop(tx: Tx, place: Place, sender_id: int) -> PartialPrompt | None:
    if partial := get(tx.db, place, sender_id):
        tx.db.execute(f"DELETE FROM pieces WHERE {_OF_SENDER}", (outbox.lane_of(place), sender_id))
    return partial


def any_waiting(db: Reader) -> bool:
    return db.execute("SELECT 1 FROM pieces").fetchone() is not None


def every(db: Reader) -> list[tuple[int, PartialPrompt]]:
    """Reads all of them, each with its sender's id."""
    rows = db.execute("SELECT sender_id, body FROM pieces ORDER BY rowid")
    return [(sender_id, msgspec.json.decode(body, type=PartialPrompt)) for sender_id, body in rows]
