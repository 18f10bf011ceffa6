"""The queue at work: one turn at a time, in order, each on disk as started before its agent hears of it."""

import asyncio
import contextlib
import functools
import logging
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from msgspec.structs import replace

from topicbus_follower.attachments import Attachments, Unusable
from topicbus_follower.git import history
from topicbus_follower.git.checkpoints import Checkpoints
from topicbus_follower.git.history import Snapshot
from topicbus_follower.host import JournalHost
from topicbus_follower.runners.base import Result, Runner
from topicbus_protocol.items import (
    MAX_ANSWER_BYTES,
    Ended,
    ListOrSetOption,
    OptionsListed,
    Prompt,
    TurnOutcome,
)
from topicbus_protocol.messages import Progress
from topicbus_shared.base.crash import crash_point
from topicbus_shared.base.errors import Rejected, StoreError
from topicbus_shared.base.files import write_atomically
from topicbus_shared.base.text import encodable, excerpt
from topicbus_shared.base.waiting import race
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.journal import signals, turn_queue
from topicbus_shared.process.logs import current_prompt

log = logging.getLogger(__name__)

_CLOSE_S = 3.0
_STOP_S = 3.0  # How long an agent gets to obey a stop.
_PROGRESS_S = 0.5


class TurnQueue:
    def __init__(
        self,
        db: Database,
        runner: Runner,
        host: JournalHost,
        attachments: Attachments,
        checkpoints: Checkpoints,
    ) -> None:
        self.host = host
        self._db = db
        self._runner = runner
        self._attachments = attachments
        self._checkpoints = checkpoints
        self._is_retired = False
        self._is_idle = False
        self._early: asyncio.Future[tuple[Prompt, int] | None] | None = None
        self.begun = asyncio.Event()
        self._agent = asyncio.Lock()  # Held by whoever may start or end the agent.
        self._current = ""
        self._is_working = asyncio.Event()
        self._stopped = ""
        self._stop_wanted = asyncio.Event()
        self._tunes: asyncio.Queue[ListOrSetOption] = asyncio.Queue()

    def begin(self) -> None:
        """Lets turns run. Until a leader has seen the journal's cursors, it might be a restored one."""
        self.begun.set()

    def stop(self, prompt_id: str) -> None:
        """The journal has it as running, though its turn may be about to begin or just over."""
        self._stopped = prompt_id
        self._stop_wanted.set()

    def tune(self, wish: ListOrSetOption) -> None:
        self._tunes.put_nowait(wish)

    def start_early(self) -> None:
        """Call right behind a write that admits deliveries. A prompt among them then starts in its commit."""
        is_free = self._is_idle and self._early is None and not (self._agent.locked() or self._is_retired)
        if is_free and not self._checkpoints.are_on:
            self._early = self._start(None)

    def retire(self) -> None:
        """No further turn starts, since the directory is gone."""
        self._is_retired = True

    @contextlib.asynccontextmanager
    async def pause(self) -> AsyncIterator[None]:
        """Keeps turns from starting in the block. Raises `Rejected` if one is running."""
        if self._agent.locked() or turn_queue.has_running(self._db.read):
            raise Rejected("The agent is at work, so nothing was done. Wait for it, or /stop it.")
        async with self._agent:
            yield

    async def run(self) -> None:
        await self.begun.wait()
        await self._interrupt("Its follower died.")
        await race(
            self._take_turns(), self._take_tunes(), self._attachments.run(), self._checkpoints.tend_refs()
        )

    async def close(self) -> None:
        """Call once `run` is cancelled."""
        await self.host.end_agent()
        if self.begun.is_set():
            with contextlib.suppress(TimeoutError):  # On a full disk, the next adopter does it.
                async with asyncio.timeout(_CLOSE_S):
                    await self._interrupt("Its follower was stopped.")

    async def show_progress(self, send: Callable[[Progress], None]) -> None:
        shown = None
        while True:
            await self._is_working.wait()
            await asyncio.sleep(_PROGRESS_S)
            if self._current and (latest := self._runner.progress(self._current)) not in (None, shown):
                send(shown := latest)

    async def _take_turns(self) -> None:
        more = self._db.signal(signals.PROMPTS)
        while True:
            more.clear()
            async with self._agent:
                if await self._take_next():
                    continue
            self._is_idle = True
            try:
                await more.wait()
            finally:
                self._is_idle = False

    async def _take_next(self) -> bool:
        """Returns whether there may be more to do."""
        starting, self._early = self._early, None
        before = None
        if starting is None:
            if turn_queue.pending_replacement(self._db.read):
                await self.host.end_agent()
                await self._db.write("session.renew", turn_queue.replace_session)
                return True
            if self._is_retired or not turn_queue.can_start(self._db.read):
                return False
            # Ahead of the start, so that a crash in the middle of it costs nothing.
            before = await self._checkpoints.before() if self._checkpoints.are_on else None
            starting = self._start(before)
        if started := await starting:
            await race(self._take_turn(*started, before), self._until_renewal())
        return True

    def _start(self, before: Snapshot | None) -> asyncio.Future[tuple[Prompt, int] | None]:
        return self._db.write("turn.start", functools.partial(_start, before=before))

    async def _take_tunes(self) -> None:
        """Beside a running turn where its agent is up, and never behind it."""
        while True:
            wish = await self._tunes.get()
            while self._agent.locked() and not self._runner.is_ready:
                await asyncio.sleep(0.1)
            async with contextlib.nullcontext() if self._agent.locked() else self._agent:
                try:
                    current, options = await self._runner.tune(wish, self.host)
                except Rejected as refusal:
                    self.host.notify(str(refusal))
                else:
                    self.host.report(
                        OptionsListed(
                            wish.what, self.host.tidy_options(options), current, wish.value is not None
                        )
                    )

    async def _take_turn(self, prompt: Prompt, checkpoint: int, before: Snapshot | None) -> None:
        if before and before.tree:
            self._checkpoints.update_refs()
        current_prompt.set(prompt.id)
        log.info("Turn started")
        self._current, began = prompt.id, time.monotonic()
        self._is_working.set()
        self.host.open_turn(prompt.id)
        crash_point("agent.prompt", "before")
        try:
            result = await self._run_until_stopped(prompt)
        finally:
            self._current = ""
            self._is_working.clear()
            self.host.close_turn()
        crash_point("agent.prompt", "after")
        ended = self._ending(prompt.id, result, time.monotonic() - began)
        after = None
        if before and before.tree:
            await self._db.write("turn.keep", functools.partial(turn_queue.save_ending, ended=ended))
            after, changes = await self._checkpoints.after(before.tree)
            ended = replace(ended, changes=changes)
        await self._db.write(
            "turn.end",
            functools.partial(_end, ended=ended, checkpoint=checkpoint, after=after, prompt=prompt),
        )
        if after is not None:
            self._checkpoints.update_refs()

    async def _until_renewal(self) -> None:
        wanted = self._db.signal(signals.SESSION_REPLACEMENT)
        while not turn_queue.pending_replacement(self._db.read):
            wanted.clear()
            await wanted.wait()

    async def _run_until_stopped(self, prompt: Prompt) -> Result:
        result = None

        async def run() -> None:
            nonlocal result
            result = await self._run(prompt)

        async def stop() -> None:
            while self._stopped != prompt.id:
                self._stop_wanted.clear()
                await self._stop_wanted.wait()
            self.host.close_turn()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_STOP_S):
                    if await self._runner.cancel():
                        await asyncio.Event().wait()  # Until it obeys, which ends the race.

        await race(run(), stop())
        if self._stopped != prompt.id and result is not None:
            return result
        said = result.text if result else self._runner.take_said()
        await self.host.end_agent()  # Also after it has obeyed, since its tools may not have.
        return Result(TurnOutcome.STOPPED, said)

    async def _run(self, prompt: Prompt) -> Result:
        try:
            task = await self._attachments.prepare(prompt)
            if self._stopped == prompt.id:
                return Result(TurnOutcome.STOPPED)
            if any(file.role == "voice" for file in prompt.files):
                self.host.notify(f"🎙 {task.text}")
            if note := _note_for(self._db.read, prompt):
                task = replace(task, text=f"{task.text}\n\n{note}")
            return await self._runner.run(task, self.host)
        except Unusable as error:
            return Result(TurnOutcome.FAILED, detail=str(error))
        except StoreError:
            raise
        except Exception as error:
            log.exception("The turn met an unexpected error")
            await self.host.end_agent()
            return Result(TurnOutcome.FAILED, detail=f"Unexpected {type(error).__name__}: {error}")

    def _ending(self, prompt_id: str, result: Result, seconds: float) -> Ended:
        text, detail = encodable(result.text), self.host.tidy(result.detail)
        if len(text.encode()) > MAX_ANSWER_BYTES:
            detail = (
                f"{detail}\n{_set_aside(self._db.path.with_name(f'answer-{prompt_id}.md'), text)}".strip()
            )
            text = text.encode()[:MAX_ANSWER_BYTES].decode(errors="ignore")
        cause = f": {detail}" if result.outcome is TurnOutcome.FAILED else ""
        log.info("Turn %s%s", result.outcome, cause)
        return Ended(prompt_id, result.outcome, text, detail, seconds, result.tokens, encodable(result.cost))

    async def _interrupt(self, cause: str) -> None:
        await self._db.write("turn.interrupt", lambda tx: turn_queue.interrupt(tx, cause))


def _start(tx: Tx, before: Snapshot | None) -> tuple[Prompt, int] | None:
    """The prompt, and the number of its checkpoint."""
    if (prompt := turn_queue.start_next(tx)) is None:
        return None
    return prompt, history.begin(tx, excerpt(prompt.text), before) if before else 0


def _end(tx: Tx, ended: Ended, prompt: Prompt, checkpoint: int, after: str | None) -> None:
    turn_queue.end(tx, ended)
    if after is not None:
        history.complete(tx, checkpoint, after, exact=True)
    # After any other ending, the agent may not have heard it.
    if ended.outcome is TurnOutcome.ANSWERED and _note_for(tx.db, prompt):
        history.forget_note(tx)


def _note_for(db: Reader, prompt: Prompt) -> str:
    """What the agent must be told of an undo. With one of its own commands, it would pass for an argument."""
    return "" if prompt.text.startswith("/") else history.note_for_agent(db)


def _set_aside(path: Path, text: str) -> str:
    cut = f"The answer is cut at {MAX_ANSWER_BYTES // 1024 // 1024} MiB."
    try:
        write_atomically(path, text.encode())
    except OSError as error:
        return f"{cut} The rest could not be saved: {error.strerror}."
    return f"{cut} All of it is in {path}"
