"""The receiving end of the delivery stream: what each delivery does to the journal.

A batch and the cursor that covers it commit together, so a delivery that is resent is applied once.
"""

from typing import assert_never

from topicbus_protocol import codec, items
from topicbus_protocol.errors import ProtocolError
from topicbus_protocol.messages import Batch, JournalPosition
from topicbus_shared.db import sqlite
from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.journal import desk, git_actions, reports, signals, sleep_state, turn_queue

# These concern a running process, so `apply_batch` returns them to the follower.
LiveDelivery = (
    items.ApprovalAnswer
    | items.TopicChanged
    | items.StopFollower
    | items.StopTurn
    | items.StopCommand
    | items.ListOrSetOption
    | items.SteerTurn
)


def position(db: Reader) -> JournalPosition:
    """Reads how far the journal has come in both streams."""
    row = db.execute("SELECT leader_store_id, delivery_cursor, report_acked, report_head FROM journal")
    return JournalPosition(sqlite.store_id(db), *row.fetchone())


def rejoin(tx: Tx, store_id: str, report_cursor: int, void_through: int) -> None:
    """Applies the leader's reply to a registration.

    Work that was delivered at or below `void_through` may have run already, so it is given up unrun.
    """
    tx.db.execute("UPDATE journal SET leader_store_id = ?, void_through = ?", (store_id, void_through))
    reports.drop_through(tx, report_cursor)
    git_actions.drop_through(tx, void_through)
    if doubtful := turn_queue.waiting_through(tx.db, void_through):
        turn_queue.release(tx, None, doubtful)


def apply_batch(tx: Tx, batch: Batch) -> tuple[int, list[LiveDelivery]]:
    """Applies the batch's new deliveries. Returns the new cursor, and those that the follower must act on."""
    cursor, void_through = tx.db.execute("SELECT delivery_cursor, void_through FROM journal").fetchone()
    live: list[LiveDelivery] = []
    for seq, body in batch.unseen(cursor):
        cursor = seq
        try:
            delivery = codec.DELIVERIES.decode(body)
        except ProtocolError as error:
            reports.add(tx, items.DeliveryUnreadable(seq, str(error)))
            continue
        match delivery:
            case items.Prompt() if seq <= void_through:
                turn_queue.release(tx, None, [bytes(body)])
            case items.Prompt():
                turn_queue.enqueue(tx, seq, delivery, bytes(body))
            case items.ReleasePrompts():
                turn_queue.release(tx, delivery.move_id, turn_queue.waiting_through(tx.db, seq))
            case items.ReplaceSession():
                turn_queue.ask_for_replacement(tx, delivery)
            case items.ClearQueue():
                turn_queue.clear(tx)
            case items.Configure(paused, model):
                tx.db.execute("UPDATE journal SET paused = ?, default_model = ?", (paused, model))
                sleep_state.set_archived(tx, delivery.archived)
            case items.StopCommand():
                if turn_queue.is_running(tx.db, delivery.prompt_id):
                    turn_queue.save_stop(tx, delivery.prompt_id)
                live.append(delivery)
            case items.AskFacts():
                tx.wake(signals.FACTS)
            case items.WatchDesk():
                desk.watch(tx, delivery)
            case items.GitAction():
                git_actions.add(tx, seq, delivery)
            case items.StopTurn() if turn_queue.is_running(tx.db, delivery.prompt_id):
                turn_queue.save_stop(tx, delivery.prompt_id)
                live.append(delivery)
            case items.SteerTurn():
                # The turn may be only about to start, and its steering message must not overtake it.
                for prompt_id in (delivery.turn_id, delivery.prompt_id):
                    turn_queue.move_to_front(tx, prompt_id)
                live.append(delivery)
            case items.MoveAhead(to_front=True):
                turn_queue.move_to_front(tx, delivery.prompt_id)
            case items.StopTurn() | items.SkipPrompt() | items.MoveAhead() | items.EditPrompt():
                turn_queue.change(tx, seq, delivery)
            case (
                items.ApprovalAnswer() | items.TopicChanged() | items.StopFollower() | items.ListOrSetOption()
            ):
                live.append(delivery)
            case _:
                assert_never(delivery)
    tx.db.execute("UPDATE journal SET delivery_cursor = ?", (cursor,))
    tx.wake(signals.PROMPTS)
    return cursor, live
