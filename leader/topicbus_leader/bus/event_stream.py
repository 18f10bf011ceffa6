"""Streams events to a terminal or a program, one page for each `Watch` that it sends."""

import asyncio
import functools
import math
import time
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from topicbus_leader.bus.server import Peer
from topicbus_leader.model import events
from topicbus_leader.model.state import TurnState, id_after_handoff
from topicbus_leader.store import event_log, lookup, records, signals, terminal_feed
from topicbus_leader.store.event_log import LogEntry
from topicbus_leader.views import terminal_notices
from topicbus_protocol.errors import ProtocolError, RefusalReason
from topicbus_protocol.messages import PROGRESS_CHARS, BusMessage, Event, EventPage, Progress, Watch
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.waiting import wait_for_event
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader

_PROGRESS_POLL_S = 0.25  # Progress is not stored, so it raises no signal.
_PAGE_CHARS = 200_000
_MAX_OPEN_TURNS = 100
_STILL_ATTACHED_S = terminal_feed.KEPT_S / 6


async def stream_events(
    db: Database, peer: Peer, request: BusMessage, progress: Mapping[str, Progress]
) -> None:
    """Answers each `Watch` as soon as there is anything to tell. The first is answered at once."""
    sent_progress: dict[str, Progress] = {}
    marked_at = -math.inf
    with db.watching(signals.RECORDS) as changed:
        while isinstance(request, Watch):
            workspace_id = lookup.find_workspace(db.read, request.workspace).id if request.workspace else None
            while True:
                changed.clear()
                if request.terminal and workspace_id and abs(time.time() - marked_at) > _STILL_ATTACHED_S:
                    marked_at = time.time()
                    # Not awaited, so that a terminal can watch while the disk is full.
                    mark = functools.partial(terminal_feed.mark_attached, workspace_id=workspace_id)
                    db.submit("terminal.submit", mark)
                page = read_page(db.read, request, workspace_id)
                if page.cursor == event_log.last_seq(db.read):
                    page.events.extend(_new_progress(db.read, request, workspace_id, progress, sent_progress))
                if page.events or page.notices or request.after is None:
                    break
                if page.cursor == request.after:
                    await wait_for_event(changed, _PROGRESS_POLL_S)
                request = replace(request, after=page.cursor, after_notice=page.notice_cursor)
                await asyncio.sleep(0)  # Skipping a long run of unwanted entries must not block the loop.
            peer.send(page)
            request = await peer.receive()
    raise ProtocolError(RefusalReason.UNEXPECTED, "after a watch, a connection can send only further watches")


def read_page(db: Reader, request: Watch, workspace_id: str | None) -> EventPage:
    """Reads what has happened since the request's cursors. A terminal's notices follow the page's events."""
    if not (request.terminal and workspace_id):
        return EventPage(*_fill_page(db, *_wanted_entries(db, request, workspace_id)), workspace_id or "")
    # Each read sees the newest commit, and this order keeps a notice from coming after a later event.
    after_notice = terminal_feed.last_id(db) if request.after_notice is None else request.after_notice
    entries, cursor = _wanted_entries(db, request, workspace_id)
    if request.after is None:
        return EventPage(*_fill_page(db, entries, cursor), workspace_id, [], after_notice)
    newest = terminal_feed.last_id(db)
    rows = terminal_notices.waiting_rows(db, workspace_id, request.terminal, after_notice)
    if rows:
        cursor = max(request.after, min(cursor, rows[0].after_event))
    page, cursor = _fill_page(db, [entry for entry in entries if entry.seq <= cursor], cursor)
    due = [row for row in rows if row.after_event <= cursor]
    notice_cursor = due[-1].id if due else after_notice if rows else max(after_notice, newest)
    notices = terminal_notices.notices(db, due, after_notice, notice_cursor)
    return EventPage(page, cursor, workspace_id, notices, notice_cursor)


