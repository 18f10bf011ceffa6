"""Records each try at sending a turn's message, for `topicbus trace`."""

from topicbus_leader.store import outbox, steps
from topicbus_leader.store.outbox import CloseButtons, OutboxRow, RowState, SendMessage
from topicbus_leader.store.steps import StepKind
from topicbus_leader.telegram.results import CallFailure, CallOk, CallResult, CallUnknown
from topicbus_shared.db.transaction import Tx


def begin(tx: Tx, row: OutboxRow) -> int | None:
    """Records a try before its call, so that one cut short by a crash shows too. Returns the step's id."""
    if row.turn_id is None:
        return None
    return steps.add(tx, row.turn_id, StepKind.SEND, f"{_name(row)}: no result is known")


def finish(
    tx: Tx, step_id: int | None, row: OutboxRow, result: CallResult, *, is_astray: bool = False
) -> None:
    """Adds the call's result, and what has since become of the row."""
    if step_id is None or row.turn_id is None:
        return
    if isinstance(result, CallOk):
        steps.set_detail(
            tx, step_id, f"{_name(row)}: {'it landed outside its topic' if is_astray else 'done'}"
        )
        return
    steps.set_detail(tx, step_id, f"{_name(row)}: {_cause(result)}; {_fate(row, outbox.get(tx.db, row.id))}")
    steps.trim(tx, row.turn_id)


def record_no_topic(tx: Tx, row: OutboxRow, failure: CallFailure) -> None:
    if row.turn_id is not None:
        steps.add(
            tx, row.turn_id, StepKind.SEND, f"making its topic: {_cause(failure)}; kept for another try"
        )
        steps.trim(tx, row.turn_id)


def _name(row: OutboxRow) -> str:
    message = row.outgoing
    if isinstance(message, CloseButtons):
        return "closing buttons"
    if message.is_placeholder:
        return "notice of the parked message"
    name = "file" if message.upload else "message with buttons" if message.buttons else "message"
    return f"{name}, as a possible repeat" if row.state is RowState.SENDING else name


def _cause(failure: CallFailure) -> str:
    return f"{'it may have arrived' if isinstance(failure, CallUnknown) else 'failed'} ({failure.cause})"


def _fate(before: OutboxRow, after: OutboxRow | None) -> str:
    if after is None:
        return "given up"
    if _is_placeholder(after) and not _is_placeholder(before):
        return "parked, see `topicbus parked`"
    return "kept for another try"


def _is_placeholder(row: OutboxRow) -> bool:
    return isinstance(row.outgoing, SendMessage) and row.outgoing.is_placeholder
