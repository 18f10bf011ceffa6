"""Takes one turn from its committed start to its committed end. `turn_loop.py` decides when one starts.

The rules:

1. A stop names its prompt, so a late one cannot hit the next turn. `stopping.py` says what it ends, and
   `steering.py` how a further prompt joins a turn.
2. Whatever the runner raises, the turn ends. Only a broken journal's error gets out.
3. The answer is on disk before the snapshot that follows it.
"""

import asyncio
import contextlib
import functools
import logging
import time
from collections.abc import Callable
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from topicbus_follower.attachments import Attachments, UnusablePrompt
from topicbus_follower.git.checkpointer import Checkpointer
from topicbus_follower.host import JournalHost
from topicbus_follower.runners.base import Runner, TurnResult
from topicbus_follower.steering import STOPPED_FOR_STEERING, Steering
from topicbus_follower.stopping import end_stopped_work
from topicbus_follower.turn_ending import make_ending
from topicbus_protocol.items import (
    Ended,
    Prompt,
    TurnOutcome,
)
from topicbus_protocol.messages import Progress
from topicbus_shared.base.crash import crash_point
from topicbus_shared.base.errors import StoreError
from topicbus_shared.base.text import excerpt
from topicbus_shared.base.waiting import race
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.journal import checkpoints, turn_queue
from topicbus_shared.journal.checkpoints import Snapshot, TurnEnd
from topicbus_shared.process.logs import current_prompt

log = logging.getLogger(__name__)

_STOP_GRACE_S = 3.0  # How long an agent gets to obey a stop.
_PROGRESS_INTERVAL_S = 0.5


class _OpenCheckpoint(NamedTuple):
    """A checkpoint that has its tree from before the turn, and waits for the one after."""

    number: int
    before: Snapshot


class StartedTurn(NamedTuple):
    prompt: Prompt
    checkpoint: _OpenCheckpoint | None
    is_self_started: bool


class TurnChecker(Protocol):
    """What a workspace's check adds to each turn. See `checks.py`."""

    def note_for(self, prompt: Prompt) -> str: ...

    def after_turn(self, tx: Tx, prompt: Prompt, end: TurnEnd | None) -> bool: ...


