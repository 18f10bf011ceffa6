"""The follower's side of a visit to the desk. `files.py` has the rules.

Each step reads the files afresh and does what they call for. So it does not matter at which point a
follower started, woke or died.
"""

import asyncio
import contextlib
import functools
import logging
import os
import signal
import time

from topicbus_follower.desk import visit as visits
from topicbus_follower.desk.files import DeskAnswer, DeskFiles, DeskReply, DeskRequest, Visit
from topicbus_follower.git.checkpointer import Checkpointer
from topicbus_follower.runners.base import OptionKind
from topicbus_follower.turn_loop import TurnLoop
from topicbus_shared.base.waiting import race, wait_for_event
from topicbus_shared.db.database import Database
from topicbus_shared.journal import checkpoints, desk, signals, turn_queue
from topicbus_shared.process.birth import Liveness, liveness

log = logging.getLogger(__name__)

AT_THE_DESK = "The session is at the desk, so nothing was done. /resume takes it back."
CHECKPOINT_LABEL = "(work at the desk)"

_POLL_S = 0.25  # During a visit. The death of `topicbus desk` rings no bell.
_RETRY_S = 5.0
_TAKE_BACK_GRACE_S = 6.0


class DeskHandover:
    """Owns the hold on the agent while its session is at the desk. Make it before any turn can start."""

    def __init__(self, db: Database, turns: TurnLoop, checkpointer: Checkpointer) -> None:
        self._db = db
        self._turns = turns
        self._checkpointer = checkpointer
        self._files = DeskFiles(db.path.parent)
        self._holds = contextlib.ExitStack()
        self._granted_id = ""
        self._taken_back_at: float | None = None
        self._changes = ""  # What the last visit changed, for the leader.
        if self._files.visit.read() or self._live_request():
            self._go_away()

    @property
    def _is_away(self) -> bool:
        return self._turns.host.refusal == AT_THE_DESK

    async def run(self) -> None:
        changed = self._db.signal(signals.DESK)
        with self._files.listening(changed.set) as idle_poll_s:
            while True:
                changed.clear()
                try:
                    await self._step()
                    poll_s = _POLL_S if self._is_away else idle_poll_s
                except OSError as error:  # Such as a full disk. Whoever has the session keeps it.
                    log.warning("Cannot hand the session over: %s", error)
                    poll_s = _RETRY_S
                await (wait_for_event(changed, poll_s) if poll_s else changed.wait())

    async def _step(self) -> None:
        # In this order, since a request is written before its visit, and that before the leader is told.
        watched, visit, request = desk.watched(self._db.read), self._files.visit.read(), self._live_request()
        live_id = request.visit_id if request else None
        is_over = (visit and visit.id != live_id) or (watched and watched.visit_id != live_id)
        if is_over or (self._is_away and request is None):
            with self._turns.activity.busy("the session's return from the desk"):
                if visit and visit.id != live_id:
                    await self._finish(visit)
                if watched and watched.visit_id != live_id:
                    report = functools.partial(
                        desk.report_end, visit_id=watched.visit_id, changes=self._changes
                    )
                    await self._db.write("turn.report", report)
                    self._changes = ""
                if request is None and self._is_away:
                    await self._close_checkpoint()
                    self._come_back()
        if request is None:
            return
        if not self._is_away:
            await race(self._wait_until_quiet(request), self._wait_until_withdrawn(request))
        if self._is_away and request.visit_id != self._granted_id:
            await self._grant(request)
        if watched and watched.take_back and visit and watched.visit_id == visit.id == live_id:
            await self._take_back(request, visit)

    def _live_request(self) -> DeskRequest | None:
        request = self._files.request.read()
        return request if request and self._files.is_locked() else None

    async def _wait_until_quiet(self, request: DeskRequest) -> None:
        """Lets the turn end and starts no other. While only a job is left, prompts go on."""
        activity = self._turns.activity

        def tell(answer: DeskAnswer, waiting_for: str) -> None:
            self._files.reply.write(DeskReply(request.visit_id, answer, waiting_for))

        self._turns.commands.make_way()
        while True:
            with self._turns.hold_prompts():
                job = await activity.wait_for_only_jobs(functools.partial(tell, DeskAnswer.BUSY))
                if not job or request.ends_jobs:
                    self._go_away()
                    return
            tell(DeskAnswer.JOBS, job)
            await activity.wait_for_jobs_to_change()

    async def _wait_until_withdrawn(self, request: DeskRequest) -> None:
        while self._live_request() == request:
            await asyncio.sleep(_POLL_S)
        self._db.signal(signals.DESK).set()  # Another request may have taken its place.

    async def _grant(self, request: DeskRequest) -> None:
        with self._turns.activity.busy("the session's move to the desk"):
            await self._turns.release_agent()
            if turn_queue.pending_replacement(self._db.read):  # With no leader, the turn loop would not.
                await self._db.write("session.renew", turn_queue.replace_session)
            if self._checkpointer.is_on and self._open_checkpoint() is None:
                before = await self._checkpointer.before_turn()
                await self._db.write("turn.start", lambda tx: checkpoints.begin(tx, CHECKPOINT_LABEL, before))
            self._files.reply.write(DeskReply(request.visit_id, DeskAnswer.GRANTED))
        self._granted_id, self._taken_back_at = request.visit_id, None
        log.info("The session is at the desk")

    async def _take_back(self, request: DeskRequest, visit: Visit) -> None:
        """Asks `topicbus desk` to end its program. One that does not, as after Ctrl-Z, is ended with it."""
        self._files.reply.write(DeskReply(visit.id, DeskAnswer.TAKEN_BACK))
        self._taken_back_at = self._taken_back_at or time.monotonic()
        if visit.last_session is None and time.monotonic() - self._taken_back_at > _TAKE_BACK_GRACE_S:
            await asyncio.to_thread(visits.end_program, visit)
            if liveness(request.birth) is Liveness.ALIVE:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(request.birth.pid, signal.SIGKILL)

    async def _finish(self, visit: Visit) -> None:
        await visits.finish(self._db, self._files, visit)
        if session := self._turns.host.recall(OptionKind.SESSION):
            await self._turns.host.remember(OptionKind.SESSION, session)  # This tells the leader.
        await self._close_checkpoint()

    def _open_checkpoint(self) -> int | None:
        newest = next(iter(checkpoints.newest_first(self._db.read)), None)
        return newest.number if newest and newest.after is None and newest.label == CHECKPOINT_LABEL else None

    async def _close_checkpoint(self) -> None:
        """Lets /diff and /undo treat the visit as a turn. Its end is exact only if this follower saw it."""
        if (number := self._open_checkpoint()) is None or not self._checkpointer.is_on:
            return
        end, self._changes = await self._checkpointer.after_turn(
            checkpoints.snapshot_before(self._db.read, number)
        )
        if end is not None:
            complete = functools.partial(
                checkpoints.complete, number=number, end=end, exact=bool(self._granted_id)
            )
            await self._db.write("checkpoint.complete", complete)
            self._checkpointer.tidy_soon()

    def _go_away(self) -> None:
        self._turns.host.refusal, self._changes = AT_THE_DESK, ""
        self._holds.enter_context(self._turns.hold_prompts())

    def _come_back(self) -> None:
        self._files.reply.remove()
        self._turns.host.refusal = self._granted_id = ""
        self._holds.close()
        log.info("The session is back from the desk")
