"""Recording a queue change that has taken effect, and telling the user.

Normally the follower makes the change and reports it. For a prompt that has never left the leader's store,
`take_back_unsent` makes it instead. Both paths use the same functions, so they cannot disagree.
"""

from collections.abc import Sequence
from typing import assert_never

from topicbus_leader.model.commands import EditTurn, EndTurn, MoveTurnAhead
from topicbus_leader.model.state import TurnRecord, TurnState
from topicbus_leader.store import engine, followers, leader_state, outbox, queue_lists, records
from topicbus_leader.turns import queue
from topicbus_protocol import items, queue_order
from topicbus_shared.base.text import plural
from topicbus_shared.db.transaction import Tx

ChangeReport = items.PromptEdited | items.MovedAhead | items.TooLate | items.QueueCleared


def apply_report(tx: Tx, workspace_id: str, report: ChangeReport) -> None:
    if isinstance(report, items.QueueCleared):
        _record_dropped(tx, workspace_id, report.prompt_ids, report.total)
        return
    if (turn := records.own_turn(tx.db, workspace_id, report.prompt_id)) is None:
        return
    match report:
        case items.PromptEdited():
            _record_edit(tx, turn, report.text)
        case items.MovedAhead():
            _record_move(tx, turn, to_front=report.to_front)
        case items.TooLate():
            outbox.post(tx, workspace_id, too_late(turn), reply_to=turn.origin)
        case _:
            assert_never(report)


def take_back_unsent(tx: Tx, workspace_id: str) -> list[TurnRecord]:
    """Takes back the prompts that no journal can have seen, and makes the changes that were asked of them.

    Returns their turns, in queue order. The caller must hand them off or `redeliver` them.
    """
    unsent: set[str] = set()
    dropped: list[str] = []
    has_had_follower = followers.get(tx.db, workspace_id).process is not None
    for delivery in followers.pop_unsent(tx, workspace_id):
        if isinstance(delivery, items.Prompt):
            if (turn := records.turn(tx.db, delivery.id)) and turn.is_open:
                unsent.add(delivery.id)
        elif isinstance(delivery, items.PromptChange) and delivery.prompt_id in unsent:
            _change_unsent(tx, delivery, unsent, dropped)
        elif isinstance(delivery, items.ClearQueue):
            dropped += sorted(unsent)
            unsent.clear()
            if has_had_follower:  # Its journal may hold earlier prompts.
                followers.deliver(tx, workspace_id, delivery)
        else:
            followers.deliver(tx, workspace_id, delivery)
    if dropped:
        _record_dropped(tx, workspace_id, dropped, len(dropped))
    return [turn for turn in records.open_turns(tx.db, workspace_id) if turn.id in unsent]


def redeliver(tx: Tx, turns: Sequence[TurnRecord]) -> None:
    """Delivers turns that were taken back, so that the journal ranks them as the leader does."""
    for turn in turns:
        followers.deliver(tx, turn.workspace_id, turn.prompt)
        if turn.moved_at is not None:
            followers.deliver(
                tx, turn.workspace_id, items.MoveAhead(turn.id, turn.moved_at == queue_order.FRONT)
            )


def too_late(turn: TurnRecord) -> str:
    happened = {TurnState.RUNNING: "started", TurnState.MOVED: "moved to another workspace"}.get(
        turn.state, "ended"
    )
    return f"Too late: this prompt has already {happened}."


def keeps_its_place(position: int) -> str:
    """Words the reply to a move ahead that changed nothing."""
    if position == 1:
        return "It is in place 1 of the queue already."
    return f"It stays in place {position} of the queue: prompts that were moved earlier go first."


def _change_unsent(tx: Tx, change: items.PromptChange, unsent: set[str], dropped: list[str]) -> None:
    turn = records.turn(tx.db, change.prompt_id)
    assert turn is not None
    match change:
        case items.EditPrompt():
            _record_edit(tx, turn, change.text)
        case items.MoveAhead():
            if turn.moved_at is None or change.to_front:
                _record_move(tx, turn, to_front=change.to_front)
        case items.SteerTurn():
            for turn_id in sorted({change.turn_id, turn.id} & unsent):
                engine.execute(tx, MoveTurnAhead(turn.workspace_id, turn_id, queue_order.FRONT))
        case items.SkipPrompt() | items.StopTurn():
            unsent.remove(turn.id)
            dropped.append(turn.id)
        case _:
            assert_never(change)


def _record_edit(tx: Tx, turn: TurnRecord, text: str) -> None:
    engine.execute(tx, EditTurn(turn.workspace_id, turn.id, text))
    outbox.post(tx, turn.workspace_id, "✏️ The agent will get the new text.", reply_to=turn.origin)


def _record_move(tx: Tx, turn: TurnRecord, *, to_front: bool) -> None:
    if to_front:  # The user did not ask for a place in the queue, so there is nothing to tell.
        engine.execute(tx, MoveTurnAhead(turn.workspace_id, turn.id, queue_order.FRONT))
        return
    before = records.queue_position(tx.db, turn.id)
    receipt = engine.execute(tx, MoveTurnAhead(turn.workspace_id, turn.id, leader_state.next_revision(tx)))
    # A turn that was moved before is only confirmed after a redelivery, and its user has been told.
    if receipt.applied and turn.moved_at is None:
        after = records.queue_position(tx.db, turn.id)
        text = f"⏫ Moved ahead, to place {after} of the queue." if after < before else keeps_its_place(after)
        if not queue_lists.set_remark(tx, turn.workspace_id, turn.id, text):  # That saves a message.
            outbox.post(tx, turn.workspace_id, text, reply_to=turn.origin)


def _record_dropped(tx: Tx, workspace_id: str, turn_ids: Sequence[str], total: int | None) -> None:
    for turn_id in turn_ids:
        queue.end_turn(tx, EndTurn(workspace_id, turn_id, TurnState.SKIPPED))
    if total is not None:
        outbox.post(tx, workspace_id, f"🧹 Dropped {plural(total, 'waiting prompt')}.")
