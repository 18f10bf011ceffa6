"""Taking what the leader says into a journal: its terms at a registration, and its deliveries."""

from topicbus_protocol import codec
from topicbus_protocol.errors import ProtocolError
from topicbus_protocol.items import (
    Amend,
    Choice,
    Clear,
    Configure,
    Declined,
    Dismiss,
    Errand,
    Hasten,
    Missed,
    Prompt,
    Rehome,
    Release,
    Renew,
    Renewed,
    Skip,
    Stop,
    Tune,
)
from topicbus_protocol.messages import Batch
from topicbus_shared import journal, turn_queue
from topicbus_shared.transaction import Tx

Heard = Choice | Rehome | Dismiss | Stop | Tune


def rejoin(tx: Tx, store_id: str, report_cursor: int, void_through: int) -> None:
    """Takes the leader's word on where the streams stand, and on which prompts are in doubt."""
    tx.db.execute("UPDATE journal SET leader_store_id = ?, void_through = ?", (store_id, void_through))
    journal.drop_reports(tx, report_cursor)
    tx.db.execute("DELETE FROM errands WHERE seq <= ?", (void_through,))
    if doubtful := tx.db.execute(
        "SELECT body FROM queue WHERE seq <= ? AND NOT running", (void_through,)
    ).fetchall():
        turn_queue.give_up(tx, None, [body for (body,) in doubtful])


def admit(tx: Tx, batch: Batch) -> tuple[int, list[Heard]]:
    """Takes deliveries. Returns the new cursor, and those that only a running follower can act on."""
    cursor, void_through = tx.db.execute("SELECT delivery_cursor, void_through FROM journal").fetchone()
    heard: list[Heard] = []
    for seq, body in batch.unseen(cursor):
        cursor = seq
        try:
            delivery = codec.DELIVERIES.decode(body)
        except ProtocolError as error:
            journal.report(tx, Declined(seq, str(error)))
            continue
        match delivery:
            case Prompt() if seq <= void_through:
                turn_queue.give_up(tx, None, [bytes(body)])
            case Prompt():
                turn_queue.enqueue(tx, seq, delivery, bytes(body))
            case Release():
                waiting = tx.db.execute("SELECT body FROM queue WHERE NOT running ORDER BY rank").fetchall()
                turn_queue.give_up(tx, delivery.move_id, [body for (body,) in waiting])
            case Renew() if turn_queue.outcome_of(tx.db, delivery.id):
                journal.report(tx, Renewed(delivery.id))
            case Renew():
                tx.db.execute(
                    "UPDATE journal SET renewal = ?, renewal_session = ?", (delivery.id, delivery.session)
                )
                tx.wake(journal.RENEWAL)
            case Clear():
                turn_queue.clear(tx)
            case Configure(paused, model):
                tx.db.execute("UPDATE journal SET paused = ?, default_model = ?", (paused, model))
            case Errand():
                tx.db.execute("INSERT OR REPLACE INTO errands VALUES (?, ?)", (seq, bytes(body)))
                tx.wake(journal.ERRANDS)
            case Stop() | Skip() | Hasten() | Amend() if turn_queue.is_queued(
                tx.db, delivery.prompt_id, running=False
            ):
                turn_queue.steer(tx, seq, delivery)
            case Stop() if turn_queue.is_queued(tx.db, delivery.prompt_id, running=True):
                heard.append(delivery)
            case Stop() | Skip() | Hasten() | Amend():
                journal.report(tx, Missed(delivery.prompt_id))
            case _:
                heard.append(delivery)
    tx.db.execute("UPDATE journal SET delivery_cursor = ?", (cursor,))
    tx.wake(journal.PROMPTS)  # Any of them may have changed what comes next.
    return cursor, heard
