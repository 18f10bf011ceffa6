"""Values that outlive the agent's process, such as its session id, model and mode."""

from topicbus_shared.db.transaction import Reader, Tx

SESSION_SCOPE = ""  # Pass this as the agent for a value that is dropped when the session is replaced.


def recall(db: Reader, agent: str, key: str) -> str:
    """Reads the value stored under this key. It is empty if another agent stored it."""
    row = db.execute("SELECT value FROM memory WHERE key = ? AND agent = ?", (key, agent)).fetchone()
    return row[0] if row else ""


def remember(tx: Tx, agent: str, key: str, value: str) -> None:
    tx.db.execute("INSERT OR REPLACE INTO memory VALUES (?, ?, ?)", (key, agent, value))


def switch_session(tx: Tx, session_id: str) -> None:
    """Drops the old session's values, and stores the session to resume. An empty id starts a new one."""
    tx.db.execute("DELETE FROM memory WHERE agent = ?", (SESSION_SCOPE,))
    tx.db.execute("UPDATE memory SET value = ? WHERE key = 'session'", (session_id,))


def default_model(db: Reader) -> str:
    """Reads the project's model, which applies until the user chooses one."""
    return str(db.execute("SELECT default_model FROM journal").fetchone()[0])
