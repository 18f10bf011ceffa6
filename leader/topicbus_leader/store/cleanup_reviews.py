"""Cleanup reviews (table `reviews`): exactly which topics the user was shown as no longer needed."""

import msgspec

from topicbus_leader.model.address import Place
from topicbus_leader.store import signals
from topicbus_leader.store.rows import to_json
from topicbus_shared.base.errors import Rejected
from topicbus_shared.db.transaction import Reader, Tx


class Candidate(msgspec.Struct, frozen=True):
    workspace_id: str
    revision: int  # Its binding's, at the time of the review.
    name: str
    slot: str
    blocked: str = ""  # Why the last confirmation skipped it, if it did.
    shown_name: str = ""  # What the chat calls it. An older leader stored none.


def save(tx: Tx, review_id: str, candidates: list[Candidate]) -> None:
    tx.db.execute(
        "INSERT INTO reviews (id, at, candidates) VALUES (?, ?, ?) "
        "ON CONFLICT (id) DO UPDATE SET at = excluded.at, candidates = excluded.candidates",
        (review_id, tx.now, to_json(candidates)),
    )


def candidates(db: Reader, review_id: str) -> list[Candidate]:
    row = db.execute("SELECT candidates FROM reviews WHERE id = ?", (review_id,)).fetchone()
    if row is None:
        raise Rejected(f"There is no review {review_id}. `topicbus cleanup` makes one.")
    return msgspec.json.decode(row[0], type=list[Candidate])


def await_result_in(tx: Tx, review_id: str, place: Place) -> None:
    """Records that the review was confirmed in the chat, so its result must be posted there."""
    tx.db.execute("UPDATE reviews SET report_to = ? WHERE id = ?", (to_json(place), review_id))
    tx.wake(signals.BINDINGS)


def awaited_results(db: Reader) -> dict[str, Place]:
    rows = db.execute("SELECT id, report_to FROM reviews WHERE report_to IS NOT NULL")
    return {review_id: msgspec.json.decode(place, type=Place) for review_id, place in rows}


def mark_result_posted(tx: Tx, review_id: str) -> None:
    tx.db.execute("UPDATE reviews SET report_to = NULL WHERE id = ?", (review_id,))


def prune(tx: Tx, before: float) -> None:
    tx.db.execute("DELETE FROM reviews WHERE at < ? AND report_to IS NULL", (before,))
