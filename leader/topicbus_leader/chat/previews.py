"""Shows that work is going on: a reaction to each prompt, its place in the queue, and its turn's progress.

None of it goes through the outbox. Only the latest state matters, and only spare send budget is used.
"""

import asyncio
import functools
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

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
from topicbus_leader.store.outbox import Button
from topicbus_leader.store.preview_messages import PreviewMessage
from topicbus_leader.telegram import params
from topicbus_leader.telegram.client import BotClient
from topicbus_leader.telegram.rate_limit import RateLimiter
from topicbus_leader.telegram.results import CallOk, CallRefused, CallResult, ErrorKind, is_final, is_refused
from topicbus_protocol.messages import Progress
from topicbus_shared.db.database import Database

_TICK_S = 0.25
_MAX_TURNS = 6  # Turns of one queue that get a preview. Those further back get theirs as they move up.
_DRAFT_GAP_S = 1.0  # The least time between updates.
_MESSAGE_GAP_S = 3.0
_REFRESH_S = 10.0  # A draft lasts 30 s, and the time that a preview shows should move.
# Shares of a group's cap for each minute. Every turn gets its Stop button before any preview is updated.
_BUDGET_SHARES = {"sendMessage": 0.6, "sendMessageDraft": 0.6, "editMessageText": 0.3}


@dataclass
class _LastShown:
    """What a turn's preview last showed, and when."""

    content: object = None  # Whatever it was made from, to compare with.
    at: float = float("-inf")


