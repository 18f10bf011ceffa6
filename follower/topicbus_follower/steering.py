"""Steering: handing a waiting prompt to the turn that is running.

The rules:

1. The prompt is at the front of the queue already. So if anything here comes to nothing, it runs next.
2. It is on disk as joined before the agent hears of it, so it reaches the agent at most once. It waits
   again only if the agent says that it did not take it.
3. A request names its turn, so a late one cannot steer or stop the next.
4. If the agent cannot be steered, its turn is stopped.
"""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import AsyncIterator, Callable
from typing import assert_never

from topicbus_follower.attachments import Attachments, UnusablePrompt
from topicbus_follower.runners.base import PreparedPrompt, Runner, SteerOutcome
from topicbus_protocol.items import Ended, Prompt, Started, SteerTurn, TurnOutcome, is_self_started
from topicbus_shared.base.crash import crash_point
from topicbus_shared.base.waiting import background_tasks
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import reports, signals, turn_queue

log = logging.getLogger(__name__)

STOPPED_FOR_STEERING = "This turn could not take your message, so that runs next."

_MAX_REQUESTS = 1000
_REPLY_TIMEOUT_S = 30.0
_UNKNOWN = "The agent did not confirm this message, so it may or may not have read it."


class Steering:
    """Owns the requests to steer that no turn has dealt with yet."""

    def __init__(self, db: Database, runner: Runner, attachments: Attachments) -> None:
        self._db = db
        self._runner = runner
        self._attachments = attachments
        self._requests: deque[SteerTurn] = deque(maxlen=_MAX_REQUESTS)
        self._requested = asyncio.Event()
        self._turn_id: str | None = None  # The turn that takes messages.
        self._handing_over = asyncio.Lock()

    def request(self, steer: SteerTurn) -> None:
        self._requests.append(steer)
        self._requested.set()

    def close_turn(self) -> None:
        """Hands the running turn no further message."""
        self._turn_id = None

    @contextlib.asynccontextmanager
    async def serving(self, turn_id: str, stop_turn: Callable[[], None]) -> AsyncIterator[None]:
        """Steers this turn during the block. Its end waits to learn what became of a message under way."""
        self._turn_id = turn_id
        async with background_tasks(self._serve(turn_id, stop_turn)):
            yield
            self.close_turn()
            await self._handing_over.acquire()
            self._handing_over.release()

    async def _serve(self, turn_id: str, stop_turn: Callable[[], None]) -> None:
        while self._turn_id == turn_id:
            request = await self._next_request(turn_id)
            can_steer = not is_self_started(turn_id) and await self._runner.can_steer()
            if (prompt := await self._fetched_prompt(request.prompt_id)) is None:
                continue  # It was skipped meanwhile.
            if not can_steer or await self._steer(request, prompt) is SteerOutcome.REFUSED:
                if self._turn_id == turn_id:
                    stop_turn()
                return

    async def _next_request(self, turn_id: str) -> SteerTurn:
        while (request := next((r for r in self._requests if r.turn_id == turn_id), None)) is None:
            self._requested.clear()
            await self._requested.wait()
        self._requests.remove(request)
        return request

    async def _fetched_prompt(self, prompt_id: str) -> Prompt | None:
        with self._db.watching(signals.PROMPTS) as changed:
            while turn_queue.is_unfetched(self._db.read, prompt_id):
                changed.clear()
                await changed.wait()
        return turn_queue.waiting_prompt(self._db.read, prompt_id)

    async def _steer(self, request: SteerTurn, prompt: Prompt) -> SteerOutcome | None:
        """Hands the prompt over. Returns None if it did not come to that."""
        try:
            prepared = await self._attachments.prepare(prompt)
        except UnusablePrompt:
            return None  # Its own turn fails with the cause.
        async with self._handing_over:
            if self._turn_id is None:
                return None
            if not await self._db.write("steer.begin", lambda tx: turn_queue.join(tx, prompt)):
                self._requests.appendleft(request)  # It may have been edited.
                return None
            outcome = await self._give_to_runner(prepared)
            await self._db.write("steer.end", lambda tx: _record(tx, request, outcome))
            return outcome

    async def _give_to_runner(self, prepared: PreparedPrompt) -> SteerOutcome:
        crash_point("agent.steer", "before")
        try:
            async with asyncio.timeout(_REPLY_TIMEOUT_S):
                outcome = await self._runner.steer(prepared)
        except Exception as error:
            log.warning("Steering failed: %r", error)
            outcome = SteerOutcome.UNKNOWN
        crash_point("agent.steer", "after")
        return outcome


def _record(tx: Tx, request: SteerTurn, outcome: SteerOutcome) -> None:
    match outcome:
        case SteerOutcome.JOINED:
            reports.add(tx, Started(request.prompt_id, joins=request.turn_id))
        case SteerOutcome.TURN_OVER | SteerOutcome.REFUSED:
            turn_queue.unjoin(tx, request.prompt_id)
        case SteerOutcome.UNKNOWN:
            turn_queue.end(tx, Ended(request.prompt_id, TurnOutcome.FAILED, detail=_UNKNOWN))
        case _:
            assert_never(outcome)
