"""Which supergroup a basic group has become. It is kept for good: a setting may still name the old id."""

from topicbus_leader.store import chat_facts, signals
from topicbus_shared.db.transaction import Reader, Tx

_BECAME = "became"  # A fact of the old chat. Its value is the new id.
_UNMOVED_FROM = "unmoved from"  # A fact of the new chat, until the work has moved there.


def record(tx: Tx, old_id: int, new_id: int) -> None:
    chat_facts.put(tx, old_id, _BECAME, str(new_id))
    chat_facts.put(tx, new_id, _UNMOVED_FROM, str(old_id))
    tx.wake(signals.CHAT_UPGRADE)


def current_id(db: Reader, chat_id: int) -> int:
    """Finds the id that this chat has now."""
    return int(chat_facts.get(db, chat_id, _BECAME) or chat_id)


def is_upgraded(db: Reader, chat_id: int) -> bool:
    return current_id(db, chat_id) != chat_id


def unmoved_from(db: Reader, new_id: int) -> int | None:
    """Finds the group that this supergroup was, if its work has yet to move."""
    old_id = chat_facts.get(db, new_id, _UNMOVED_FROM)
    return int(old_id) if old_id else None


def finish_move(tx: Tx, new_id: int) -> None:
    chat_facts.forget(tx, new_id, _UNMOVED_FROM)
