"""Empties the outbox. Each lane has a task, with one call in flight. `store/outbox.py` has the rules."""

import asyncio
import contextlib
import time

from topicbus_leader.model.address import Place
from topicbus_leader.model.problems import Job, Problems
from topicbus_leader.store import message_index, outbox, records, signals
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
    is_final,
    is_refused,
)
from topicbus_leader.telegram.topic_api import TopicApi
from topicbus_shared.base.waiting import Backoff, wait_for_event
from topicbus_shared.db.database import Database


class Sender:
    """Owns one task for each lane that has rows, and counts their sends in flight for a clean stop."""

    def __init__(
        self, db: Database, client: BotClient, limiter: RateLimiter, topics: TopicApi, problems: Problems
    ) -> None:
        self._db = db
        self._client = client
        self._limiter = limiter
        self._topics = topics
        self._problems = problems
        self._lanes: set[str] = set()
        self._in_flight = 0
        self._stopping = False

    async def run(self) -> None:
        queued = self._db.signal(signals.OUTBOX)
        async with asyncio.TaskGroup() as group:
            while True:
                queued.clear()
                for lane in set(outbox.lanes(self._db.read)) - self._lanes:
                    self._lanes.add(lane)
                    group.create_task(self._empty_lane(lane))
                await queued.wait()

    async def finish_sends(self, timeout_s: float) -> None:
        """Starts no more sends and lets those in flight end, so that a clean stop repeats no message."""
        self._stopping = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                while self._in_flight:
                    await asyncio.sleep(0.005)

    async def _empty_lane(self, lane: str) -> None:
        outage_backoff, refusal_backoff = Backoff(0.25, 5), Backoff(1, 60)
        place = outbox.place_of(lane)
        job = Job(
            f"sending to {f'chat {place.chat_id}' if place else records.name_of(self._db.read, lane)}", lane
        )
        while not self._stopping and (row := outbox.first_row(self._db.read, lane)):
            failure = await self._try_row(row)
            if failure is None:
                # If the row is still there, only a step was taken, such as making its topic. That resets
                # no backoff, so that a loop of steps and failures still slows down.
                if not (first := outbox.first_row(self._db.read, lane)) or first.id != row.id:
                    outage_backoff.reset()
                    refusal_backoff.reset()
                    self._problems.clear(job)
                continue
            self._problems.report(job, f"Messages are kept, but {job.name} fails. {explain(failure)}")
            if not isinstance(failure, CallRefused):
                await asyncio.sleep(outage_backoff.next())
            elif failure.kind is not ErrorKind.FLOOD:  # The rate limiter waits out a flood limit.
                user_activity = self._db.signal(signals.USER_ACTIVITY)
                user_activity.clear()
                await wait_for_event(user_activity, refusal_backoff.next())
        self._problems.clear(job)
        self._lanes.remove(lane)

    async def _try_row(self, row: OutboxRow) -> CallFailure | None:
        """Makes one try at the row. Returns the failure if it should be tried again after a wait."""
        if isinstance(row.outgoing, CloseButtons):
            return await self._close_buttons(row, row.outgoing)
        place = row.outgoing.place or await self._topics.ensure_topic(row.lane)
        if not isinstance(place, Place):
            return place
        await self._limiter.wait_to_send(place.chat_id)
        if self._stopping:
            return None
        self._in_flight += 1
        try:
            return await self._send(row, row.outgoing, place)
        finally:
            self._in_flight -= 1

    async def _send(self, row: OutboxRow, message: SendMessage, place: Place) -> CallFailure | None:
        final = await self._db.write("send.begin", lambda tx: send_results.begin(tx, row, message, place))
        if final is None:
            return None
        is_workspace_lane = message.place is None
        is_snoozed = is_workspace_lane and records.workspace(self._db.read, row.lane).is_snoozed(time.time())
        where = params.address(place, final.reply_to) | {"disable_notification": is_snoozed or None}
        result = await self._call(final, where)
        await self._limiter.record_flood_wait(place.chat_id, result)
        if is_workspace_lane and is_refused(result, ErrorKind.TOPIC_GONE):
            # Telegram says the same of every topic while topics are switched off, and those come back.
            if not await self._topics.check_has_topics(place.chat_id):
                result = CallNotSent("topics may have been switched off")
        elif (
            is_workspace_lane
            and isinstance(result, CallOk)
            and send_results.missed_topic(place, result.result)
        ):
            await self._topics.check_has_topics(place.chat_id)  # A group that is no forum ignores threads.
        attempt = send_results.SendAttempt(row, message, final, place, result)
        return await self._db.write("send.end", lambda tx: send_results.finish(tx, attempt))

    async def _call(self, message: SendMessage, where: dict[str, object]) -> CallResult:
        if message.rich is not None:
            rich = {"markdown": message.rich, "skip_entity_detection": True}
            return await self._client.call("sendRichMessage", where | {"rich_message": rich})
        if message.upload is None:
            hint = message.reply_hint
            markup = params.keyboard(message.buttons) if hint is None else params.force_reply(hint)
            return await self._client.call("sendMessage", where | params.text(message.text) | markup)
        caption = {"caption": message.text.text or None, "caption_entities": message.text.entities() or None}
        file = FileBytes(message.upload.name, outbox.read_upload(self._db.read, message.upload))
        if message.upload.as_photo:
            return await self._client.call("sendPhoto", where | caption | {"photo": file})
        return await self._client.call("sendDocument", where | caption | {"document": file})

    async def _close_buttons(self, row: OutboxRow, closing: CloseButtons) -> CallFailure | None:
        if sent := message_index.sent_with_ref(self._db.read, closing.ref):
            await self._limiter.wait_to_send(sent.chat_id)
            text = closing.text or sent.text
            edit = {"chat_id": sent.chat_id, "message_id": sent.message_id} | params.text(
                text + "\n\n" + closing.verdict if closing.verdict else text
            )
            result = await self._client.call("editMessageText", edit | params.keyboard(closing.keep))
            await self._limiter.record_flood_wait(sent.chat_id, result)
            # A final refusal means that the message is gone, or shows the verdict already.
            if not isinstance(result, CallOk) and not is_final(result):
                return result
        await self._db.write("edit.end", lambda tx: outbox.remove(tx, row))
        return None
