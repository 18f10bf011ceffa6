"""Streams events to a terminal or a program, one page for each `Watch` that it sends."""

import asyncio
import time
from collections.abc import Iterable, Mapping

from topicbus_leader.bus.server import Peer
from topicbus_leader.model import events
from topicbus_leader.model.state import TurnState, id_after_handoff
from topicbus_leader.store import event_log, lookup, records, signals
from topicbus_leader.store.event_log import LogEntry
from topicbus_protocol.errors import ProtocolError, RefusalReason
from topicbus_protocol.messages import PROGRESS_CHARS, BusMessage, Event, EventPage, Progress, Watch
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.waiting import wait_for_event
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader

_PROGRESS_POLL_S = 0.25  # Progress is not stored, so it raises no signal.
_PAGE_CHARS = 200_000
_MAX_OPEN_TURNS = 100


async def stream_events(
    db: Database, peer: Peer, request: BusMessage, progress: Mapping[str, Progress]
) -> None:
    """Answers each `Watch` as soon as there is anything to tell. The first is answered at once."""
    sent_progress: dict[str, Progress] = {}
    with db.watching(signals.RECORDS) as changed:
        while isinstance(request, Watch):
            workspace_id = lookup.find_workspace(db.read, request.workspace).id if request.workspace else None
            after = request.after
            while True:
                changed.clear()
                entries, cursor = _wanted_entries(db.read, request, workspace_id, after)
                page, cursor = _fill_page(db.read, entries, cursor)
                if cursor == event_log.last_seq(db.read):
                    page += _new_progress(db.read, request, workspace_id, progress, sent_progress)
                if page or after is None:
                    break
                if cursor == after:
                    await wait_for_event(changed, _PROGRESS_POLL_S)
                after = cursor
                await asyncio.sleep(0)  # Skipping a long run of unwanted entries must not block the loop.
            peer.send(EventPage(page, cursor, workspace_id or ""))
            request = await peer.receive()
    raise ProtocolError(RefusalReason.UNEXPECTED, "after a watch, a connection can send only further watches")


def _wanted_entries(
    db: Reader, request: Watch, workspace_id: str | None, after: int | None
) -> tuple[list[LogEntry], int]:
    """Reads the log entries that the request asks for. Also returns how far into the log it has looked."""
    last = event_log.last_seq(db)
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
