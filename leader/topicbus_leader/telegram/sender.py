"""Empties the outbox. Each lane has a task, with one call in flight. `store/outbox.py` has the rules."""

import asyncio
import functools
import time
from typing import NamedTuple

from topicbus_leader.model.address import Place
from topicbus_leader.model.problems import Job, Problems
from topicbus_leader.store import message_index, outbox, records, signals
from topicbus_leader.store.outbox import CloseButtons, OutboxRow, SendMessage
from topicbus_leader.telegram import next_row, params, send_results, send_steps
from topicbus_leader.telegram.client import BotClient, OutgoingFile
from topicbus_leader.telegram.in_flight import InFlight
from topicbus_leader.telegram.next_row import NextRow
from topicbus_leader.telegram.rate_limit import RateLimiter
from topicbus_leader.telegram.results import (
    CallFailure,
    CallNotSent,
    CallOk,
    CallRefused,
    CallResult,
    ErrorKind,
    explain,
    is_refused,
)
from topicbus_leader.telegram.send_budget import Priority
from topicbus_leader.telegram.topic_api import TopicApi
from topicbus_shared.base.waiting import Backoff, race, wait_for_event
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx


class _LaneChanged(Exception):
    """A row was queued while the lane waited for the budget, so another row may be more urgent now."""


class _Begun(NamedTuple):
    row: OutboxRow  # As it was before the try.
    message: SendMessage  # The row's.
    final: SendMessage  # What to send.
    step_id: int | None


