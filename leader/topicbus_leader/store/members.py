"""The usernames of those who have written in the group, so that a mention of one is known for a person's."""

from topicbus_shared.db.sql import NO_LIMIT
from topicbus_shared.db.transaction import Reader, Tx

MAX_PER_CHAT = 1000  # Past this, whoever wrote longest ago is forgotten.

_REFRESH_S = 3600  # A member's time is only this exact, so that most messages write nothing.


def record(tx: Tx, chat_id: int, user_id: int, username: str) -> None:
    """Records that a user wrote. A username that they have dropped, or taken from another, is forgotten."""
    username = username.lower()
    query = "SELECT username, at FROM members WHERE chat_id = ? AND user_id = ?"
    known = tx.db.execute(query, (chat_id, user_id)).fetchone()
    if (known[0] == username and abs(tx.now - known[1]) < _REFRESH_S) if known else not username:
        return
    query = "DELETE FROM members WHERE chat_id = ? AND (user_id = ? OR username = ?)"
    tx.db.execute(query, (chat_id, user_id, username))
    if username:
        surplus = "SELECT user_id FROM members WHERE chat_id = ? ORDER BY at DESC LIMIT ? OFFSET ?"
        query = f"DELETE FROM members WHERE chat_id = ? AND user_id IN ({surplus})"
        tx.db.execute(query, (chat_id, chat_id, NO_LIMIT, MAX_PER_CHAT - 1))
        tx.db.execute("INSERT INTO members VALUES (?, ?, ?, ?)", (chat_id, user_id, username, tx.now))


def find(db: Reader, chat_id: int, username: str) -> int | None:
    """Finds the id of the member who has this username, in any letter case."""
    query = "SELECT user_id FROM members WHERE chat_id = ? AND username = ?"
    row = db.execute(query, (chat_id, username.lower())).fetchone()
    return row[0] if row else None


def move(tx: Tx, old_chat_id: int, new_chat_id: int) -> None:
    known = "SELECT user_id FROM members WHERE chat_id = ?"
    query = f"UPDATE members SET chat_id = ? WHERE chat_id = ? AND user_id NOT IN ({known})"
    tx.db.execute(query, (new_chat_id, old_chat_id, new_chat_id))