class Previews:
    """Owns one task for each busy workspace. It remembers which previews and reactions it has shown."""

    def __init__(
        self,
        db: Database,
        client: BotClient,
        limiter: RateLimiter,
        activity: str,
        progress: Mapping[str, Progress],
    ) -> None:
        self._db = db
        self._client = client
        self._limiter = limiter
        self._activity = activity
        self._progress = progress
        self._last_shown: dict[str, _LastShown] = {}
        self._reacted: deque[str] = deque(maxlen=1000)
        self._drafts_refused = False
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
        """Makes one call each tick, for as long as the workspace has an open turn or a preview to delete."""
        db = self._db.read
        seen: set[str] = set()
        while True:
            turns = [] if self._activity == "off" else records.open_turns(db, workspace_id, _MAX_TURNS)
            turns = [turn for turn in turns if not turn.joins]
            if (workspace := records.workspace(db, workspace_id)).archived:
                turns = [turn for turn in turns if turn.state is TurnState.RUNNING]
            seen |= (turn_ids := {turn.id for turn in turns})
            stale = [
                preview
                for preview in preview_messages.of_workspace(db, workspace_id)
                if preview.turn_id not in turn_ids
            ]
            if stale:
                await self._delete(stale[0])
            elif turns:
                await self._make_next_call(workspace_id, turns)
            else:
                break
            await asyncio.sleep(
                _TICK_S if followers.get(db, workspace_id).online and not workspace.pause else 1
            )
        for turn_id in seen:
            self._last_shown.pop(turn_id, None)
        self._workspace_ids.remove(workspace_id)

    async def _make_next_call(self, workspace_id: str, turns: list[TurnRecord]) -> None:
        """Reacts to the first prompt that lacks a reaction, or else updates the first preview that is due."""
        db = self._db.read
        binding = bindings.get(db, workspace_id)
        if binding is None or binding.chat_id is None or outbox.count(db, workspace_id):
            return  # Answers go first.
        for turn in turns:
            if turn.origin is not None and turn.id not in self._reacted:
                reaction = {
                    "message_id": turn.origin.message_id,
                    "reaction": [{"type": "emoji", "emoji": "👀"}],
                }
                if await self._call("setMessageReaction", turn.origin.place.chat_id, reaction):
                    self._reacted.append(turn.id)
                return
        place = binding.place if bot_state.has_topics(db) else Place(binding.chat_id, None)
        if (
            place is None
            or fences.blocks_sending(db, workspace_id)
            or not followers.get(db, workspace_id).online
        ):
            return
        heading = "" if place.thread_id else f"{binding.slot_label} · {records.name_of(db, workspace_id)}\n"
        workspace = records.workspace(db, workspace_id)
        for ahead, turn in enumerate(turns):
            seconds = time.time() - event_log.waiting_or_running_since(db, turn.id)
            if turn.state is TurnState.RUNNING:
                content, text = self._running_preview(turn, place, seconds)
            else:
                text = preview_text.waiting(ahead, workspace.pause, time.time())
                content = (text, bool(workspace.running))
            buttons = queue_view.preview_buttons(workspace, turn)
            if seconds >= NOTICEABLE_S and await self._update_if_due(
                turn, place, content, heading + text, buttons
            ):
                return

    def _running_preview(self, turn: TurnRecord, place: Place, seconds: float) -> tuple[object, str]:
        """Returns what the preview is made from, and its text."""
        progress = self._progress.get(turn.workspace_id)
        progress = progress if progress and progress.prompt_id == turn.id else Progress(turn.id)
        needs_user = bool(approval_records.open_in(self._db.read, turn.workspace_id))
        # Any message from the bot clears a draft, so in a private chat a new message counts as a change.
        newest = (
            None if is_group(place.chat_id) else message_index.newest_message_id(self._db.read, place.chat_id)
        )
        text = preview_text.running(progress, self._activity, seconds, needs_user=needs_user)
        return (progress, needs_user, newest), text

    async def _update_if_due(
        self, turn: TurnRecord, place: Place, content: object, text: str, buttons: list[Button]
    ) -> bool:
        """Shows the text in the turn's draft or preview message. Returns whether an update was due."""
        is_running = turn.state is TurnState.RUNNING
        preview = preview_messages.get(self._db.read, turn.id)
        as_draft = (
            is_running
            and not is_group(place.chat_id)
            and place.thread_id is not None
            and not self._drafts_refused
        )
        last = self._last_shown.setdefault(turn.id, _LastShown())
        age_s = time.monotonic() - last.at
        if content != last.content:
            is_due = age_s >= (_DRAFT_GAP_S if as_draft else _MESSAGE_GAP_S)
        else:
            is_due = is_running and age_s >= _REFRESH_S
        if not is_due:
            return False
        if preview is not None and as_draft:
            await self._delete(preview)  # It showed the prompt's place in the queue.
            return True
        body = params.text(Text(text)) | params.keyboard(buttons)
        if as_draft:
            draft = {"draft_id": preview_text.draft_id(turn.id), "text": text, "can_stop": True}
            result = await self._call("sendMessageDraft", place.chat_id, params.address(place) | draft)
            self._drafts_refused = is_refused(result, ErrorKind.OTHER)
        elif preview is None:
            result = await self._post(turn, place, body)
        elif preview.message_id is not None:
            result = await self._call(
                "editMessageText", preview.chat_id, {"message_id": preview.message_id} | body
            )
        else:
            return False  # Its send may have worked. A second message would stay behind for ever.
        if result is not None:
            last.content, last.at = content, time.monotonic()
        return True

    async def _post(self, turn: TurnRecord, place: Place, body: dict[str, object]) -> CallResult | None:
        message = params.address(place, turn.origin) | body | {"disable_notification": True}
        match result := await self._call("sendMessage", place.chat_id, message):
            case None | CallRefused():
                return result
            case CallOk({"message_id": int(message_id)}):
                preview = PreviewMessage(turn.id, turn.workspace_id, place.chat_id, message_id)
            case _:  # It may have been posted, under an id that is not known.
                preview = PreviewMessage(turn.id, turn.workspace_id, place.chat_id, None)
        await self._db.write("sign.record", functools.partial(preview_messages.add, preview=preview))
        return result

    async def _delete(self, preview: PreviewMessage) -> None:
        if preview.message_id is not None:
            result = await self._call("deleteMessage", preview.chat_id, {"message_id": preview.message_id})
            if result is None or not is_final(result):
                await asyncio.sleep(1)
                return
        await self._db.write("sign.forget", functools.partial(preview_messages.remove, preview=preview))

    async def _call(self, method: str, chat_id: int, fields: Mapping[str, object]) -> CallResult | None:
        """Makes the call if the budget has room to spare, and returns None if it has not."""
        if not self._limiter.try_spend_spare(chat_id, _BUDGET_SHARES.get(method)):
            return None
        result = await self._client.call(method, {"chat_id": chat_id, **fields})
        if isinstance(result, CallRefused) and result.kind is ErrorKind.FLOOD:
            # A draft can be told to wait for minutes. If the limit binds answers too, they get their own 429.
            self._limiter.pause_optional_calls(chat_id, result.retry_after_s)
        return result
