"""Followers say what happened; this decides what Telegram sees, in the transaction that takes the report."""

import asyncio
import logging

from msgspec import Raw

from topicbus_leader import parked
from topicbus_leader.bus import links
from topicbus_leader.chat import approvals, interruptions, steering
from topicbus_leader.orchestration import engine, records
from topicbus_leader.orchestration.commands import EndTurn, Rule, StartTurn
from topicbus_leader.orchestration.state import Turn, TurnState
from topicbus_leader.telegram import outbox
from topicbus_leader.telegram.markdown import render
from topicbus_leader.telegram.splitting import split
from topicbus_leader.telegram.text import Text, styled
from topicbus_leader.workspaces import bindings, moves, queueing, sessions
from topicbus_protocol import codec
from topicbus_protocol.errors import ProtocolError, Reason
from topicbus_protocol.items import (
    Amended,
    Asked,
    Cleared,
    Declined,
    Ended,
    Hastened,
    Missed,
    Notice,
    Outcome,
    Released,
    Renewed,
    Report,
    Started,
)
from topicbus_protocol.messages import Reports
from topicbus_shared.database import Database, Tx, is_store_fault
from topicbus_shared.streams import unseen

log = logging.getLogger(__name__)

_INLINE_BYTES = 400  # A larger batch is rendered in a thread, so that it holds up no other workspace.
_HEADINGS = {
    Outcome.FAILED: "❌ This turn failed.",
    Outcome.STOPPED: "⏹ Stopped.",
    Outcome.SKIPPED: "⏭ Skipped.",
}

_Read = (
    tuple[Report, list[Text]] | ProtocolError
)  # A report with its answer's parts, or why it is unreadable.


async def take_reports(db: Database, workspace_id: str, generation: int, batch: Reports) -> int:
    """Commits the batch's new reports with the messages that they cause. Returns the new cursor."""
    is_small = sum(map(len, batch.items)) <= _INLINE_BYTES
    read = _read_all(batch) if is_small else await asyncio.to_thread(_read_all, batch)

    def commit(tx: Tx) -> int:
        link = links.get(tx.db, workspace_id)
        if link.generation != generation:
            raise ProtocolError(Reason.STALE_GENERATION, "the workspace has registered again")
        cursor = link.report_cursor
        for cursor, raw in unseen(batch, cursor):  # noqa: B020
            _take(tx, workspace_id, raw, read[cursor - batch.first])
        links.set_report_cursor(tx, workspace_id, cursor)
        return cursor

    return await db.write("reports.take", commit)


def take_again(tx: Tx, workspace_id: str, body: bytes) -> None:
    _take(tx, workspace_id, Raw(body), _read(Raw(body)))


def _read_all(batch: Reports) -> list[_Read]:
    return [_read(raw) for raw in batch.items]


def _read(raw: Raw) -> _Read:
    try:
        report = codec.REPORTS.decode(raw)
    except ProtocolError as error:
        return error
    return report, split(render(report.text)) if isinstance(report, Ended) else []


def _take(tx: Tx, workspace_id: str, raw: Raw, read: _Read) -> None:
    try:
        with tx.attempt():
            if isinstance(read, ProtocolError):
                raise read
            _apply(tx, workspace_id, *read)
    except Exception as error:
        if is_store_fault(error):
            raise
        parked.park(tx, parked.Kind.REPORT, workspace_id, str(error), repr(bytes(raw)[:2000]), bytes(raw))


def _apply(tx: Tx, workspace_id: str, report: Report, answer: list[Text]) -> None:
    match report:
        case Started():
            engine.execute(tx, StartTurn(workspace_id, report.prompt_id))
        case Asked():
            turn = _own_turn(tx, workspace_id, report.prompt_id)
            approvals.ask(tx, workspace_id, report, turn.origin if turn else None)
        case Notice():
            outbox.post(tx, workspace_id, report.text)
        case Ended():
            _end(tx, workspace_id, report, answer)
        case Released():
            moves.take_released(tx, workspace_id, report)
        case Renewed():
            sessions.renewed(tx, workspace_id, report.id)
        case Amended() | Hastened() | Missed() | Cleared():
            steering.take(tx, workspace_id, report)
        case Declined():
            log.error(
                "%s declined delivery %d: %s", bindings.label(tx.db, workspace_id), report.seq, report.reason
            )
            outbox.post(
                tx, workspace_id, f"⚠️ The follower could not read a delivery ({report.reason}). Upgrade it."
            )


def _end(tx: Tx, workspace_id: str, ended: Ended, answer: list[Text]) -> None:
    turn = _own_turn(tx, workspace_id, ended.prompt_id)
    if ended.outcome is Outcome.PARKED:
        if turn:
            queueing.park(
                tx, turn, ended.detail or "its follower gave it up before, so it may have run elsewhere"
            )
        return
    command = EndTurn(workspace_id, ended.prompt_id, TurnState(ended.outcome), ended.text, ended.detail)
    refusal = engine.execute(tx, command).refusal
    # A restored store may not know the turn, but the user still waits for its answer.
    if refusal and refusal.rule is not Rule.UNKNOWN_TURN:
        return
    origin = turn.origin if turn else None
    approvals.expire(tx, workspace_id)
    outbox.post(tx, workspace_id, answer, reply_to=origin)
    if ended.outcome is Outcome.INTERRUPTED:
        interruptions.announce(tx, workspace_id, turn, ended.detail)
    elif heading := _HEADINGS.get(ended.outcome):
        outbox.post(tx, workspace_id, styled("bold", heading) + f"\n{ended.detail}", reply_to=origin)
    else:
        outbox.post(tx, workspace_id, styled("italic", ended.detail), reply_to=origin)


def _own_turn(tx: Tx, workspace_id: str, turn_id: str) -> Turn | None:
    turn = records.turn(tx.db, turn_id)
    return turn if turn and turn.workspace_id == workspace_id else None
