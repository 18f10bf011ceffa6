"""Signs of life: a reaction, a place in the queue, and what a running turn is doing.

All of it is latest-wins, and uses only what the chat's budget has to spare.
"""

import asyncio
import functools
import time
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass

from topicbus_leader.model.address import Place
from topicbus_leader.model.state import TurnRecord, TurnState
from topicbus_leader.render.answer import NOTICEABLE_S
from topicbus_leader.store import (
    bindings,
    bot_state,
    event_log,
    fences,
    followers,
    message_index,
    outbox,
    preview_messages,
    records,
)
from topicbus_leader.telegram.client import BotClient
from topicbus_leader.telegram.rate_limit import RateLimiter
from topicbus_leader.telegram.results import CallOk, CallRefused, CallResult, ErrorKind
from topicbus_protocol.messages import Progress
from topicbus_shared.db.database import Database

_LOOK_S = 0.25
_SHOWN = 6  # Prompts of one queue that get signs. Those further back get theirs as they move up.
_GAP_S = {True: 1.0, False: 3.0}  # Between updates of a draft, and of a message.
_REFRESH_S = 10.0  # A draft lasts 30 s, and the time that it shows should move.
# Of a group's minute. Every turn gets its Stop button before any preview is brought up to date.
_SHARES = {"sendMessage": 0.6, "sendMessageDraft": 0.6, "editMessageText": 0.3}


@dataclass
class _Shown:
    content: object = None
    at: float = float("-inf")


