"""The open races. A race's row goes when it is over, so there are at most `MAX_OPEN`.

Its prompt can be long and is seldom needed, so that has a column of its own.
"""

import msgspec
from msgspec.structs import replace

from topicbus_leader.model.race import Entrant, Race
from topicbus_leader.model.user_message import UserMessage
from topicbus_leader.store import outbox, signals
from topicbus_leader.store.rows import to_json
from topicbus_shared.db.transaction import Reader, Tx


def add(tx: Tx, race: Race, prompt: UserMessage) -> None:
    tx.db.execute("INSERT INTO races VALUES (?, ?, ?)", (race.id, to_json(race), to_json(prompt)))
    tx.wake(signals.RACES)


def save(tx: Tx, race: Race) -> None:
    tx.db.execute("UPDATE races SET body = ? WHERE id = ?", (to_json(race), race.id))
    tx.wake(signals.RACES)


def remove(tx: Tx, race_id: str) -> None:
    tx.db.execute("DELETE FROM races WHERE id = ?", (race_id,))


def every(db: Reader) -> list[Race]:
    """Reads them all, the oldest first."""
    rows = db.execute("SELECT body FROM races ORDER BY rowid").fetchall()
    return [msgspec.json.decode(body, type=Race) for (body,) in rows]


def get(db: Reader, race_id: str) -> Race | None:
    return next((race for race in every(db) if race.id == race_id), None)


def begun_in(db: Reader, workspace_id: str) -> list[Race]:
    return [race for race in every(db) if race.workspace_id == workspace_id]


def entered_by(db: Reader, workspace_id: str) -> tuple[Race, Entrant] | None:
    """Finds the race in which this workspace is an entrant."""
    found = ((race, e) for race in every(db) for e in race.entrants if e.workspace_id == workspace_id)
    return next(found, None)


def prompt_of(db: Reader, race_id: str) -> UserMessage:
    row = db.execute("SELECT prompt FROM races WHERE id = ?", (race_id,)).fetchone()
    return msgspec.json.decode(row[0], type=UserMessage)


def forget_card(tx: Tx, ref: str) -> None:
    """Records that the message with this `ref` is gone. If it was a race's card, another is posted."""
    for race in every(tx.db):
        if race.card_ref == ref and not outbox.unsent(tx.db, race.workspace_id, ref):
            save(tx, replace(race, card_digest=""))