def _wanted_entries(db: Reader, request: Watch, workspace_id: str | None) -> tuple[list[LogEntry], int]:
    """Reads the log entries that the request asks for. Also returns how far into the log it has looked."""
    last, after = event_log.last_seq(db), request.after
    if request.turn_id:
        if records.turn(db, request.turn_id) is None:
            raise Rejected(f"There is no turn {request.turn_id}.")
        return [
            entry for entry in event_log.of_turn(db, request.turn_id) if (after or 0) < entry.seq <= last
        ], last
    if after is None:
        return _entries_of_open_turns(db, workspace_id, last), last
    scanned = event_log.page_after(db, after)
    wanted = [entry for entry in scanned if workspace_id in (None, getattr(entry.event, "workspace_id", ""))]
    return wanted, scanned[-1].seq if scanned else last


def _entries_of_open_turns(db: Reader, workspace_id: str | None, last: int) -> list[LogEntry]:
    """Reads what a new watcher must catch up on. Approvals that have closed are left out."""
    entries = [
        entry
        for busy_id in ([workspace_id] if workspace_id else records.busy_workspace_ids(db))
        for turn in records.open_turns(db, busy_id, _MAX_OPEN_TURNS)
        for entry in event_log.of_turn(db, turn.id)
        if entry.seq <= last
    ]
    closed = {entry.event.approval_id for entry in entries if isinstance(entry.event, events.ApprovalClosed)}
    return [entry for entry in entries if getattr(entry.event, "approval_id", None) not in closed]


def _fill_page(db: Reader, entries: Iterable[LogEntry], cursor: int) -> tuple[list[Event], int]:
    """Converts as many entries as fit in one envelope. Returns them, and the cursor after the last."""
    page: list[Event] = []
    size = 0
    for entry in sorted(entries, key=lambda entry: entry.seq):
        if size > _PAGE_CHARS:
            return page, entry.seq - 1
        if not isinstance(entry.event, events.ProjectEvent):
            page.append(event := _public_event(db, entry.event))
            size += sum(map(len, (event.text, event.detail, event.reason, event.said, *event.options))) + 200
    return page, cursor


def _public_event(db: Reader, event: events.WorkspaceEvent | events.TurnEvent) -> Event:
    subject = (
        str(event.__struct_config__.tag),
        records.name_of(db, event.workspace_id),
        getattr(event, "turn_id", ""),
    )
    match event:
        case events.TurnQueued() | events.TurnEdited():
            return Event(*subject, event.text)
        case events.TurnEnded():
            turn = records.turn(db, event.turn_id)
            joins = turn.joins if turn else ""
            successor = id_after_handoff(event.turn_id) if event.state is TurnState.MOVED else joins
            return Event(*subject, event.answer, event.detail, event.state, successor)
        case events.ApprovalOpened(asked=asked, unasked=True):  # A watcher must not try to answer it.
            return Event(
                "request.allowed", *subject[1:], asked.title, asked.detail, request_id=event.approval_id
            )
        case events.ApprovalOpened(asked=asked):
            options = tuple(option.name for option in asked.options)
            return Event(
                *subject,
                asked.title,
                asked.detail,
                request_id=event.approval_id,
                options=options,
                takes_text=asked.takes_text,
                reason=asked.reason,
                said=asked.said,
            )
        case events.TurnStarted():
            return Event(*subject, successor=event.joins)
        case events.Paused():
            return Event(*subject, event.pause.describe(time.time()))
        case events.ApprovalClosed():
            return Event(*subject, event.verdict, request_id=event.approval_id)
        case _:
            return Event(*subject)  # Any other event is told by its type alone.


def _new_progress(
    db: Reader,
    request: Watch,
    wanted_id: str | None,
    latest: Mapping[str, Progress],
    sent: dict[str, Progress],
) -> list[Event]:
    """Lists the progress that this watcher has not been sent, and adds it to `sent`."""
    page = []
    for workspace_id, progress in latest.items():
        is_wanted = wanted_id in (None, workspace_id) and request.turn_id in ("", progress.prompt_id)
        if is_wanted and sent.get(workspace_id) != progress:
            sent[workspace_id] = progress
            turn = records.own_turn(db, workspace_id, progress.prompt_id)
            if turn is not None and turn.state is TurnState.RUNNING:
                name, text = records.name_of(db, workspace_id), progress.text[-PROGRESS_CHARS:]
                page.append(Event("turn.progress", name, turn.id, text, tools=progress.tools[-10:]))
    return page
