"""How the budget stands today. It is one of `chat_facts`, and there is none without a budget."""

import msgspec

from topicbus_leader.model.budget import BudgetDay
from topicbus_leader.store import chat_facts
from topicbus_shared.db.transaction import Reader, Tx

_FACT = (0, "budget")  # It belongs to no chat.


def get(db: Reader) -> BudgetDay | None:
    stored = chat_facts.get(db, *_FACT)
    return msgspec.json.decode(stored, type=BudgetDay) if stored else None


def save(tx: Tx, today: BudgetDay | None) -> None:
    if today is None:
        chat_facts.forget(tx, *_FACT)
    else:
        chat_facts.put(tx, *_FACT, msgspec.json.encode(today, order="deterministic").decode())