class Sender:
    """Owns one task for each lane that has rows."""

    def __init__(
        self,
        db: Database,
        client: BotClient,
        limiter: RateLimiter,
        topics: TopicApi,
        problems: Problems,
        in_flight: InFlight,
    ) -> None:
        self._db = db
        self._client = client
        self._limiter = limiter
        self._topics = topics
        self._problems = problems
        self._lanes: set[str] = set()
        self._in_flight = in_flight

    async def run(self) -> None:
        queued = self._db.signal(signals.OUTBOX)
        async with asyncio.TaskGroup() as group:
            while True:
                queued.clear()
                for lane in set(outbox.lanes(self._db.read)) - self._lanes:
                    self._lanes.add(lane)
                    group.create_task(self._empty_lane(lane))
                await queued.wait()

    async def _empty_lane(self, lane: str) -> None:
        outage_backoff, refusal_backoff = Backoff(0.25, 5), Backoff(1, 60)
        place = outbox.place_of(lane)
        job = Job(
            f"sending to {f'chat {place.chat_id}' if place else records.name_of(self._db.read, lane)}", lane
        )
        since, answers = time.monotonic(), 0
        while not self._in_flight.stopping.is_set() and (chosen := self._choose(lane, answers)):
            try:
                failure = await self._try_row(chosen, since)
            except _LaneChanged:
                continue
            since = time.monotonic()
            if failure is None:
                # If the row is still there, only a step was taken, such as making its topic. That resets
                # no backoff, so that a loop of steps and failures still slows down.
                if outbox.get(self._db.read, chosen.row.id) is None:
                    answers = answers + 1 if chosen.is_answer else 0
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

    def _choose(self, lane: str, answers_in_a_row: int) -> NextRow | None:
        self._db.signal(signals.lane(lane)).clear()
        if self._limiter.is_paced:
            return next_row.choose(self._db.read, lane, answers_in_a_row)
        row = outbox.first_row(self._db.read, lane)
        return NextRow(row, Priority.ANSWER) if row else None

    async def _wait_to_send(self, chat_id: int, chosen: NextRow, since: float) -> None:
        new_row = self._db.signal(signals.lane(chosen.row.lane))
        if not await self._limiter.wait_to_send(chat_id, chosen.priority, since=since, unless=new_row.wait):
            raise _LaneChanged

    async def _try_row(self, chosen: NextRow, since: float) -> CallFailure | None:
        """Makes one try at the row. Returns the failure if it should be tried again after a wait."""
        row, priority = chosen
        if isinstance(row.outgoing, CloseButtons):
            return await self._close_buttons(chosen, row.outgoing, since)
        place = row.outgoing.place or await self._topics.ensure_topic(row.lane, priority)
        if not isinstance(place, Place):
            if (failure := place) is not None and row.turn_id is not None:
                await self._db.write("send.end", lambda tx: send_steps.record_no_topic(tx, row, failure))
            return place
        await self._wait_to_send(place.chat_id, chosen, since)
        if self._in_flight.stopping.is_set():
            return None
        with self._in_flight.counting():
            return await self._send(row.id, place, priority)

    def _begin(self, tx: Tx, row_id: int, place: Place) -> _Begun | None:
        """Returns None if the row or its topic has gone."""
        if (row := outbox.get(tx.db, row_id)) is None:
            return None
        if self._limiter.is_paced:
            row = next_row.join_posts(tx, row)
        message = row.outgoing
        assert isinstance(message, SendMessage)
        final = send_results.begin(tx, row, message, place)
        return _Begun(row, message, final, send_steps.begin(tx, row)) if final else None

    async def _send(self, row_id: int, place: Place, priority: Priority) -> CallFailure | None:
        if (begun := await self._db.write("send.begin", lambda tx: self._begin(tx, row_id, place))) is None:
            return None
        row, message, final, step_id = begun
        is_workspace_lane = message.place is None
        is_snoozed = is_workspace_lane and records.workspace(self._db.read, row.lane).is_snoozed(time.time())
        is_silent = is_snoozed or message.is_silent
        where = params.address(place, final.reply_to) | {"disable_notification": is_silent or None}
        result = await self._call(final, place.chat_id, where, row.turn_id)
        await self._limiter.record_flood_wait(place.chat_id, priority, result)
        missed = isinstance(result, CallOk) and send_results.missed_topic(place, result.result)
        # A group that is no forum ignores threads.
        if is_workspace_lane and missed and await self._topics.check_has_topics(place.chat_id) is not False:
            checks = self._topics.checks.after_failed_send(place, priority, was_refused=False)
            await race(checks, self._in_flight.stopping.wait())  # They may wait long for the budget.
        attempt = send_results.SendAttempt(row, message, final, place, result, step_id)
        failure = await self._db.write("send.end", lambda tx: send_results.finish(tx, attempt))
        if is_workspace_lane and is_refused(result, ErrorKind.THREAD_NOT_FOUND, ErrorKind.TOPIC_GONE):
            # Telegram says the same of every topic while topics are switched off, and those come back.
            if not await self._topics.check_has_topics(place.chat_id):
                return CallNotSent("topics may have been switched off")
            if await self._topics.checks.after_failed_send(place, priority, was_refused=True):
                return None
        return failure

    async def _call(
        self, message: SendMessage, chat_id: int, where: dict[str, object], turn_id: str | None
    ) -> CallResult:
        call = functools.partial(self._client.call, turn_id=turn_id)
        keyboard = params.keyboard(message.buttons)
        if message.rich is not None:
            rich = {"markdown": message.rich, "skip_entity_detection": True}
            return await call("sendRichMessage", where | {"rich_message": rich} | keyboard)
        if message.upload is None:
            hint = message.reply_hint
            markup = keyboard if hint is None else params.force_reply(hint, chat_id)
            return await call("sendMessage", where | params.text(message.text) | markup)
        caption = {"caption": message.text.text or None, "caption_entities": message.text.entities() or None}
        db, upload = self._db.read, message.upload
        file = OutgoingFile(upload.name, outbox.upload_size(db, upload), outbox.upload_pieces(db, upload))
        if upload.as_photo:
            return await call("sendPhoto", where | caption | {"photo": file} | keyboard)
        return await call("sendDocument", where | caption | {"document": file} | keyboard)

    async def _close_buttons(
        self, chosen: NextRow, closing: CloseButtons, since: float
    ) -> CallFailure | None:
        row, priority = chosen
        sent = message_index.sent_with_ref(self._db.read, closing.ref)
        if sent is None or (self._limiter.is_paced and next_row.is_superseded(self._db.read, row)):
            await self._db.write("edit.end", lambda tx: outbox.remove(tx, row))
            return None
        await self._wait_to_send(sent.chat_id, chosen, since)
        text = closing.text or sent.text
        keyboard = params.keyboard(closing.keep + sent.lasting_buttons)
        edit = {"chat_id": sent.chat_id, "message_id": sent.message_id} | keyboard
        edit |= params.text(text + "\n\n" + closing.verdict if closing.verdict else text)
        result = await self._client.call("editMessageText", edit, turn_id=row.turn_id)
        await self._limiter.record_flood_wait(sent.chat_id, priority, result)
        return await self._db.write(
            "edit.end", lambda tx: send_results.finish_edit(tx, row, sent.chat_id, result)
        )
