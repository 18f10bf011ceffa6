"""Keeps the dashboard, a pinned message outside the topics, up to date."""

import asyncio
import math
import time
from collections.abc import Hashable
from typing import Any, NamedTuple

from topicbus_leader.chat import dashboard_view
from topicbus_leader.model.address import Place, is_group
from topicbus_leader.render.text import Text
from topicbus_leader.store import dashboard_message, signals
from topicbus_leader.store.dashboard_message import DashboardMessage
from topicbus_leader.store.outbox import Button
from topicbus_leader.telegram import params
from topicbus_leader.telegram.results import CallOk, CallResult, ErrorKind, is_final, is_refused
from topicbus_leader.telegram.send_budget import Priority
from topicbus_leader.telegram.topic_api import TopicApi
from topicbus_leader.views.activity import Activity, Summaries, WorkspaceSummary, summarize_held
from topicbus_shared.base.waiting import Backoff, wait_for_event
from topicbus_shared.db.database import Database

_START_DELAY_S = 2.0  # After a failover, every workspace is offline for a moment.
_PRIVATE_GAP_S = 2.0  # The least time between edits.
_GROUP_GAP_S = 10.0
_URGENT_GAP_SHARE = 0.25  # How much of that an edit waits if a workspace has started to need the user.
_DEBOUNCE_S = 0.3  # A change that is undone within this is not shown.
_REFRESH_S = 60.0


class _View(NamedTuple):
    text: Text
    buttons: tuple[Button, ...]
    needing_user: frozenset[str]  # The ids of those workspaces.


class Dashboard:
    """Owns the dashboard's message, and remembers what it last showed there."""

    def __init__(self, db: Database, topics: TopicApi, bot_id: int, chat_id: int) -> None:
        self._db = db
        self._topics = topics
        self._bot_id = bot_id
        self._chat_id = chat_id
        self._shown = _View(Text(), (), frozenset())
        self._shown_at = -math.inf
        self._gap_s = _GROUP_GAP_S if is_group(chat_id) else _PRIVATE_GAP_S
        self._priority = Priority.EDIT  # Of the change that is being shown.
        self._may_pin = True
        self._summaries = Summaries()
        self._changed_ids: set[Hashable] = set()  # The workspaces to read again.
        self._made_from: object = None
        self._view = self._shown

    async def run(self) -> None:
        await asyncio.sleep(_START_DELAY_S)
        backoff = Backoff(self._gap_s, 300)
        db = self._db
        with db.watching(signals.RECORDS) as changed, db.collecting(signals.WORKSPACE) as self._changed_ids:
            while True:
                view = await self._wait_for_change(changed)
                if await self._show(params.text(view.text) | params.keyboard(view.buttons)):
                    self._shown, self._shown_at = view, time.monotonic()
                    backoff.reset()
                    await asyncio.sleep(self._gap_s * _URGENT_GAP_SHARE)
                else:
                    await asyncio.sleep(backoff.next())

    async def _wait_for_change(self, changed: asyncio.Event) -> _View:
        """Returns the view, once it has differed from the one shown and the budget allows a call."""
        since: float | None = None
        while True:
            changed.clear()
            summaries, view = self._read(now := time.time())
            if (summaries or self._message()) and view != self._shown:
                self._priority = _priority_of(self._shown.needing_user, view.needing_user)
                gap_left_s = self._shown_at + self._gap_s - time.monotonic()
                if gap_left_s > 0 and self._priority is not Priority.ATTENTION:
                    await _debounced(changed, gap_left_s)
                    continue
                since = since or time.monotonic()
                if await self._topics.wait_to_send(
                    self._chat_id, self._priority, since=since, unless=lambda: _debounced(changed, _REFRESH_S)
                ):
                    return self._read(time.time())[1]  # So that this edit also shows what came meanwhile.
                continue
            since = None
            await _debounced(changed, min(_REFRESH_S, self._summaries.next_snooze_end() - now))

    def _read(self, now: float) -> tuple[list[WorkspaceSummary], _View]:
        summaries = self._summaries.read(self._db.read, now, map(str, self._changed_ids))
        self._changed_ids.clear()
        held = summarize_held(self._db.read)
        if (summaries, held) != self._made_from:
            needs_you = Activity.NEEDS_YOU
            needing = frozenset(each.workspace.id for each in summaries if each.activity is needs_you)
            self._view = _View(*dashboard_view.dashboard(summaries, held), needing)
            self._made_from = (summaries, held)
        return summaries, self._view

    async def _show(self, content: dict[str, object]) -> bool:
        """Edits or posts the dashboard, and pins it. Returns False if that should be tried again."""
        message = await (self._edit(known, content) if (known := self._message()) else self._post(content))
        return message is not None and (message.pinned or not self._may_pin or await self._pin(message))

    async def _edit(self, message: DashboardMessage, content: dict[str, object]) -> DashboardMessage | None:
        result = await self._call("editMessageText", {"message_id": message.message_id} | content)
        if is_refused(result, ErrorKind.MESSAGE_GONE):
            await self._save(None)
        return message if isinstance(result, CallOk) or is_refused(result, ErrorKind.UNCHANGED) else None

    async def _post(self, content: dict[str, object]) -> DashboardMessage | None:
        match await self._call("sendMessage", content | {"disable_notification": True}):
            case CallOk({"message_id": int(message_id)}):
                await self._save(message := DashboardMessage(message_id, pinned=False))
                return message
            case _:
                return None

    async def _pin(self, message: DashboardMessage) -> bool:
        await self._topics.wait_to_send(self._chat_id, self._priority)
        result = await self._call(
            "pinChatMessage", {"message_id": message.message_id, "disable_notification": True}
        )
        if isinstance(result, CallOk):
            await self._save(DashboardMessage(message.message_id, pinned=True))
        elif is_final(result):
            self._may_pin = False  # It is of use unpinned too. `topicbus doctor` names the missing right.
        return is_final(result)

    async def _call(self, method: str, fields: dict[str, Any]) -> CallResult:
        return await self._topics.call(
            method, Place(self._chat_id, None), self._priority, waited=True, **fields
        )

    def _message(self) -> DashboardMessage | None:
        return dashboard_message.get(self._db.read, self._bot_id, self._chat_id)

    async def _save(self, message: DashboardMessage | None) -> None:
        await self._db.write(
            "dashboard.record", lambda tx: dashboard_message.save(tx, self._bot_id, self._chat_id, message)
        )


def _priority_of(needed_user: frozenset[str], needing_user: frozenset[str]) -> Priority:
    if needing_user - needed_user:
        return Priority.ATTENTION
    return Priority.ATTENTION_OVER if needed_user - needing_user else Priority.EDIT


async def _debounced(changed: asyncio.Event, timeout_s: float) -> None:
    await wait_for_event(changed, timeout_s)
    await asyncio.sleep(_DEBOUNCE_S)
