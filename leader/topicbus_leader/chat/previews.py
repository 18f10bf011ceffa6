"""Shows that work is going on: a reaction to each prompt, its place in the queue, and its turn's progress.

None of it goes through the outbox. Only the latest state matters, and it has a low priority in the send
budget. A preview is one silent message that is edited, or with `preview = "draft"` a draft.
"""

import asyncio
import functools
import math
import time
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from topicbus_leader.chat import preview_text, queue_view
from topicbus_leader.model.address import Place, is_group
from topicbus_leader.model.state import TurnRecord, TurnState
from topicbus_leader.render.answer import NOTICEABLE_S
from topicbus_leader.render.text import Text
from topicbus_leader.store import (
    approval_records,
    bindings,
    bot_state,
    event_log,
    fences,
    followers,
    message_index,
    outbox,
    preview_messages,
    records,
    signals,
)
from topicbus_leader.store.outbox import Button, SendMessage
from topicbus_leader.store.preview_messages import PreviewMessage
from topicbus_leader.telegram import params
from topicbus_leader.telegram.client import BotClient
from topicbus_leader.telegram.in_flight import InFlight
from topicbus_leader.telegram.rate_limit import RateLimiter
from topicbus_leader.telegram.results import (
    CallNotSent,
    CallOk,
    CallRefused,
    CallResult,
    ErrorKind,
    is_final,
    is_refused,
)
from topicbus_leader.telegram.send_budget import Priority
from topicbus_protocol.messages import Progress
from topicbus_shared.base.clock import steady_s
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader

_TICK_S = 0.25
_MAX_TURNS = 6  # Turns of one queue that get a preview. Those further back get theirs as they move up.
_DRAFT_GAP_S = 1.0  # The least time between updates.
_MESSAGE_GAP_S = 3.0
_REFRESH_S = 10.0  # A draft lasts 30 s, and the time that a preview shows should move.
_NOT_SHOWN = object()  # Differs from any content, so that a call that failed is made again.


@dataclass
class _Shown:
    """What a turn's preview last showed, and when."""

    after_row: int  # The outbox row that its message must follow, such as the answer to the turn before.
    at: float  # Until it has shown anything, this is when the turn was first seen.
    content: object = None  # Whatever it was made from, to compare with.
    was_running: bool = False
    waits_since: float | None = None  # Since when its next update counts as waiting for the budget.
    began: tuple[float, float] | None = None  # The stored time that it counts from, and that on `steady_s`.

    def seconds_since(self, stored_at: float) -> float:
        """Counts from a stored time, and from then on takes no notice if the clock is set."""
        if self.began is None or self.began[0] != stored_at:
            self.began = (stored_at, steady_s() - max(0.0, time.time() - stored_at))
        return steady_s() - self.began[1]


class _WantedPreview(NamedTuple):
    """What a turn's preview should show now."""

    turn: TurnRecord
    place: Place
    content: object
    text: str
    buttons: list[Button]
    needs_user: bool


