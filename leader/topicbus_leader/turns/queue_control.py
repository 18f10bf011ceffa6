"""Asking for a queue change. The follower owns the queue, so this only delivers the request.

Its result comes back as a report, which `queue_changes.py` records and tells the user of. The exception is
the rerun that a pause holds: it is in no journal yet, so it is dropped here.
"""

from topicbus_leader.model.commands import MoveTurnAhead
from topicbus_leader.model.state import TurnRecord, TurnState
from topicbus_leader.store import approval_records, bindings, engine, followers, lookup, outbox, records
from topicbus_leader.turns import queue_changes, retry
from topicbus_protocol import capabilities, queue_order
from topicbus_protocol.items import (
    ClearQueue,
    MoveAhead,
    PromptChange,
    QueueChange,
    SkipPrompt,
    SteerTurn,
    StopCommand,
    StopTurn,
)
from topicbus_shared.base.errors import Rejected
from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.process.birth import Liveness


def change_prompt(tx: Tx, turn: TurnRecord, change: PromptChange) -> None:
    """Asks to stop, skip, edit or move this turn. Raises `Rejected` if that is known to have no effect."""
    if isinstance(change, StopTurn | SkipPrompt) and turn == retry.held_rerun(tx.db, turn.workspace_id):
        _skip_rerun(tx, turn)
        return
    if not turn.is_open or (turn.state is TurnState.RUNNING and not isinstance(change, StopTurn)):
        raise Rejected(queue_changes.too_late(turn))
    if isinstance(change, MoveAhead) and turn.moved_at is not None:
        raise Rejected(queue_changes.keeps_its_place(records.queue_position(tx.db, turn.id)))
    _deliver(tx, turn.workspace_id, change)


def stop(tx: Tx, workspace_id: str) -> None:
    follower = followers.get(tx.db, workspace_id)
    at_work = _turn_at_work(tx.db, workspace_id)
    if not follower.is_away and follower.process and follower.process.running_command:
        # Only the follower knows whether the command still runs, or that turn has begun since.
        followers.deliver(tx, workspace_id, StopCommand(at_work.id if at_work else ""))
        return
    if (turn := at_work or retry.held_rerun(tx.db, workspace_id)) is None:
        pause = records.workspace(tx.db, workspace_id).pause
        raise Rejected(
            "Nothing is running." + (f" The workspace is {pause.describe(tx.now)}." if pause else "")
        )
    change_prompt(tx, turn, StopTurn(turn.id))


def send_now(tx: Tx, turn_id: str) -> None:
    """Asks to hand a waiting prompt to the running turn. With no such turn, it runs next."""
    if (turn := lookup.current_turn(tx.db, turn_id)) is None:
        raise Rejected("That prompt is not known.")
    if turn.state is not TurnState.WAITING:
        raise Rejected(queue_changes.too_late(turn))
    workspace_id, at_work = turn.workspace_id, _turn_at_work(tx.db, turn.workspace_id)
    if pause := records.workspace(tx.db, workspace_id).pause:  # Stopping a turn would not let it run.
        move_to_front(tx, turn)
        if not pause.ends_on_prompt:
            text = f"⏸ This runs first once the workspace resumes. It is {pause.describe(tx.now)}."
            outbox.post(tx, workspace_id, text, reply_to=turn.origin)
    elif at_work is None or at_work.id == turn.id:
        move_to_front(tx, turn)
    elif followers.get(tx.db, workspace_id).can(capabilities.STEERING):
        _deliver(tx, workspace_id, SteerTurn(turn.id, at_work.id))
    else:
        _deliver(tx, workspace_id, MoveAhead(turn.id))
        if at_work.state is TurnState.RUNNING:  # A stop would skip one that has not started.
            _deliver(tx, workspace_id, StopTurn(at_work.id))


def move_to_front(tx: Tx, turn: TurnRecord) -> None:
    """Asks for a waiting prompt to run next, if others wait and the follower can do that."""
    others_wait = records.workspace(tx.db, turn.workspace_id).waiting > 1
    follower = followers.get(tx.db, turn.workspace_id)
    if others_wait and not follower.lacks(capabilities.QUEUE_CHANGES):
        to_front = not follower.lacks(capabilities.STEERING)
        followers.deliver(tx, turn.workspace_id, MoveAhead(turn.id, to_front))
        if to_front:  # Recorded now, or a steer that comes before the report would name the wrong turn.
            engine.execute(tx, MoveTurnAhead(turn.workspace_id, turn.id, queue_order.FRONT))
        followers.mark_unrecovered(tx, turn.workspace_id)


def announce_join(tx: Tx, workspace_id: str, turn_id: str) -> None:
    turn, text = records.own_turn(tx.db, workspace_id, turn_id), "↪️ Sent to the running turn."
    if approval_records.open_in(tx.db, workspace_id):
        text += " It still waits for your answer to its request."
    outbox.post(tx, workspace_id, text, reply_to=turn.origin if turn else None, is_event=True)


def clear(tx: Tx, workspace_id: str) -> None:
    waiting, rerun = records.workspace(tx.db, workspace_id).waiting, retry.held_rerun(tx.db, workspace_id)
    if not waiting and not rerun:
        raise Rejected("Nothing is waiting.")
    if waiting:
        _deliver(tx, workspace_id, ClearQueue())
    if rerun:
        _skip_rerun(tx, rerun)


def _skip_rerun(tx: Tx, turn: TurnRecord) -> None:
    retry.drop_rerun(tx, turn.workspace_id)
    text = "⏭ The turn that caused the pause will not run again. The workspace is still paused."
    outbox.post(tx, turn.workspace_id, text, reply_to=turn.origin)


def _turn_at_work(db: Reader, workspace_id: str) -> TurnRecord | None:
    first = next(iter(records.open_turns(db, workspace_id, limit=1)), None)
    follower = followers.get(db, workspace_id)
    # With its follower at work, the first prompt may have started without the leader knowing yet.
    may_have_started = follower.is_reachable and not follower.paused
    return first if first and (first.state is TurnState.RUNNING or may_have_started) else None


def _deliver(tx: Tx, workspace_id: str, change: QueueChange) -> None:
    bindings.require(tx.db, workspace_id)
    follower = followers.get(tx.db, workspace_id)
    if follower.lacks(capabilities.QUEUE_CHANGES):
        raise Rejected("This follower's queue cannot be changed from here.")
    followers.deliver(tx, workspace_id, change)
    if follower.process is None and isinstance(change, SkipPrompt | ClearQueue):
        # There is no journal yet, so the leader can drop the prompts at once.
        queue_changes.redeliver(tx, queue_changes.take_back_unsent(tx, workspace_id))
        return
    followers.mark_unrecovered(tx, workspace_id)  # If the follower is dead, recovery makes the change.
    if follower.is_away and follower.liveness is not Liveness.DEAD:
        outbox.post(tx, workspace_id, "That will be done when this workspace is back online.")