class RunningTurn:
    """Owns the turn that the agent works on, if any, and the latest stop."""

    def __init__(
        self,
        db: Database,
        runner: Runner,
        host: JournalHost,
        attachments: Attachments,
        checkpointer: Checkpointer,
    ) -> None:
        self.steering = Steering(db, runner, attachments)
        self.checker: TurnChecker | None = None
        self._db = db
        self._runner = runner
        self._host = host
        self._attachments = attachments
        self._checkpointer = checkpointer
        self._running_id: str | None = None
        self._turn_is_running = asyncio.Event()
        self._stopped_id: str | None = None  # The prompt that the latest stop named.
        self._stop_requested = asyncio.Event()

    def stop(self, prompt_id: str) -> None:
        """Stops this prompt's turn. The stop is remembered, since the turn may be only about to begin."""
        self._stopped_id = prompt_id
        self._stop_requested.set()

    async def stream_progress(self, send: Callable[[Progress], None]) -> None:
        """Sends the running turn's progress whenever it has changed, until this is cancelled."""
        sent = None
        while True:
            await self._turn_is_running.wait()
            await asyncio.sleep(_PROGRESS_INTERVAL_S)
            if self._running_id and (latest := self._runner.progress(self._running_id)) not in (None, sent):
                send(sent := latest)

    async def run(self, turn: StartedTurn) -> Ended:
        """Runs a turn whose start is committed. Commits its end, and returns that."""
        prompt = turn.prompt
        current_prompt.set(prompt.id)
        log.info("Turn started")
        self._running_id, started_at = prompt.id, time.monotonic()
        self._turn_is_running.set()
        self._host.open_turn(prompt.id)
        crash_point("agent.prompt", "before")
        try:
            result = await self._run_steered(turn)
        finally:
            self._running_id = None
            self._turn_is_running.clear()
            self._host.close_turn()
        crash_point("agent.prompt", "after")
        result = replace(result, detail=self._host.sanitize(result.detail))
        ended = make_ending(prompt.id, result, time.monotonic() - started_at, self._db.path.parent)
        after = None
        if turn.checkpoint:
            # The answer is saved first, so that a crash during the snapshot does not lose it.
            await self._db.write("turn.keep", functools.partial(turn_queue.save_ending, ended=ended))
            after, summary = await self._checkpointer.after_turn(turn.checkpoint.before)
            ended = replace(ended, changes=summary)
        end = functools.partial(_end_turn, turn=turn, ended=ended, after=after, checker=self.checker)
        await self._db.write("turn.end", end)
        if turn.checkpoint and after is not None and after.tree != turn.checkpoint.before.tree:
            self._checkpointer.tidy_soon()
        return ended

    async def _run_steered(self, turn: StartedTurn) -> TurnResult:
        remarks = []

        def stop_for_steering() -> None:
            remarks.append(STOPPED_FOR_STEERING)
            self.stop(turn.prompt.id)

        async with self.steering.serving(turn.prompt.id, stop_for_steering):
            result = await self._run_until_stopped(turn)
        if remarks and result.outcome is TurnOutcome.STOPPED:
            return replace(result, detail=" ".join([*remarks, result.detail]).strip())
        return result

    async def _run_until_stopped(self, turn: StartedTurn) -> TurnResult:
        """Runs the prompt until it ends or is stopped. A stopped turn keeps the answer so far."""
        prompt, result = turn.prompt, None

        async def run() -> None:
            nonlocal result
            result = await self._give_to_runner(turn)

        async def cancel_on_stop() -> None:
            while self._stopped_id != prompt.id:
                self._stop_requested.clear()
                await self._stop_requested.wait()
            self._host.close_turn()  # An agent that waits for an approval could not obey.
            self.steering.close_turn()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_STOP_GRACE_S):
                    if await self._runner.cancel():
                        await asyncio.Event().wait()  # If the agent obeys, `run` returns and ends the race.

        agent_before = self._runner.kept_agent
        await race(run(), cancel_on_stop())
        self.steering.close_turn()
        if self._stopped_id != prompt.id and result is not None:
            return result
        text = result.text if result else self._runner.partial_answer()
        agent, obeyed = self._runner.kept_agent, result is not None
        if agent is not None and agent == agent_before:  # It has not heard of this turn.
            return TurnResult(TurnOutcome.STOPPED)
        remark = await end_stopped_work(self._db, self._host, agent, obeyed=obeyed)
        return TurnResult(TurnOutcome.STOPPED, text, remark)

    async def _give_to_runner(self, turn: StartedTurn) -> TurnResult:
        """Has the runner work on the turn. Any error but the journal's becomes a failed turn."""
        prompt = turn.prompt
        try:
            if turn.is_self_started:
                return await self._runner.run_self_started(self._host)
            prepared = await self._attachments.prepare(prompt)
            if self._stopped_id == prompt.id:
                return TurnResult(TurnOutcome.STOPPED)
            if any(file.role == "voice" for file in prompt.files):
                self._host.notify(f"🎙 {prepared.text}")
            notes = [_undo_note_for(self._db.read, prompt), self.checker and self.checker.note_for(prompt)]
            for note in filter(None, notes):
                prepared = replace(prepared, text=f"{prepared.text}\n\n{note}")
            return await self._runner.run(prepared, self._host)
        except UnusablePrompt as error:
            return TurnResult(TurnOutcome.FAILED, detail=str(error))
        except StoreError:
            raise
        except Exception as error:
            log.exception("The turn met an unexpected error")
            await self._host.end_agent()
            return TurnResult(TurnOutcome.FAILED, detail=f"Unexpected {type(error).__name__}: {error}")


def start_turn(tx: Tx, before: Snapshot | None, is_self_started: bool) -> StartedTurn | None:
    """Marks a turn as running and opens its checkpoint. Returns None if no prompt can start."""
    prompt = turn_queue.start_self_started(tx) if is_self_started else turn_queue.start_next(tx)
    if prompt is None:
        return None
    if before is None:
        return StartedTurn(prompt, None, is_self_started)
    # A failed snapshot is recorded too, so that /diff and /undo can warn of the gap.
    number = checkpoints.begin(tx, excerpt(prompt.text), before)
    return StartedTurn(prompt, _OpenCheckpoint(number, before) if before.tree else None, is_self_started)


def _end_turn(
    tx: Tx, turn: StartedTurn, ended: Ended, after: TurnEnd | None, checker: TurnChecker | None
) -> None:
    if turn.checkpoint and after is not None:
        checkpoints.complete(tx, turn.checkpoint.number, after, exact=True)
        if ended.changes:
            ended = replace(ended, checkpoint=checkpoints.key_of_change(tx.db, turn.checkpoint.number))
    if checker:
        ended = replace(ended, check_follows=checker.after_turn(tx, turn.prompt, after))
    turn_queue.end(tx, ended)
    # Only an answer shows that the agent read the note. After any other outcome, the next prompt repeats it.
    was_read = ended.outcome is TurnOutcome.ANSWERED and not turn.is_self_started
    if was_read and _undo_note_for(tx.db, turn.prompt):
        checkpoints.forget_undo_note(tx)


def _undo_note_for(db: Reader, prompt: Prompt) -> str:
    """Reads the note about an undo that goes with this prompt, if any.

    Slash commands get no note: the agent would read it as the command's argument.
    """
    return "" if prompt.text.startswith("/") else checkpoints.undo_note(db)
