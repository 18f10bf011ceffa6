"""Tells a terminal or a program what happens, as fast as it asks and no faster."""

import asyncio
from collections.abc import Iterable, Mapping

from topicbus_leader.bus.server import Peer
from topicbus_leader.model import events
from topicbus_leader.model.state import TurnState
from topicbus_leader.store import bindings, event_log, records
from topicbus_leader.store.event_log import LogEntry
from topicbus_leader.store.lookup import find_workspace
from topicbus_leader.turns import handoff
from topicbus_protocol.errors import ProtocolError, RefusalReason
from topicbus_protocol.messages import PROGRESS_CHARS, BusMessage, Event, EventPage, Progress, Watch
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.waiting import wait_for_event
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader

_LOOK_S = 0.25  # For progress, which is not stored and wakes nobody.
_PAGE = 200
_PAGE_CHARS = 200_000
_OPEN_TURNS = 100


async def watch(db: Database, peer: Peer, wish: BusMessage, progress: Mapping[str, Progress]) -> None:
    told: dict[str, Progress] = {}
    with db.watching(records.SIGNAL) as changed:
        while isinstance(wish, Watch):
            spaces = [find_workspace(db.read, wish.workspace).id] if wish.workspace else None
            after = wish.after
            while True:
                changed.clear()
                entries, cursor = _entries(db.read, wish, spaces, after)
                found, cursor = _page(db.read, entries, cursor)
                if cursor == event_log.head(db.read):
                    found += _progress(db.read, wish, spaces, progress, told)
                if found or after is None:
                    break
                if cursor == after:
                    await wait_for_event(changed, _LOOK_S)
                after = cursor
                await asyncio.sleep(0)
            peer.send(EventPage(found, cursor, spaces[0] if spaces else ""))
            wish = await peer.receive()
    raise ProtocolError(RefusalReason.UNEXPECTED, "a watcher can only watch on")


def _entries(
    db: Reader, wish: Watch, spaces: list[str] | None, after: int | None
) -> tuple[list[LogEntry], int]:
    """Those that are wanted, and how far it has looked."""
    head = event_log.head(db)
    if wish.turn_id:
        if records.turn(db, wish.turn_id) is None:
            raise Rejected(f"There is no turn {wish.turn_id}.")
        return [each for each in event_log.of_turn(db, wish.turn_id) if (after or 0) < each.seq <= head], head
    if after is None:
        turns = [
            turn
            for each in spaces or records.busy_workspaces(db)
            for turn in records.open_turns(db, each, _OPEN_TURNS)
        ]
        entries = [each for turn in turns for each in event_log.of_turn(db, turn.id) if each.seq <= head]
        closed = {each.event.request_id for each in entries if isinstance(each.event, events.ApprovalClosed)}
        return [each for each in entries if getattr(each.event, "request_id", None) not in closed], head
    page = list(event_log.after(db, after, _PAGE))
    wanted = [each for each in page if spaces is None or getattr(each.event, "workspace_id", "") in spaces]
    return wanted, page[-1].seq if page else head


def _page(db: Reader, entries: Iterable[LogEntry], cursor: int) -> tuple[list[Event], int]:
    """As many as fit in one envelope."""
    found: list[Event] = []
    size = 0
    for entry in sorted(entries, key=lambda each: each.seq):
        if size > _PAGE_CHARS:
            return found, entry.seq - 1
        if event := _flat(db, entry.event):
            found.append(event)
            size += len(event.text) + len(event.detail) + 200
    return found, cursor


def _flat(db: Reader, event: events.ModelEvent) -> Event | None:
    if not isinstance(event, events.TurnEvent | events.WorkspaceEvent):
        return None
    head = (
        str(event.__struct_config__.tag),
        bindings.label(db, event.workspace_id),
        getattr(event, "turn_id", ""),
    )
    match event:
        case events.TurnRequested() | events.TurnEdited():
            return Event(*head, event.text)
        case events.TurnEnded():
            successor = handoff.successor_id(event.turn_id) if event.state is TurnState.MOVED else ""
            return Event(*head, event.answer, event.detail, event.state, successor)
        case events.ApprovalOpened(asked=asked):
            options = tuple(option.name for option in asked.options)
            return Event(
                *head,
                asked.title,
                asked.detail,
                request_id=event.request_id,
                options=options,
                takes_text=asked.takes_text,
            )
        case events.ApprovalClosed():
            return Event(*head, event.verdict, request_id=event.request_id)
    return Event(*head)


def _progress(
    db: Reader,
    wish: Watch,
    spaces: list[str] | None,
    latest: Mapping[str, Progress],
    told: dict[str, Progress],
) -> list[Event]:
    found = []
    for workspace_id, progress in latest.items():
        is_wanted = (spaces is None or workspace_id in spaces) and wish.turn_id in ("", progress.prompt_id)
        if is_wanted and told.get(workspace_id) != progress:
            told[workspace_id] = progress
            turn = records.turn(db, progress.prompt_id)
            if turn is not None and turn.workspace_id == workspace_id and turn.state is TurnState.RUNNING:
                name = bindings.label(db, workspace_id)
                found.append(
                    Event(
                        "turn.progress",
                        name,
                        turn.id,
                        progress.text[-PROGRESS_CHARS:],
                        tools=progress.tools[-10:],
                    )
                )
    return found
