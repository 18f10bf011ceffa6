"""Followers say what happened; this decides what Telegram sees, in the transaction that takes the report."""

import asyncio
import logging

from msgspec import Raw

from topicbus_leader.model.address import Origin
from topicbus_leader.model.commands import EndTurn, Rule, StartTurn
from topicbus_leader.model.state import TurnRecord, TurnState
from topicbus_leader.render.answer import AnswerLayout, lay_out
from topicbus_leader.render.markdown import unlinked
from topicbus_leader.render.text import Text, styled
from topicbus_leader.store import bindings, engine, followers, outbox, parked, records
from topicbus_leader.store.outbox import FileUpload, SendMessage
from topicbus_leader.turns import (
    agent_options,
    agent_session,
    approvals,
    git_actions,
    handoff,
    queue,
    queue_control,
    retry,
)
from topicbus_protocol import codec
from topicbus_protocol.errors import ProtocolError, RefusalReason
from topicbus_protocol.items import (
    ApprovalAsked,
    DeliveryUnreadable,
    Ended,
    GitProposal,
    MovedAhead,
    Notice,
    OptionsListed,
    Patch,
    PromptEdited,
    PromptsReleased,
    QueueCleared,
    Report,
    SessionReplaced,
    Started,
    TooLate,
    TurnOutcome,
)
from topicbus_protocol.messages import Reports
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx, is_store_fault
from topicbus_shared.process.logs import log_context

log = logging.getLogger(__name__)

_INLINE_BYTES = 400  # A larger batch is rendered in a thread, so that it holds up no other workspace.
_HEADINGS = {
    TurnOutcome.FAILED: "❌ This turn failed.",
    TurnOutcome.STOPPED: "⏹ Stopped.",
    TurnOutcome.SKIPPED: "⏭ Skipped.",
}

# A report with the layout of its answer, or why it is unreadable.
_Read = tuple[Report, AnswerLayout] | ProtocolError


async def take_reports(
    db: Database, settings: Settings, workspace_id: str, generation: int, batch: Reports
) -> int:
    """Commits the batch's new reports with the messages that they cause. Returns the new cursor."""
    is_small = sum(map(len, batch.items)) <= _INLINE_BYTES
    read = _read_all(batch, settings) if is_small else await asyncio.to_thread(_read_all, batch, settings)

    def commit(tx: Tx) -> int:
        link = followers.get(tx.db, workspace_id)
        if link.generation != generation:
            raise ProtocolError(RefusalReason.STALE_GENERATION, "the workspace has registered again")
        cursor = link.report_cursor
        for cursor, raw in batch.unseen(cursor):  # noqa: B020
            _take(tx, workspace_id, raw, read[cursor - batch.first])
        followers.set_report_cursor(tx, workspace_id, cursor)
        return cursor

    return await db.write("reports.take", commit)


def take_again(tx: Tx, settings: Settings, workspace_id: str, body: bytes) -> None:
    _take(tx, workspace_id, Raw(body), _read(Raw(body), settings))


def _read_all(batch: Reports, settings: Settings) -> list[_Read]:
    return [_read(raw, settings) for raw in batch.items]


def _read(raw: Raw, settings: Settings) -> _Read:
    try:
        report = codec.REPORTS.decode(raw)
    except ProtocolError as error:
        return error
    return report, lay_out(report, settings) if isinstance(report, Ended) else AnswerLayout()


def _take(tx: Tx, workspace_id: str, raw: Raw, read: _Read) -> None:
    try:
        with tx.attempt():
            if isinstance(read, ProtocolError):
                raise read
            _apply(tx, workspace_id, *read)
    except Exception as error:
        if is_store_fault(error):
            raise
        parked.park(
            tx, parked.ParkedKind.REPORT, workspace_id, str(error), repr(bytes(raw)[:2000]), bytes(raw)
        )


