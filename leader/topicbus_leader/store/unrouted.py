"""Messages that were written where no workspace is (table `held`), until the user says where they go."""

import msgspec

from topicbus_leader.model.address import Place
from topicbus_leader.model.user_message import UserMessage
from topicbus_leader.store import signals
from topicbus_leader.store.rows import to_json
from topicbus_shared.db.transaction import Reader, Tx

MAX_PER_PLACE = 100

_AT = "chat_id = ? AND coalesce(thread_id, 0) = coalesce(?, 0)"


def add(tx: Tx, message: UserMessage) -> None:
    place = message.origin.place
    values = (message.id, place.chat_id, place.thread_id, to_json(message))
    tx.insert("INSERT INTO held (id, chat_id, thread_id, body) VALUES {} ON CONFLICT DO NOTHING", [values])
    tx.wake(signals.RECORDS)


def count(db: Reader, place: Place | None = None) -> int:
    where, values = (_AT, (place.chat_id, place.thread_id)) if place else ("TRUE", ())
    return int(db.execute(f"SELECT count(*) FROM held WHERE {where}", values).fetchone()[0])


def pop_all(tx: Tx, place: Place) -> list[UserMessage]:
    """Removes and returns this place's messages, oldest first."""
    values = (place.chat_id, place.thread_id)
    rows = tx.db.execute(f"SELECT body FROM held WHERE {_AT} ORDER BY number", values).fetchall()
    tx.db.execute(f"DELETE FROM held WHERE {_AT}", values)
    tx.wake(signals.RECORDS)
    return [msgspec.json.decode(body, type=UserMessage) for (body,) in rows]


def drop(tx: Tx, chat_id: int, message_id: int) -> UserMessage | None:
    """Removes and returns the held message that this Telegram message is, or is a part of."""
    for (body,) in tx.db.execute("SELECT body FROM held WHERE chat_id = ?", (chat_id,)).fetchall():
        held = msgspec.json.decode(body, type=UserMessage)
        if message_id in (held.origin.message_id, *held.later_message_ids):
            tx.db.execute("DELETE FROM held WHERE id = ?", (held.id,))
            tx.wake(signals.RECORDS)
            return held
    return None


def edit(tx: Tx, message_id: str, text: str) -> bool:
    """Changes a message's text, unless it was joined from several parts. Returns whether it did."""
    row = tx.db.execute("SELECT body FROM held WHERE id = ?", (message_id,)).fetchone()
    if row is None or (held := msgspec.json.decode(row[0], type=UserMessage)).later_message_ids:
        return False
    edited = msgspec.structs.replace(held, text=text)
    tx.db.execute("UPDATE held SET body = ? WHERE id = ?", (to_json(edited), message_id))
    tx.wake(signals.RECORDS)
    return True


def oldest_of_each_place(db: Reader) -> list[UserMessage]:
    oldest = "SELECT min(number) FROM held GROUP BY chat_id, thread_id"
    rows = db.execute(f"SELECT body FROM held WHERE number IN ({oldest}) ORDER BY number")
    return [msgspec.json.decode(row[0], type=UserMessage) for row in rows]
