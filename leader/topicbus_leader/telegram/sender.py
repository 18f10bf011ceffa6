"""Empties the outbox: a task for each lane, with one call in flight."""

import asyncio
import contextlib
import logging

from msgspec.structs import replace

from topicbus_leader import parked
from topicbus_leader.problems import Problems
from topicbus_leader.telegram import outbox
from topicbus_leader.telegram.client import BotClient
from topicbus_leader.telegram.outbox import Row, Send, Settle, State
from topicbus_leader.telegram.outcomes import Done, Failure, NotSent, Outcome, Refused, Unknown, Why, explain
from topicbus_leader.telegram.pacing import Pacer
from topicbus_leader.telegram.places import Place
from topicbus_leader.telegram.text import Text, styled
from topicbus_leader.workspaces import bindings
from topicbus_leader.workspaces.topics import Topics
from topicbus_shared.database import Database, Tx
from topicbus_shared.waiting import Backoff, wait_for_event

log = logging.getLogger(__name__)

REPEAT_MARK = "(possible repeat)"

_NO_PREVIEW = {"is_disabled": True}
_ROW_CHARS = 30  # Buttons whose labels fit in this stand side by side.


class Sender:
    def __init__(
        self, db: Database, client: BotClient, pacer: Pacer, topics: Topics, problems: Problems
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
                outage.reset()
                standoff.reset()
                self._problems.clear(problem)
                continue
            self._problems.report(problem, f"Messages are kept, but {problem} fails. {explain(failure)}")
            if not isinstance(failure, Refused):
                await asyncio.sleep(outage.next())
            elif failure.why is not Why.FLOOD:  # The pacer sits that one out.
                spoke = self._db.signal(outbox.USER_SPOKE)
                spoke.clear()
                await wait_for_event(spoke, standoff.next())
        self._lanes.remove(lane)

    async def _try(self, row: Row) -> Failure | None:
        """One try at the row. Returns the failure if it should be tried again after a wait."""
        call = row.call
        if isinstance(call, Settle):
            return await self._settle(row, call)
        place = call.reply_to.place if call.fixed and call.reply_to else await self._topics.ensure(row.lane)
        if not isinstance(place, Place):
            return place
        await self._pacer.take_turn(place.chat_id)
        if self._stopping:
            return None
        self._in_flight += 1
        try:
            # On disk first, so that a successor knows that the outcome is unknown.
            await self._db.write(
                "send.begin", lambda tx: outbox.update(tx, replace(row, state=State.SENDING))
            )
            outcome = await self._send(call, place, is_repeat=row.state is State.SENDING)
            await self._obey(place.chat_id, outcome)
            return await self._db.write("send.end", lambda tx: _conclude(tx, row, call, place, outcome))
        finally:
            self._in_flight -= 1

    async def _send(self, send: Send, place: Place, *, is_repeat: bool) -> Outcome:
        text = send.text + "\n\n" + styled("italic", REPEAT_MARK) if is_repeat else send.text
        reply = None
        if send.reply_to and send.reply_to.place == place:
            reply = {"message_id": send.reply_to.message_id, "allow_sending_without_reply": True}
        return await self._client.call(
            "sendMessage",
            chat_id=place.chat_id,
            message_thread_id=place.thread_id,
            text=text.text,
            entities=text.entities() or None,
            reply_parameters=reply,
            reply_markup=_keyboard(send),
            link_preview_options=_NO_PREVIEW,
        )

    async def _settle(self, row: Row, settle: Settle) -> Failure | None:
        if posted := outbox.posted(self._db.read, settle.ref):
            text: Text = posted.text + "\n\n" + settle.verdict
            await self._pacer.take_turn(posted.chat_id)
            outcome = await self._client.call(
                "editMessageText",
                chat_id=posted.chat_id,
                message_id=posted.message_id,
                text=text.text,
                entities=text.entities() or None,
                link_preview_options=_NO_PREVIEW,
            )
            await self._obey(posted.chat_id, outcome)
            # Any other refusal is final: the message is gone, or already says so.
            if isinstance(outcome, NotSent | Unknown) or (
                isinstance(outcome, Refused) and outcome.why is Why.FLOOD
            ):
                return outcome
        await self._db.write("edit.end", lambda tx: outbox.remove(tx, row))
        return None

    async def _obey(self, chat_id: int, outcome: Outcome) -> None:
        if isinstance(outcome, Refused) and outcome.why is Why.FLOOD:
            await self._pacer.obey(chat_id, outcome.retry_after_s)


def _conclude(tx: Tx, row: Row, send: Send, place: Place, outcome: Outcome) -> Failure | None:
    """Records how a send ended. `row` is as it was before the try."""
    if isinstance(outcome, Done):
        return _arrived(tx, row, send, place, outcome.result)
    if isinstance(outcome, Unknown):
        return outcome
    outbox.update(tx, row)
    if isinstance(outcome, NotSent) or outcome.why in (Why.FLOOD, Why.BAD_TOKEN):
        return outcome
    if outcome.why is Why.OTHER and send.text.marks:
        outbox.update(tx, replace(row, call=replace(send, text=send.text.unformatted())))
    elif send.fixed:
        log.warning("Dropped a hint for chat %d. %s", place.chat_id, explain(outcome))
        outbox.remove(tx, row)
    elif outcome.why is Why.OTHER:
        parked.park(tx, parked.Kind.MESSAGE, row.lane, explain(outcome), send.text.text, outbox.encode(send))
        outbox.remove(tx, row)
    else:
        if outcome.why is Why.TOPIC_GONE:
            bindings.lose_topic(tx, row.lane)
        return outcome
    return None


def _arrived(tx: Tx, row: Row, send: Send, place: Place, result: object) -> Failure | None:
    sent = result if isinstance(result, dict) else {}
    if not send.fixed:
        if not isinstance(message_id := sent.get("message_id"), int):
            return Unknown("the reply named no message")
        if sent.get("message_thread_id") != place.thread_id:
            # Telegram has been seen to put a message outside a topic that was deleted.
            bindings.lose_topic(tx, row.lane)
            return Refused(Why.TOPIC_GONE, "the message landed outside its topic")
        outbox.record(tx, place.chat_id, message_id, row.lane, send)
    outbox.remove(tx, row)
    return None


def _keyboard(send: Send) -> dict[str, object] | None:
    keys = [
        {"text": button.label, "callback_data": button.data}
        | ({"style": button.style} if button.style else {})
        for button in send.buttons
    ]
    if not keys:
        return None
    fits = len(keys) <= 3 and sum(len(button.label) for button in send.buttons) <= _ROW_CHARS
    return {"inline_keyboard": [keys] if fits else [[key] for key in keys]}
