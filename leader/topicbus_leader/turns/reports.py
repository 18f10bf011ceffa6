"""Applies a follower's reports. Each commits with the chat messages that it causes, and with the cursor."""

import logging
from typing import NamedTuple, assert_never

from msgspec import Raw

from topicbus_leader.render.file_names import unlinked
from topicbus_leader.render.layouts import Layout, LayoutJob, MarkdownReport
from topicbus_leader.render.notice import follower_notice
from topicbus_leader.store import (
    assignments,
    followers,
    last_checks,
    outbox,
    parked,
    records,
    workspace_facts,
)
from topicbus_leader.turns import (
    agent_options,
    agent_posts,
    agent_session,
    approvals,
    cards,
    desk_visits,
    endings,
    git_actions,
    handoff,
    merges,
    patches,
    queue,
    queue_changes,
    queue_control,
    queue_list,
    rendering,
    request_card,
    turn_costs,
)
from topicbus_leader.turns.races import race_start, race_steps
from topicbus_leader.turns.schedules import schedule_changes
from topicbus_protocol import codec, items
from topicbus_protocol.errors import ProtocolError, RefusalReason
from topicbus_protocol.messages import Reports
from topicbus_shared.base.text import clip
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx, is_store_fault

log = logging.getLogger(__name__)


class PreparedReport(NamedTuple):
    report: items.Report
    layout: Layout
    page: bytes = b""  # Of a long patch.


async def commit_batch(
    db: Database, settings: Settings, workspace_id: str, generation: int, batch: Reports
) -> int:
    """Renders the batch's answers, and then commits its reports. Returns the cursor to acknowledge."""
    decoded = _decode(batch)
    prepared = _with_layouts(decoded, await rendering.run(_layout_job(decoded, settings)))
    for index, report in enumerate(decoded):
        if isinstance(report, items.Patch) and patches.is_long(report):
            prepared[index] = PreparedReport(report, Layout(), await rendering.diff_page(report))
    return await db.write(
        "reports.take", lambda tx: apply_batch(tx, settings, workspace_id, generation, batch, prepared)
    )


def prepare(batch: Reports, settings: Settings) -> list[PreparedReport | ProtocolError]:
    """Decodes and renders each report, in this thread however long that takes. A patch gets no page."""
    decoded = _decode(batch)
    return _with_layouts(decoded, _layout_job(decoded, settings).run())


def apply_batch(
    tx: Tx,
    settings: Settings,
    workspace_id: str,
    generation: int,
    batch: Reports,
    prepared: list[PreparedReport | ProtocolError],
) -> int:
    """Applies the reports that are new, and returns the cursor. One that fails is parked and blocks none."""
    follower = followers.get(tx.db, workspace_id)
    if follower.generation != generation:
        raise ProtocolError(RefusalReason.STALE_GENERATION, "the workspace has registered again")
    cursor = follower.report_cursor
    for seq, body in batch.unseen(cursor):
        cursor, entry = seq, prepared[seq - batch.first]
        try:
            with tx.attempt():
                if isinstance(entry, ProtocolError):
                    raise entry
                _apply(tx, settings, workspace_id, *entry)
        except Exception as error:
            if is_store_fault(error):
                raise
            data = bytes(body)
            parked.park(tx, parked.ParkedKind.REPORT, workspace_id, str(error), repr(data[:2000]), data)
    queue_list.update_followed(tx, workspace_id)
    followers.set_report_cursor(tx, workspace_id, cursor)
    return cursor


def apply_parked(tx: Tx, settings: Settings, workspace_id: str, body: bytes) -> None:
    """Tries a parked report again. Raises if it still fails."""
    [entry] = prepare(Reports(1, [Raw(body)]), settings)
    if isinstance(entry, ProtocolError):
        raise entry
    _apply(tx, settings, workspace_id, *entry)


def _decode(batch: Reports) -> list[items.Report | ProtocolError]:
    decoded: list[items.Report | ProtocolError] = []
    for body in batch.items:
        try:
            decoded.append(codec.REPORTS.decode(body))
        except ProtocolError as error:
            decoded.append(error)
    return decoded


