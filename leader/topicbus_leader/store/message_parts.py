"""The stored pieces of prompts that may not be complete yet: at most one for each place and sender."""

import msgspec

from topicbus_leader.model.address import Place
from topicbus_leader.model.user_message import UserMessage
from topicbus_leader.store import outbox
from topicbus_shared.db.transaction import Reader, Tx

SIGNAL = "pieces"


class PartialPrompt(msgspec.Struct, frozen=True):
    whole: UserMessage  # So far.
    workspace_id: str | None
    album: str | None  # If set, only that album's messages belong to it.
    length: int  # Of the last piece's text.
    date: int  # The last piece's, by Telegram's clock.
    at: float


def put(tx: Tx, sender_id: int, gathering: PartialPrompt) -> None:
    values = (
        outbox.lane_of(gathering.whole.origin.place),
        sender_id,
        msgspec.json.encode(gathering).decode(),
    )
    tx.db.execute("INSERT INTO pieces VALUES (?, ?, ?)", values)
    tx.wake(SIGNAL)


def get(db: Reader, place: Place, sender_id: int) -> PartialPrompt | None:
    query = "SELECT body FROM pieces WHERE place = ? AND sender_id = ?"
    row = db.execute(query, (outbox.lane_of(place), sender_id)).fetchone()
    return msgspec.json.decode(row[0], type=PartialPrompt) if row else None


def take(tx: Tx, place: Place, sender_id: int) -> PartialPrompt | None:
    if found := get(tx.db, place, sender_id):
        tx.db.execute(
            "DELETE FROM pieces WHERE place = ? AND sender_id = ?", (outbox.lane_of(place), sender_id)
        )
    return found


def any_wait(db: Reader) -> bool:
    return db.execute("SELECT 1 FROM pieces").fetchone() is not None


def every(db: Reader) -> list[tuple[int, PartialPrompt]]:
    rows = db.execute("SELECT sender_id, body FROM pieces")
    return [(sender_id, msgspec.json.decode(body, type=PartialPrompt)) for sender_id, body in rows]
