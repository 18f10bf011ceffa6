"""Which message holds the dashboard, for each bot and chat."""

from typing import NamedTuple

from topicbus_shared.db.transaction import Reader, Tx


class DashboardMessage(NamedTuple):
    message_id: int
    pinned: bool


def get(db: Reader, bot_id: int, chat_id: int) -> DashboardMessage | None:
    query = "SELECT message_id, pinned FROM dashboard WHERE bot_id = ? AND chat_id = ?"
    row = db.execute(query, (bot_id, chat_id)).fetchone()
    return DashboardMessage(row[0], bool(row[1])) if row else None


def save(tx: Tx, bot_id: int, chat_id: int, message: DashboardMessage | None) -> None:
    """Replaces the stored message. None records that it is gone."""
    tx.db.execute("DELETE FROM dashboard WHERE bot_id = ? AND chat_id = ?", (bot_id, chat_id))
    if message is not None:
        tx.db.execute("INSERT INTO dashboard VALUES (?, ?, ?, ?)", (bot_id, chat_id, *message))