def _layout_job(decoded: list[items.Report | ProtocolError], settings: Settings) -> LayoutJob:
    with_markdown = [report for report in decoded if isinstance(report, MarkdownReport)]
    return LayoutJob(with_markdown, settings.activity, settings.rich_messages)


def _with_layouts(
    decoded: list[items.Report | ProtocolError], layouts: list[Layout]
) -> list[PreparedReport | ProtocolError]:
    remaining = iter(layouts)
    return [
        report
        if isinstance(report, ProtocolError)
        else PreparedReport(report, next(remaining) if isinstance(report, MarkdownReport) else Layout())
        for report in decoded
    ]


def _apply(
    tx: Tx, settings: Settings, workspace_id: str, report: items.Report, layout: Layout, page: bytes
) -> None:
    turn_costs.observe(tx, settings, workspace_id, report)
    race_steps.observe(tx, workspace_id, report)
    match report:
        case items.Started():
            if queue.start_turn(tx, workspace_id, report.prompt_id, report.joins).applied and report.joins:
                queue_control.announce_join(tx, workspace_id, report.prompt_id)
        case items.ApprovalAsked():
            turn = records.own_turn(tx.db, workspace_id, report.prompt_id)
            approvals.ask(tx, workspace_id, report, layout.approval, turn.origin if turn else None)
            request_card.show_next_field(tx, workspace_id, report)
        case items.AllowedUnasked(asked):
            approvals.record_unasked(tx, workspace_id, asked)
        case items.Notice(text, items.GitOffer() as offer):
            git_actions.show_offer(tx, workspace_id, text, offer)
        case items.Notice(text, is_interim=True):
            shown = unlinked(clip(text, items.MAX_LINE_CHARS))
            outbox.post(tx, workspace_id, shown, is_event=True)
            outbox.show_in_terminals(tx, workspace_id, outbox.SendMessage(shown, ref=items.INTERIM_REF))
        case items.Notice():
            if report.ends_assignment:
                assignments.remove(tx, workspace_id)
            agent_posts.post_text(tx, workspace_id, follower_notice(report.text), may_be_reply=True)
            if report.ends_assignment:
                schedule_changes.remove_with_worktree(tx, workspace_id)
        case items.Ended():
            workspace_facts.record_context(tx, workspace_id, report.context_percent)
            with outbox.for_turn(tx, report.prompt_id):
                endings.apply_ending(tx, settings, workspace_id, report, layout.answer)
        case items.PromptsReleased():
            handoff.apply_release(tx, workspace_id, report)
        case items.SessionReplaced():
            agent_session.finish_replacement(tx, workspace_id, report.id)
        case items.PromptEdited() | items.MovedAhead() | items.TooLate() | items.QueueCleared():
            queue_changes.apply_report(tx, workspace_id, report)
        case items.OptionsListed():
            agent_options.show(tx, workspace_id, report)
        case items.CommandRunning():
            followers.record_running_command(tx, workspace_id, report.what)
        case items.CommandsListed():
            followers.record_commands(tx, workspace_id, report.commands)
        case items.AgentState(asleep, session):
            followers.record_agent_state(tx, workspace_id, asleep=asleep, session=session)
        case items.WorkspaceFacts():
            workspace_facts.record(tx, workspace_id, report)
        case items.BranchMerged():
            merges.tell_parent(tx, workspace_id, report)
        case items.DeskLeft(visit_id, changes):
            desk_visits.end(tx, workspace_id, visit_id, changes)
        case items.Patch():
            patches.show(tx, workspace_id, report, page)
        case items.Card():
            cards.show(tx, workspace_id, report)
        case items.CheckEnded():
            last_checks.record(tx, workspace_id, report)
        case items.GitProposal():
            git_actions.ask_to_confirm(tx, workspace_id, report)
        case items.WorktreeMade():
            git_actions.assign_worktree(tx, workspace_id, report)
        case items.RaceBegun():
            race_start.apply_begun(tx, workspace_id, report)
        case items.RaceStepEnded():
            race_steps.apply_step(tx, workspace_id, report)
        case items.DeliveryUnreadable(seq, reason):
            log.error("%s declined delivery %d: %s", records.name_of(tx.db, workspace_id), seq, reason)
            outbox.post(tx, workspace_id, f"⚠️ The follower could not read a delivery ({reason}). Upgrade it.")
        case _:
            assert_never(report)
