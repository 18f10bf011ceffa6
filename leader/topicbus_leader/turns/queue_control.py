"""Asking for a queue change. The follower owns the queue, so this only delivers the request.

Its result comes back as a report, which `queue_changes.py` records and tells the user of.
"""

from topicbus_leader.model.state import TurnRecord, TurnState
from topicbus_leader.store import bindings, followers, outbox, records
from topicbus_leader.turns import queue_changes
from topicbus_protocol import capabilities
from topicbus_protocol.items import ClearQueue, MoveAhead, PromptChange, QueueChange, SkipPrompt, StopTurn
from topicbus_shared.base.errors import Rejected
from topicbus_shared.db.transaction import Tx
from topicbus_shared.process.birth import Liveness


def change_prompt(tx: Tx, turn: TurnRecord, change: PromptChange) -> None:
    """Asks to stop, skip, edit or move this turn. Raises `Rejected` if that is known to have no effect."""
    if not turn.is_open or (turn.state is TurnState.RUNNING and not isinstance(change, StopTurn)):
        raise Rejected(queue_changes.too_late(turn))
    if isinstance(change, MoveAhead) and turn.moved_at is not None:
        raise Rejected(queue_changes.keeps_its_place(records.queue_position(tx.db, turn.id)))
    _deliver(tx, turn.workspace_id, change)


def stop(tx: Tx, workspace_id: str) -> None:
    first = next(iter(records.open_turns(tx.db, workspace_id, limit=1)), None)
    follower = followers.get(tx.db, workspace_id)
    # With its follower at work, the first prompt may have started without the leader knowing yet.
    may_have_started = follower.online and not follower.paused
    if first is None or not (first.state is TurnState.RUNNING or may_have_started):
        raise Rejected("Nothing is running.")
    change_prompt(tx, first, StopTurn(first.id))


def clear(tx: Tx, workspace_id: str) -> None:
    if not records.workspace(tx.db, workspace_id).waiting:
        raise Rejected("Nothing is waiting.")
    _deliver(tx, workspace_id, ClearQueue())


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
