"""The bot and its chat (tables `bots`, `chat` and `flood_waits`)."""

import time

from topicbus_shared.db.transaction import Reader, Tx

POLLING = 0  # Pass this as the chat id for a flood wait that applies to getUpdates.


def switch_to(tx: Tx, bot_id: int, username: str) -> bool:
    """Makes this the current bot. Returns whether it replaces another bot."""
    query = "UPDATE bots SET current = 0 WHERE current = 1 AND id != ?"
    changed = tx.db.execute(query, (bot_id,)).rowcount > 0
    tx.db.execute(
        "INSERT INTO bots VALUES (?, ?, 1, NULL) "
        "ON CONFLICT (id) DO UPDATE SET username = excluded.username, current = 1",
        (bot_id, username),
    )
    if changed:
        tx.db.execute("DELETE FROM flood_waits")
    return changed


def current_id(db: Reader) -> int | None:
    row = db.execute("SELECT id FROM bots WHERE current = 1").fetchone()
    return row[0] if row else None


def username(db: Reader) -> str:
    row = db.execute("SELECT username FROM bots WHERE current = 1").fetchone()
    return row[0] if row else ""


def offset(db: Reader) -> int | None:
    stored: int | None = db.execute("SELECT next_update_id FROM bots WHERE current = 1").fetchone()[0]
    return stored


def set_offset(tx: Tx, next_update_id: int | None) -> None:
    tx.db.execute("UPDATE bots SET next_update_id = ? WHERE current = 1", (next_update_id,))


def save_flood_wait(tx: Tx, chat_id: int, seconds: float) -> None:
    if seconds > flood_wait_s(tx.db, chat_id):
        tx.put("flood_waits", "chat_id", chat_id=chat_id, since=tx.now, seconds=seconds)


def flood_wait_s(db: Reader, chat_id: int) -> float:
    """Computes what is left of a stored wait. Setting the clock back cannot lengthen it."""
    row = db.execute("SELECT since, seconds FROM flood_waits WHERE chat_id = ?", (chat_id,)).fetchone()
    return max(0.0, row["seconds"] - max(0.0, time.time() - row["since"])) if row else 0.0


def has_topics(db: Reader) -> bool:
    return bool(db.execute("SELECT has_topics FROM chat").fetchone()[0])


def set_has_topics(tx: Tx, on: bool) -> bool:
    """Records whether the chat has topics. Returns whether that is a change."""
    return tx.db.execute("UPDATE chat SET has_topics = ? WHERE has_topics != ?", (on, on)).rowcount > 0


def default_workspace(db: Reader) -> str | None:
    """Reads which workspace gets a message that replies to nothing, in a chat without topics."""
    chosen: str | None = db.execute("SELECT default_workspace FROM chat").fetchone()[0]
    return chosen


def set_default_workspace(tx: Tx, workspace_id: str) -> None:
    tx.db.execute("UPDATE chat SET default_workspace = ?", (workspace_id,))
