"""Pairing codes that are used up, and a new owner who is not yet in the config file."""

from typing import NamedTuple

from topicbus_leader.store import signals
from topicbus_shared.db.transaction import Reader, Tx


class PairedOwner(NamedTuple):
    user_id: int
    chat_id: int | None  # The forum group that the code was sent in, if any.


def spend_code(tx: Tx, code: str) -> None:
    tx.db.execute("INSERT INTO spent_codes VALUES (?) ON CONFLICT DO NOTHING", (code,))
    tx.wake(signals.PAIRING)


def is_spent(db: Reader, code: str) -> bool:
    return db.execute("SELECT 1 FROM spent_codes WHERE code = ?", (code,)).fetchone() is not None


def save_owner(tx: Tx, owner: PairedOwner) -> None:
    tx.db.execute("INSERT INTO pairing VALUES (?, ?)", owner)


def owner(db: Reader) -> PairedOwner | None:
    row = db.execute("SELECT owner, chat_id FROM pairing").fetchone()
    return PairedOwner(*row) if row else None


def delete_owner(tx: Tx) -> None:
    tx.db.execute("DELETE FROM pairing")
