"""Keeps one pinned message outside the topics current. It uses only what the chat's budget has to spare."""

import asyncio
import time
from typing import Any

from topicbus_leader.chat import dashboard_view
from topicbus_leader.model.address import Place
from topicbus_leader.store import records
from topicbus_leader.telegram import params
from topicbus_leader.telegram.rate_limit import RateLimiter
from topicbus_leader.telegram.results import CallOk, CallRefused, CallResult, ErrorKind
from topicbus_leader.telegram.topic_api import TopicApi
from topicbus_shared.base.waiting import Backoff, wait_for_event
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx

_FIRST_S = 2.0  # After a failover, everyone is offline for a moment.
_GAP_S = {True: 2.0, False: 10.0}  # Between edits in a private chat, and in a group.
_CALM_S = 0.3  # A change that is undone within this is not shown.
_LOOK_S = 60.0
_SHARE = 0.8  # Of a group's minute. More than any preview gets, since it says who needs the user.


class Dashboard:
    def __init__(self, db: Database, topics: TopicApi, pacer: RateLimiter, bot_id: int, chat_id: int) -> None:
        self._db = db
        self._topics = topics
        self._pacer = pacer
        self._where = (bot_id, chat_id)
        self._chat_id = chat_id
        self._shown: object = None
        self._may_pin = True

    async def run(self) -> None:
        await asyncio.sleep(_FIRST_S)
        gap_s = _GAP_S[self._chat_id > 0]
        outage = Backoff(gap_s, 300)
        with self._db.watching(records.SIGNAL) as changed:
            while True:
                while not self._pacer.has_spare(self._chat_id, _SHARE):
                    await asyncio.sleep(_CALM_S)
                changed.clear()
                every = dashboard_view.standings(self._db.read, now := time.time())
                text, buttons = dashboard_view.dashboard(every)
                if (every or self._message()) and (text, buttons) != self._shown:
                    if await self._show(params.text(text) | {"reply_markup": params.keyboard(buttons)}):
                        self._shown = (text, buttons)
                        outage.reset()
                    await asyncio.sleep(gap_s if self._shown == (text, buttons) else outage.next())
                    continue
                ends = [each.workspace.snoozed_until or 0 for each in every if each.workspace.is_snoozed(now)]
                await wait_for_event(changed, min([_LOOK_S, *(end - now for end in ends)]))
                await asyncio.sleep(_CALM_S)

    async def _show(self, body: dict[str, object]) -> bool:
        if message := self._message():
            outcome = await self._call("editMessageText", {"message_id": message[0]} | body)
            if isinstance(outcome, CallRefused) and outcome.why is ErrorKind.MESSAGE_GONE:
                await self._record(None)
            if not isinstance(outcome, CallOk) and not (
                isinstance(outcome, CallRefused) and outcome.why is ErrorKind.UNCHANGED
            ):
                return False
        else:
            match await self._call("sendMessage", body | {"disable_notification": True}):
                case CallOk({"message_id": int(message_id)}):
                    await self._record(message := (message_id, False))
                case _:
                    return False
        return message[1] or not self._may_pin or await self._pin(message[0])

    async def _pin(self, message_id: int) -> bool:
        outcome = await self._call("pinChatMessage", {"message_id": message_id, "disable_notification": True})
        if isinstance(outcome, CallOk):
            await self._record((message_id, True))
        elif isinstance(outcome, CallRefused) and outcome.why is not ErrorKind.FLOOD:
            # It is of use unpinned too. `topicbus doctor` names the right that is missing.
            self._may_pin = False
        return isinstance(outcome, CallOk) or not self._may_pin

    async def _call(self, method: str, params: dict[str, Any]) -> CallResult:
        return await self._topics.call(method, Place(self._chat_id, None), **params)

    def _message(self) -> tuple[int, bool] | None:
        """Its id, and whether it has been pinned."""
        query = "SELECT message_id, pinned FROM dashboard WHERE bot_id = ? AND chat_id = ?"
        row = self._db.read.execute(query, self._where).fetchone()
        return (row[0], bool(row[1])) if row else None

    async def _record(self, message: tuple[int, bool] | None) -> None:
        def record(tx: Tx) -> None:
            tx.db.execute("DELETE FROM dashboard WHERE bot_id = ? AND chat_id = ?", self._where)
            if message is not None:
                tx.db.execute("INSERT INTO dashboard VALUES (?, ?, ?, ?)", self._where + message)

        await self._db.write("dashboard.record", record)
