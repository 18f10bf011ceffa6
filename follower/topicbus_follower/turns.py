"""The queue at work: one turn at a time, in order, each on disk as started before its agent hears of it."""

import asyncio
import contextlib
import functools
import logging
import secrets
from collections.abc import Sequence
from pathlib import Path

from topicbus_follower.runners.base import Result, Runner, Turn
from topicbus_protocol.items import (
    MAX_ANSWER_BYTES,
    MAX_OPTIONS,
    Asked,
    Choice,
    Ended,
    Notice,
    Option,
    Outcome,
    Report,
)
from topicbus_shared import journal
from topicbus_shared.adoption import end_agent
from topicbus_shared.crash import crash_point
from topicbus_shared.database import Database
from topicbus_shared.errors import StoreError
from topicbus_shared.files import write_atomically
from topicbus_shared.text import encodable, redact
from topicbus_shared.waiting import race

log = logging.getLogger(__name__)

_MAX_DETAIL = 2900
_MAX_NOTICE = 100_000
_CLOSE_S = 3.0
_STOP_S = 3.0  # How long an agent gets to obey a stop.


class TurnQueue:
    """It is also its runner's `Host`."""

    def __init__(self, db: Database, runner: Runner, token: str) -> None:
        self._db = db
        self._runner = runner
        self._token = token
        self._begun = asyncio.Event()
        self._current: Turn | None = None
        self._stopped = ""
        self._stop_wanted = asyncio.Event()
        self._requests: dict[str, tuple[Asked, asyncio.Future[str | None]]] = {}

    def begin(self) -> None:
        """Lets turns run. Until a leader has seen the journal's cursors, it might be a restored one."""
        self._begun.set()

    def stop(self, prompt_id: str) -> None:
        """The journal has it as running, though its turn may be about to begin or just over."""
        self._stopped = prompt_id
        self._stop_wanted.set()

    def ask_again(self) -> None:
        for (
            asked,
            _,
        ) in self._requests.values():  # A restored store may not know them; any other ignores this.
            self._report_soon(asked)

    async def run(self) -> None:
        await self._begun.wait()
        await self._interrupt("Its follower died.")
        more = self._db.signal(journal.PROMPTS)
        while True:
            more.clear()
            if journal.renewal(self._db.read):
                await self.end_agent()
                await self._db.write("session.renew", journal.renew)
            elif not journal.has_waiting(self._db.read):
                await more.wait()
            elif prompt := await self._db.write("turn.start", journal.start_next):
                await race(self._take_turn(Turn(prompt.id, prompt.text)), self._until_renewal())

    async def _take_turn(self, turn: Turn) -> None:
        self._current = turn
        try:
            ended = await self._work_on(turn)
        finally:
            self._current = None
            self._drop_requests()
        await self._db.write("turn.end", functools.partial(journal.end, ended=ended))

    async def _until_renewal(self) -> None:
        wanted = self._db.signal(journal.RENEWAL)
        while not journal.renewal(self._db.read):
            wanted.clear()
            await wanted.wait()

    async def close(self) -> None:
        """Call once `run` is cancelled."""
        await self.end_agent()
        if self._begun.is_set():
            with contextlib.suppress(TimeoutError):  # On a full disk, the next adopter does it.
                async with asyncio.timeout(_CLOSE_S):
                    await self._interrupt("Its follower was stopped.")

    def choose(self, choice: Choice) -> None:
        _, waiting = self._requests.get(choice.request_id, (None, None))
        if waiting is None or waiting.done():
            self.notify("That answer came too late: the agent no longer waits for it.")
        else:
            waiting.set_result(choice.option_id)

    async def ask(self, title: str, detail: str, options: Sequence[Option]) -> str | None:
        if self._current is None or self._current.id == self._stopped or not options:
            return None
        request_id = secrets.token_hex(8)
        offered = tuple(Option(each.id, self._tidy(each.name), each.effect) for each in options[:MAX_OPTIONS])
        asked = Asked(request_id, self._current.id, self._tidy(title), offered, self._tidy(detail))
        answer: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._requests[request_id] = (asked, answer)
        self._report_soon(asked)
        try:
            return await answer
        finally:
            del self._requests[request_id]

    def notify(self, text: str) -> None:
        self._report_soon(Notice(self._tidy(text, _MAX_NOTICE)))

    def session(self) -> str:
        return journal.session(self._db.read, self._runner.description)

    async def save_session(self, session_id: str) -> None:
        await self._db.write(
            "session.save", lambda tx: journal.save_session(tx, self._runner.description, session_id)
        )

    async def end_agent(self) -> None:
        # The tree first: once the agent is gone, a tool with a cleared environment cannot be traced to it.
        await end_agent(self._db)
        await self._runner.close()

    async def _interrupt(self, cause: str) -> None:
        await self._db.write("turn.interrupt", lambda tx: journal.interrupt(tx, cause))

    def _report_soon(self, report: Report) -> None:
        """Writes keep their order, so it is on disk before the turn's end is."""
        self._db.submit("turn.report", lambda tx: journal.report(tx, report))

    def _drop_requests(self) -> None:
        for _, waiting in self._requests.values():
            if not waiting.done():
                waiting.set_result(None)

    async def _run_until_stopped(self, turn: Turn) -> Result:
        result = None

        async def run() -> None:
            nonlocal result
            result = await self._runner.run(turn, self)

        async def stop() -> None:
            while self._stopped != turn.id:
                self._stop_wanted.clear()
                await self._stop_wanted.wait()
            self._drop_requests()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_STOP_S):
                    if await self._runner.cancel():
                        await asyncio.Event().wait()  # Until it obeys, which ends the race.

        await race(run(), stop())
        if self._stopped != turn.id and result is not None:
            return result
        await self.end_agent()  # Also after it has obeyed, since its tools may not have.
        return Result(Outcome.STOPPED, result.text if result else "")

    async def _work_on(self, turn: Turn) -> Ended:
        log.info("Turn %s started", turn.id)
        crash_point("agent.prompt", "before")
        try:
            result = await self._run_until_stopped(turn)
        except StoreError:
            raise
        except Exception as error:
            log.exception("Turn %s met an unexpected error", turn.id)
            await self.end_agent()
            result = Result(Outcome.FAILED, detail=f"Unexpected {type(error).__name__}: {error}")
        crash_point("agent.prompt", "after")
        text, detail = encodable(result.text), self._tidy(result.detail)
        if len(text.encode()) > MAX_ANSWER_BYTES:
            detail = f"{detail}\n{_set_aside(self._db.path.with_name(f'answer-{turn.id}.md'), text)}".strip()
            text = text.encode()[:MAX_ANSWER_BYTES].decode(errors="ignore")
        cause = f": {detail}" if result.outcome is Outcome.FAILED else ""
        log.info("Turn %s %s%s", turn.id, result.outcome, cause)
        return Ended(turn.id, result.outcome, text, detail)

    def _tidy(self, text: str, limit: int = _MAX_DETAIL) -> str:
        if len(text) > limit:
            text = f"{text[: limit - 100]}\n… and {len(text) - limit + 100:,} more characters"
        return redact(encodable(text), self._token)


def _set_aside(path: Path, text: str) -> str:
    cut = f"The answer is cut at {MAX_ANSWER_BYTES // 1024 // 1024} MiB."
    try:
        write_atomically(path, text.encode())
    except OSError as error:
        return f"{cut} The rest could not be saved: {error.strerror}."
    return f"{cut} All of it is in {path}"
