"""Empties the outbox: a task for each lane, with one call in flight."""

import asyncio
import contextlib
import time

from topicbus_leader.model.address import Place
from topicbus_leader.model.problems import Problems
from topicbus_leader.store import bindings, message_index, outbox, records
from topicbus_leader.store.outbox import CloseButtons, OutboxRow, SendMessage
from topicbus_leader.telegram import params, send_results
from topicbus_leader.telegram.client import BotClient, FileBytes
from topicbus_leader.telegram.rate_limit import RateLimiter
from topicbus_leader.telegram.results import (
    CallFailure,
    CallNotSent,
    CallOk,
    CallRefused,
    CallResult,
    ErrorKind,
    explain,
)
from topicbus_leader.telegram.topic_api import TopicApi
from topicbus_shared.base.waiting import Backoff, wait_for_event
from topicbus_shared.db.database import Database


class Sender:
    def __init__(
        self, db: Database, client: BotClient, pacer: RateLimiter, topics: TopicApi, problems: Problems
    ) -> None:
        self._db = db
        self._client = client
        self._pacer = pacer
        self._topics = topics
        self._problems = problems
        self._lanes: set[str] = set()
        self._in_flight = 0
        self._stopping = False

    async def run(self) -> None:
        more = self._db.signal(outbox.SIGNAL)
        async with asyncio.TaskGroup() as group:
            while True:
                more.clear()
                for lane in set(outbox.lanes(self._db.read)) - self._lanes:
                    self._lanes.add(lane)
                    group.create_task(self._empty(lane))
                await more.wait()

    async def wind_down(self, timeout_s: float) -> None:
        """Starts no more calls and lets those in flight end, so that a clean stop repeats nothing."""
        self._stopping = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while self._in_flight:
                    await asyncio.sleep(0.005)

    async def _empty(self, lane: str) -> None:
        outage, standoff = Backoff(0.25, 5), Backoff(1, 60)
        problem = f"sending to {bindings.label(self._db.read, lane)}"
        while not self._stopping and (row := outbox.head(self._db.read, lane)):
            failure = await self._try(row)
            if failure is None:
                if (after := outbox.head(self._db.read, lane)) and after.id == row.id:
                    continue  # Only a step, such as making its topic, so a loop of them still backs off.
                outage.reset()
                standoff.reset()
                self._problems.clear(problem)
                continue
            self._problems.report(problem, f"Messages are kept, but {problem} fails. {explain(failure)}")
            if not isinstance(failure, CallRefused):
                await asyncio.sleep(outage.next())
            elif failure.why is not ErrorKind.FLOOD:  # The pacer sits that one out.
                spoke = self._db.signal(outbox.USER_SPOKE)
                spoke.clear()
                await wait_for_event(spoke, standoff.next())
        self._problems.clear(problem)
        self._lanes.remove(lane)

    async def _try(self, row: OutboxRow) -> CallFailure | None:
        """One try at the row. Returns the failure if it should be tried again after a wait."""
        call = row.call
        if isinstance(call, CloseButtons):
            return await self._resolve(row, call)
        place = call.place or await self._topics.ensure(row.lane)
        if not isinstance(place, Place):
            return place
        await self._pacer.take_turn(place.chat_id)
        if self._stopping:
            return None
        self._in_flight += 1
        try:
            return await self._send(row, call, place)
        finally:
            self._in_flight -= 1

    async def _send(self, row: OutboxRow, send: SendMessage, place: Place) -> CallFailure | None:
        # On disk first, so that a successor knows that the outcome is unknown.
        shown = await self._db.write("send.begin", lambda tx: send_results.begin(tx, row, send, place))
        if shown is None:
            return None
        is_snoozed = send.place is None and records.workspace(self._db.read, row.lane).is_snoozed(time.time())
        outcome = await self._call(shown, _where(shown, place) | {"disable_notification": is_snoozed or None})
        await self._pacer.obey(place.chat_id, outcome)
        if send.place is None and isinstance(outcome, CallRefused) and outcome.why is ErrorKind.TOPIC_GONE:
            # Telegram says the same of every topic once they are switched off, and those come back.
            has_topics = await self._topics.check_mode(place.chat_id)
            outcome = outcome if has_topics else CallNotSent("topics may have been switched off")
        elif (
            send.place is None
            and isinstance(outcome, CallOk)
            and send_results.went_astray(place, outcome.result)
        ):
            await self._topics.check_mode(place.chat_id)  # A group that is no longer a forum ignores threads.
        attempt = send_results.Attempt(row, send, shown, place, outcome)
        return await self._db.write("send.end", lambda tx: send_results.conclude(tx, attempt))

    async def _call(self, send: SendMessage, where: dict[str, object]) -> CallResult:
        if send.rich is not None:
            rich = {"markdown": send.rich, "skip_entity_detection": True}
            return await self._client.call("sendRichMessage", where | {"rich_message": rich})
        if send.upload is None:
            return await self._client.call(
                "sendMessage",
                where | params.text(send.text) | {"reply_markup": params.keyboard(send.buttons)},
            )
        caption = {"caption": send.text.text or None, "caption_entities": send.text.entities() or None}
        file = FileBytes(send.upload.name, outbox.kept_bytes(self._db.read, send.upload))
        if send.upload.as_photo:
            return await self._client.call("sendPhoto", where | caption | {"photo": file})
        return await self._client.call("sendDocument", where | caption | {"document": file})

    async def _resolve(self, row: OutboxRow, resolve: CloseButtons) -> CallFailure | None:
        if posted := message_index.posted(self._db.read, resolve.ref):
            await self._pacer.take_turn(posted.chat_id)
            which = {"chat_id": posted.chat_id, "message_id": posted.message_id}
            outcome = await self._client.call(
                "editMessageText", which | params.text(posted.text + "\n\n" + resolve.verdict)
            )
            await self._pacer.obey(posted.chat_id, outcome)
            # Any other refusal is final: the message is gone, or already says so.
            if not isinstance(outcome, CallOk) and (
                not isinstance(outcome, CallRefused) or outcome.why is ErrorKind.FLOOD
            ):
                return outcome
        await self._db.write("edit.end", lambda tx: outbox.remove(tx, row))
        return None


def _where(send: SendMessage, place: Place) -> dict[str, object]:
    reply = None
    if send.reply_to and send.reply_to.place == place:
        reply = {"message_id": send.reply_to.message_id, "allow_sending_without_reply": True}
    return {"chat_id": place.chat_id, "message_thread_id": place.thread_id, "reply_parameters": reply}
