"""What the leader has learned about a chat, and keeps across restarts. A fact's name is stored data."""

from topicbus_shared.db.transaction import Reader, Tx


def get(db: Reader, chat_id: int, name: str) -> str | None:
    query = "SELECT value FROM chat_facts WHERE chat_id = ? AND name = ?"
    row = db.execute(query, (chat_id, name)).fetchone()
    return row[0] if row else None


def put(tx: Tx, chat_id: int, name: str, value: str = "") -> bool:
    """Records a fact. Returns whether it is news, so that a notice about it is given once."""
    is_news = get(tx.db, chat_id, name) != value
    if is_news:
        tx.put("chat_facts", "chat_id, name", chat_id=chat_id, name=name, value=value)
    return is_news


def forget(tx: Tx, chat_id: int, name: str) -> None:
    tx.db.execute("DELETE FROM chat_facts WHERE chat_id = ? AND name = ?", (chat_id, name))