def _apply(tx: Tx, workspace_id: str, report: Report, answer: AnswerLayout) -> None:
    match report:
        case Started():
            engine.execute(tx, StartTurn(workspace_id, report.prompt_id))
        case ApprovalAsked():
            turn = _own_turn(tx, workspace_id, report.prompt_id)
            approvals.ask(tx, workspace_id, report, turn.origin if turn else None)
        case Notice():
            outbox.post(tx, workspace_id, unlinked(report.text))
        case Ended():
            _end(tx, workspace_id, report, answer)
        case PromptsReleased():
            handoff.take_released(tx, workspace_id, report)
        case SessionReplaced():
            agent_session.renewed(tx, workspace_id, report.id)
        case PromptEdited() | MovedAhead() | TooLate() | QueueCleared():
            queue_control.take(tx, workspace_id, report)
        case OptionsListed():
            agent_options.offered(tx, workspace_id, report)
        case Patch():
            git_actions.show_patch(tx, workspace_id, report)
        case GitProposal():
            git_actions.propose(tx, workspace_id, report)
        case DeliveryUnreadable():
            log.error(
                "%s declined delivery %d: %s", bindings.label(tx.db, workspace_id), report.seq, report.reason
            )
            outbox.post(
                tx, workspace_id, f"⚠️ The follower could not read a delivery ({report.reason}). Upgrade it."
            )


def _end(tx: Tx, workspace_id: str, ended: Ended, answer: AnswerLayout) -> None:
    turn = _own_turn(tx, workspace_id, ended.prompt_id)
    if ended.outcome is TurnOutcome.PARKED:
        if turn:
            queue.park(
                tx, turn, ended.detail or "its follower gave it up before, so it may have run elsewhere"
            )
        return
    command = EndTurn(workspace_id, ended.prompt_id, TurnState(ended.outcome), ended.text, ended.detail)
    refusal = engine.execute(tx, command).refusal
    # A restored store may not know the turn, but the user still waits for its answer.
    if refusal and refusal.rule is not Rule.UNKNOWN_TURN:
        approvals.expire(tx, workspace_id, ended.prompt_id)
        return
    if turn and turn.state is TurnState.PARKED:
        parked.drop_prompt(tx, turn.id)  # It is in doubt no longer, and a retry would run it twice.
    log.info(
        "Recorded the turn as %s",
        ended.outcome,
        extra=log_context(bindings.label(tx.db, workspace_id), ended.prompt_id),
    )
    origin = turn.origin if turn else None
    approvals.expire(tx, workspace_id)
    _post_answer(tx, workspace_id, ended, answer, origin)
    footer = Text("\n") + answer.footer if answer.footer.text and not answer.parts else Text()
    if ended.outcome is TurnOutcome.INTERRUPTED:
        retry.announce(tx, workspace_id, turn, ended.detail)
    elif heading := _HEADINGS.get(ended.outcome):
        text = styled("bold", heading) + (ended.detail and f"\n{ended.detail}") + footer
        outbox.post(tx, workspace_id, text, reply_to=origin)
    elif ended.detail:
        outbox.post(tx, workspace_id, styled("italic", ended.detail) + footer, reply_to=origin)


def _post_answer(
    tx: Tx, workspace_id: str, ended: Ended, answer: AnswerLayout, origin: Origin | None
) -> None:
    if answer.rich is not None and answer.parts:
        outbox.append(
            tx,
            workspace_id,
            SendMessage(answer.parts[0], origin, rich=answer.rich, more=tuple(answer.parts[1:])),
        )
        return
    outbox.post(tx, workspace_id, answer.parts, reply_to=origin)
    if answer.attached:
        upload = FileUpload(outbox.keep_bytes(tx, ended.text.encode()), "answer.md")
        caption = Text("That was the start. Here is the whole answer.\n") + answer.footer
        outbox.append(tx, workspace_id, SendMessage(caption, upload=upload))


def _own_turn(tx: Tx, workspace_id: str, turn_id: str) -> TurnRecord | None:
    turn = records.turn(tx.db, turn_id)
    return turn if turn and turn.workspace_id == workspace_id else None
