"""What a journal still needs. Whatever deletes files asks here first."""

from topicbus_shared.db.transaction import Reader


def has_prompt(db: Reader, prompt_id: str) -> bool:
    """Checks whether this prompt waits or runs."""
    return db.execute("SELECT 1 FROM queue WHERE id = ?", (prompt_id,)).fetchone() is not None


def has_any(db: Reader) -> bool:
    """Checks for a prompt, a report or a git action that is not done with."""
    query = "SELECT 1 FROM queue UNION ALL SELECT 1 FROM reports UNION ALL SELECT 1 FROM errands LIMIT 1"
    return db.execute(query).fetchone() is not None