class Previews:
    """Owns one task for each busy workspace. It remembers which previews and reactions it has shown."""

    def __init__(
        self,
        db: Database,
        client: BotClient,
        limiter: RateLimiter,
        in_flight: InFlight,
        settings: Settings,
        progress: Mapping[str, Progress],
    ) -> None:
        self._db = db
        self._client = client
        self._limiter = limiter
        self._in_flight = in_flight
        self._settings = settings
        self._progress = progress
        self._shown: dict[str, _Shown] = {}
        self._reacted: deque[str] = deque(maxlen=1000)
        self._chats_without_drafts: set[int] = set()
        self._workspace_ids: set[str] = set()

    async def run(self) -> None:
        changed = self._db.signal(signals.RECORDS)
        async with asyncio.TaskGroup() as group:
            while True:
                changed.clear()
                wanted = preview_messages.workspace_ids(self._db.read) | records.busy_workspace_ids(
                    self._db.read
                )
                for workspace_id in wanted - self._workspace_ids:
                    self._workspace_ids.add(workspace_id)
                    group.create_task(self._run_workspace(workspace_id))
                await changed.wait()
                await asyncio.sleep(_TICK_S)

    async def _run_workspace(self, workspace_id: str) -> None:
        """Makes one step each tick, for as long as the workspace has an open turn or a preview to delete."""
        db = self._db.read
        seen: set[str] = set()
        while True:
            began = time.monotonic()
            turns = (
                [] if self._settings.activity == "off" else records.open_turns(db, workspace_id, _MAX_TURNS)
            )
            turns = [turn for turn in turns if not turn.joins]
            if (workspace := records.workspace(db, workspace_id)).archived:
                turns = [turn for turn in turns if turn.state is TurnState.RUNNING]
            turn_ids = {turn.id for turn in turns}
            for turn_id in seen - turn_ids:
                del self._shown[turn_id]
            for turn_id in turn_ids - seen:
                self._shown[turn_id] = _Shown(outbox.last_id(db, workspace_id), began)
            seen = turn_ids
            previews = preview_messages.of_workspace(db, workspace_id)
            stale = [preview for preview in previews if preview.turn_id not in turn_ids]
            if not turns and not stale:
                break
            if stale:
                await self._delete(stale[0])
            await self._react(turns)
            await self._update_first_due(workspace_id, turns)
            # A wait for the budget has taken a tick already, and sleeping now could miss the next call.
            tick_s = _TICK_S if followers.get(db, workspace_id).online and not workspace.pause else 1
            await asyncio.sleep(began + tick_s - time.monotonic())
        self._workspace_ids.remove(workspace_id)

    async def _react(self, turns: list[TurnRecord]) -> None:
        """Reacts to the first prompt that lacks a reaction."""
        for turn in turns:
            if turn.origin is not None and turn.id not in self._reacted:
                eyes = {"message_id": turn.origin.message_id, "reaction": [{"type": "emoji", "emoji": "👀"}]}
                if await self._call_outside_budget("setMessageReaction", turn.origin.place.chat_id, eyes):
                    self._reacted.append(turn.id)
                return

    async def _update_first_due(self, workspace_id: str, turns: list[TurnRecord]) -> None:
        for update in self._wanted(workspace_id, turns):
            if self._is_due(update):
                await self._show(update)
                return
            self._shown[update.turn.id].waits_since = None

    def _wanted(self, workspace_id: str, turns: list[TurnRecord]) -> Iterator[_WantedPreview]:
        db = self._db.read
        binding = bindings.get(db, workspace_id)
        if binding is None or binding.chat_id is None or not followers.get(db, workspace_id).online:
            return
        place = binding.place if bot_state.has_topics(db) else Place(binding.chat_id, None)
        if place is None or fences.blocks_sending(db, workspace_id):
            return
        heading = "" if place.thread_id else f"{binding.slot_label} · {records.name_of(db, workspace_id)}\n"
        workspace = records.workspace(db, workspace_id)
        for ahead, turn in enumerate(turns):
            seconds = self._shown[turn.id].seconds_since(event_log.waiting_or_running_since(db, turn.id))
            if seconds < NOTICEABLE_S:
                continue
            needs_user = False
            content: object
            if turn.state is TurnState.RUNNING:
                needs_user = bool(approval_records.open_in(db, workspace_id))
                progress = self._progress.get(workspace_id)
                progress = progress if progress and progress.prompt_id == turn.id else Progress(turn.id)
                text = preview_text.running(progress, self._settings.activity, seconds, needs_user=needs_user)
                # Any message from the bot clears a draft, so a new message counts as a change.
                is_draft = self._is_draft(turn, place)
                content = (
                    progress,
                    needs_user,
                    is_draft and message_index.newest_message_id(db, place.chat_id),
                )
            else:
                text = preview_text.waiting(ahead, workspace.pause, time.time())
                content = (text, bool(workspace.running))
            buttons = queue_view.preview_buttons(workspace, turn)
            yield _WantedPreview(turn, place, content, heading + text, buttons, needs_user)

    def _is_draft(self, turn: TurnRecord, place: Place) -> bool:
        return (
            self._settings.preview == "draft"
            and turn.state is TurnState.RUNNING
            and not is_group(place.chat_id)
            and place.thread_id is not None
            and place.chat_id not in self._chats_without_drafts
        )

    def _is_due(self, update: _WantedPreview) -> bool:
        db, turn = self._db.read, update.turn
        shown, is_draft = self._shown[turn.id], self._is_draft(turn, update.place)
        preview = preview_messages.get(db, turn.id)
        if preview is None or is_draft:
            # The request says that the turn waits. A draft would take the Send button that may answer it.
            if update.needs_user or _has_message_up_to(db, turn.workspace_id, shown.after_row):
                return False
        elif preview.message_id is None:
            return False  # Its send may have worked. A second message would stay behind for ever.
        age_s = math.inf if shown.content is None else time.monotonic() - shown.at
        if update.content != shown.content:
            return age_s >= (_DRAFT_GAP_S if is_draft else _MESSAGE_GAP_S)
        return turn.state is TurnState.RUNNING and not update.needs_user and age_s >= _REFRESH_S

    async def _show(self, update: _WantedPreview) -> None:
        """Shows the update in the turn's draft or preview message, if the budget has room this tick."""
        turn, place = update.turn, update.place
        shown, preview = self._shown[turn.id], preview_messages.get(self._db.read, turn.id)
        is_running, is_draft = turn.state is TurnState.RUNNING, self._is_draft(turn, place)
        if preview is not None and is_draft:
            await self._delete(preview)  # It showed the prompt's place in the queue.
            return
        priority = Priority.NEW_PREVIEW if is_running and not shown.was_running else Priority.PREVIEW
        # One that has long had nothing new to show has not been kept waiting.
        since = shown.waits_since = shown.waits_since or max(shown.at, time.monotonic() - _REFRESH_S)
        if not await self._limiter.wait_to_send(place.chat_id, priority, since=since, unless=_tick):
            return
        shown.waits_since = None
        if self._in_flight.stopping.is_set():
            return
        body = params.text(Text(update.text)) | params.keyboard(update.buttons)
        if is_draft:
            draft = {"draft_id": preview_text.draft_id(turn.id), "text": update.text, "can_stop": True}
            result = await self._client.call(
                "sendMessageDraft", params.address(place) | draft, turn_id=turn.id
            )
            if is_refused(result, ErrorKind.OTHER):
                self._chats_without_drafts.add(place.chat_id)
                return
        elif preview is None:
            with self._in_flight.counting():  # A message whose id is never recorded would stay for ever.
                result = await self._post(turn, place, body)
        else:
            where = {"chat_id": preview.chat_id, "message_id": preview.message_id}
            result = await self._client.call("editMessageText", where | body, turn_id=turn.id)
            if is_refused(result, ErrorKind.MESSAGE_GONE):  # Perhaps with its topic. The next is posted anew.
                await self._forget(preview)
        await self._limiter.record_flood_wait(place.chat_id, priority, result)
        shown.at, shown.was_running = time.monotonic(), is_running
        shown.content = update.content if is_final(result) else _NOT_SHOWN

    async def _post(self, turn: TurnRecord, place: Place, body: dict[str, object]) -> CallResult:
        message = params.address(place, turn.origin) | body | {"disable_notification": True}
        match result := await self._client.call("sendMessage", message, turn_id=turn.id):
            case CallRefused() | CallNotSent():
                return result
            case CallOk({"message_id": int(message_id)}):
                preview = PreviewMessage(turn.id, turn.workspace_id, place.chat_id, message_id)
            case _:  # It may have been posted, under an id that is not known.
                preview = PreviewMessage(turn.id, turn.workspace_id, place.chat_id, None)
        await self._db.write("sign.record", functools.partial(preview_messages.add, preview=preview))
        return result

    async def _delete(self, preview: PreviewMessage) -> None:
        if preview.message_id is not None:
            where = {"message_id": preview.message_id}
            if (result := await self._call_outside_budget("deleteMessage", preview.chat_id, where)) is None:
                return
            if not is_final(result):
                await asyncio.sleep(1)
                return
        await self._forget(preview)

    async def _forget(self, preview: PreviewMessage) -> None:
        await self._db.write("sign.forget", functools.partial(preview_messages.remove, preview=preview))

    async def _call_outside_budget(
        self, method: str, chat_id: int, fields: Mapping[str, object]
    ) -> CallResult | None:
        """Makes a call that Telegram does not count as a message. Returns None if it must wait longer."""
        priority = Priority.NEW_PREVIEW
        if not await self._limiter.wait_to_send(chat_id, priority, unless=_tick, is_message=False):
            return None
        result = await self._client.call(method, {"chat_id": chat_id, **fields})
        await self._limiter.record_flood_wait(chat_id, priority, result, is_message=False)
        return result


async def _tick() -> None:
    await asyncio.sleep(_TICK_S)


def _has_message_up_to(db: Reader, lane: str, row_id: int) -> bool:
    first = next((row for row in outbox.rows(db, lane) if isinstance(row.outgoing, SendMessage)), None)
    return first is not None and first.id <= row_id