class Previews:
    def __init__(
        self,
        db: Database,
        client: BotClient,
        pacer: RateLimiter,
        activity: str,
        progress: Mapping[str, Progress],
    ) -> None:
        self._db = db
        self._client = client
        self._pacer = pacer
        self._activity = activity
        self._progress = progress
        self._shown: dict[str, _Shown] = {}
        self._reacted: deque[str] = deque(maxlen=1000)
        self._no_drafts = False
        self._busy: set[str] = set()

    async def run(self) -> None:
        work = self._db.signal(records.SIGNAL)
        async with asyncio.TaskGroup() as group:
            while True:
                work.clear()
                wanted = preview_messages.workspaces(self._db.read) | records.busy_workspaces(self._db.read)
                for workspace_id in wanted - self._busy:
                    self._busy.add(workspace_id)
                    group.create_task(self._tend(workspace_id))
                await work.wait()
                await asyncio.sleep(_LOOK_S)

    async def _tend(self, workspace_id: str) -> None:
        """For as long as the workspace has a turn, or a message to take down."""
        known: set[str] = set()
        while True:
            turns = [] if self._activity == "off" else records.open_turns(self._db.read, workspace_id, _SHOWN)
            if records.workspace(self._db.read, workspace_id).archived:
                turns = [turn for turn in turns if turn.state is TurnState.RUNNING]
            known |= {turn.id for turn in turns}
            over = [
                sign
                for sign in preview_messages.of(self._db.read, workspace_id)
                if sign.turn_id not in {t.id for t in turns}
            ]
            if not turns and not over:
                break
            if over:
                await self._take_down(over[0])
            else:
                await self._show_one(workspace_id, turns)
            await asyncio.sleep(_LOOK_S if followers.get(self._db.read, workspace_id).online else 1)
        for turn_id in known:
            self._shown.pop(turn_id, None)
        self._busy.remove(workspace_id)

    async def _show_one(self, workspace_id: str, turns: list[TurnRecord]) -> None:
        db = self._db.read
        binding = bindings.get(db, workspace_id)
        if binding is None or binding.chat_id is None or outbox.count(db, workspace_id):
            return  # Answers go first.
        for turn in turns:
            if turn.origin is not None and turn.id not in self._reacted:
                seen = {"message_id": turn.origin.message_id, "reaction": [{"type": "emoji", "emoji": "👀"}]}
                if await self._call("setMessageReaction", turn.origin.place.chat_id, seen):
                    self._reacted.append(turn.id)
                return
        place = binding.place if bot_state.has_topics(db) else Place(binding.chat_id, None)
        if place is None or fences.holds_up(db, workspace_id) or not followers.get(db, workspace_id).online:
            return
        whose = "" if place.thread_id else f"{binding.letter} · {bindings.label(db, workspace_id)}\n"
        for ahead, turn in enumerate(turns):
            seconds = time.time() - event_log.waiting_or_running_since(db, turn.id)
            if turn.state is TurnState.RUNNING:
                progress = self._progress.get(workspace_id)
                progress = progress if progress and progress.prompt_id == turn.id else Progress(turn.id)
                is_asking = bool(records.workspace(db, workspace_id).requests)
                # Any message from the bot clears a draft, so that counts as a change.
                content: object = (
                    progress,
                    is_asking,
                    place.chat_id > 0 and message_index.newest(db, place.chat_id),
                )
                text = preview_messages.running(progress, self._activity, seconds, is_asking=is_asking)
            else:
                content, text = ahead, preview_messages.waiting(ahead)
            if seconds >= NOTICEABLE_S and await self._update(turn, place, content, whose + text):
                return

    async def _update(self, turn: TurnRecord, place: Place, content: object, text: str) -> bool:
        """Returns whether it was due."""
        is_running = turn.state is TurnState.RUNNING
        sign = preview_messages.get(self._db.read, turn.id)
        as_draft = is_running and place.chat_id > 0 and place.thread_id is not None and not self._no_drafts
        shown = self._shown.setdefault(turn.id, _Shown())
        age_s = time.monotonic() - shown.at
        if not (
            age_s >= _GAP_S[as_draft] if content != shown.content else is_running and age_s >= _REFRESH_S
        ):
            return False
        if sign is not None and as_draft:
            await self._take_down(sign)
            return True
        where: dict[str, object] = {"message_thread_id": place.thread_id}
        label, action = ("Stop", "stop") if is_running else ("Skip", "skip")
        body: dict[str, object] = {
            "text": text,
            "reply_markup": {"inline_keyboard": [[{"text": label, "callback_data": f"{action}:{turn.id}"}]]},
            "link_preview_options": {"is_disabled": True},
        }
        if as_draft:
            draft = {"draft_id": preview_messages.draft_id(turn.id), "text": text, "can_stop": True}
            outcome = await self._call("sendMessageDraft", place.chat_id, where | draft)
            self._no_drafts = isinstance(outcome, CallRefused) and outcome.why is ErrorKind.OTHER
        elif sign is None:
            outcome = await self._put_up(turn, place, where | body)
        elif sign.message_id is not None:
            outcome = await self._call(
                "editMessageText", sign.chat_id, {"message_id": sign.message_id} | body
            )
        else:
            return False  # Its send may have worked. A second would stay behind for ever.
        if outcome is not None:
            shown.content, shown.at = content, time.monotonic()
        return True

    async def _put_up(self, turn: TurnRecord, place: Place, params: dict[str, object]) -> CallResult | None:
        if turn.origin is not None and turn.origin.place == place:
            params["reply_parameters"] = {
                "message_id": turn.origin.message_id,
                "allow_sending_without_reply": True,
            }
        outcome = await self._call("sendMessage", place.chat_id, params | {"disable_notification": True})
        match outcome:
            case CallOk({"message_id": int(message_id)}):
                sign = preview_messages.PreviewMessage(turn.id, turn.workspace_id, place.chat_id, message_id)
            case None | CallRefused():
                return outcome
            case _:
                sign = preview_messages.PreviewMessage(turn.id, turn.workspace_id, place.chat_id, None)
        await self._db.write("sign.record", functools.partial(preview_messages.add, sign=sign))
        return outcome

    async def _take_down(self, sign: preview_messages.PreviewMessage) -> None:
        if sign.message_id is not None:
            outcome = await self._call("deleteMessage", sign.chat_id, {"message_id": sign.message_id})
            if not isinstance(outcome, CallOk | CallRefused) or (
                isinstance(outcome, CallRefused) and outcome.why is ErrorKind.FLOOD
            ):
                await asyncio.sleep(1)
                return
        await self._db.write("sign.forget", functools.partial(preview_messages.remove, sign=sign))

    async def _call(self, method: str, chat_id: int, params: Mapping[str, object]) -> CallResult | None:
        """None if the budget has nothing to spare."""
        if not self._pacer.take_spare(chat_id, _SHARES.get(method)):
            return None
        outcome = await self._client.call(method, {"chat_id": chat_id, **params})
        if isinstance(outcome, CallRefused) and outcome.why is ErrorKind.FLOOD:
            # Drafts can be given minutes. If the limit binds answers too, their own call will say so.
            self._pacer.rest(chat_id, outcome.retry_after_s)
        return outcome
