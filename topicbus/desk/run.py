"""One visit to the desk, from asking for the session to giving it back.

The follower's `desk/files.py` has the rules. The leader is only told, so all of this works without one.
"""

import asyncio
import contextlib
import os
import secrets
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Sequence
from pathlib import Path

import psutil
from msgspec.structs import replace

from topicbus.desk import lookup
from topicbus.desk.environment import enter_agent_environment
from topicbus.desk.tty import SavedTerminal, go_on_in_child, shell_status
from topicbus_follower.desk import visit as visits
from topicbus_follower.desk.files import DeskAnswer, DeskFiles, DeskReply, DeskRequest, TerminalRun, Visit
from topicbus_follower.runners.acp_settings import UNUSED_SESSION_KEY
from topicbus_follower.runners.base import OptionKind
from topicbus_follower.runners.dialects.terminal import TerminalProgram
from topicbus_protocol.messages import DeskVisit, Done
from topicbus_shared.base.errors import ConfigError, Incompatible, Rejected, TopicbusError
from topicbus_shared.base.files import Lock
from topicbus_shared.base.text import printable
from topicbus_shared.base.waiting import Backoff, background_tasks, race, wait_for_event
from topicbus_shared.bus.requests import request
from topicbus_shared.config.home import Home
from topicbus_shared.db.transaction import Reader
from topicbus_shared.journal import memory, turn_queue
from topicbus_shared.journal.desk import ServedWorkspace
from topicbus_shared.journal.ownership import adopt, journal_lock
from topicbus_shared.process.birth import birth_of, own_birth
from topicbus_shared.process.markers import MARKER_VARIABLE

_POLL_S = 0.1
_LOCK_S = 1.0  # A follower takes the desk lock for a moment, to see whether it is held.
_ANSWER_S = 20.0  # How long a follower may be silent, as while it starts.
_LEADER_S = 2.0
_RETELL_S = 15.0
_GIVE_BACK_S = 10.0
_NOTE_INTERVAL_S = 0.5
_INTERRUPTED_STATUS = 130


def run_desk(home: Home, name: str, *, ends_jobs: bool) -> int:
    """Runs the terminal program on the workspace's session, and returns the status to exit with."""
    directory = lookup.find_directory(home, name)
    served = lookup.read_served(directory, name)
    enter_agent_environment(home, directory.name, served)
    terminal, program = _find_program(served)
    if not (os.isatty(0) and os.isatty(1)):
        raise ConfigError("`topicbus desk` needs a terminal. Over ssh, use `ssh -t`.")
    lifeline = go_on_in_child()
    return asyncio.run(Desk(home, directory, served, terminal, program).visit(lifeline, ends_jobs=ends_jobs))


class Desk:
    """Owns the desk lock and the terminal program."""

    def __init__(
        self,
        home: Home,
        directory: Path,
        served: ServedWorkspace,
        terminal: TerminalProgram,
        program: tuple[str, ...],
    ) -> None:
        self._home = home
        self._served = served
        self._terminal = terminal
        self._program = program
        self._files = DeskFiles(directory)
        self._id = f"desk-{secrets.token_hex(8)}"
        self._stop = asyncio.Event()
        self._program_runs = False

    async def visit(self, lifeline: int, *, ends_jobs: bool) -> int:
        self._listen_for_stop(lifeline)
        lock = await self._take_lock()
        try:
            self._files.request.write(DeskRequest(self._id, own_birth(), ends_jobs))
            await race(self._wait_for_session(), self._stop.wait())
            if self._stop.is_set():
                _say("Cancelled. The session stays with the phone.")
                return _INTERRUPTED_STATUS
            visit = self._plan_visit()
            arguments = await asyncio.to_thread(self._arguments, visit.run)
            self._files.notes.unlink(missing_ok=True)
            self._files.visit.write(visit)
            try:
                return await self._run_announced(visit, arguments)
            finally:
                await self._give_back()
        finally:
            self._files.request.remove()
            lock.release()
            self._files.ring()

    def _listen_for_stop(self, lifeline: int) -> None:
        loop = asyncio.get_running_loop()

        def on_lifeline() -> None:
            loop.remove_reader(lifeline)
            self._stop.set()

        def on_key() -> None:
            if not self._program_runs:  # Else Ctrl-C is the program's.
                self._stop.set()

        loop.add_reader(lifeline, on_lifeline)
        for number in (signal.SIGTERM, signal.SIGHUP):
            loop.add_signal_handler(number, self._stop.set)
        for number in (signal.SIGINT, signal.SIGQUIT):
            loop.add_signal_handler(number, on_key)

    async def _take_lock(self) -> Lock:
        lock, deadline = Lock(self._files.lock_file), time.monotonic() + _LOCK_S
        while not lock.try_acquire():
            if time.monotonic() > deadline:
                pid = f" (pid {holder.birth.pid})" if (holder := self._files.request.read()) else ""
                raise Rejected(
                    f"Another `topicbus desk`{pid} has the session of {self._served.name}, or waits for it. "
                    "Quit that one first."
                )
            await asyncio.sleep(_POLL_S)
        return lock

    async def _wait_for_session(self) -> None:
        """Returns once no agent is on the session, and none will be started."""
        asked_at, shown = time.monotonic(), None
        while not await self._settle_journal():
            self._files.ring()
            reply = self._reply()
            if reply and reply.answer is DeskAnswer.GRANTED:
                return
            if reply is None and time.monotonic() - asked_at > _ANSWER_S:
                raise Rejected(
                    f"The follower of {self._served.name} does not answer. It may be of an older version, or "
                    "stuck. Restart it, then try again."
                )
            if reply and reply != shown:
                _say(_describe_wait(shown := reply, self._served.name))
            await asyncio.sleep(_POLL_S)

    async def _settle_journal(self) -> bool:
        """If no follower runs, ends what the last agent and visit have left. Returns False if one does."""
        lock = journal_lock(self._files.directory)
        if not lock.try_acquire():
            return False
        async with adopt(self._files.directory, lock) as db:
            if visit := self._files.visit.read():
                await visits.finish(db, self._files, visit)
            # The last follower may have left a session replacement undone.
            await db.write("session.renew", turn_queue.replace_session)
        return True

    def _reply(self) -> DeskReply | None:
        reply = self._files.reply.read()
        return reply if reply and reply.visit_id == self._id else None

    def _plan_visit(self) -> Visit:
        served, directory = self._served, self._files.directory
        if lookup.read_served(directory, served.name) != served:
            raise Rejected(f"The agent of {served.name} was changed meanwhile. Run this again.")

        def resumable(db: Reader) -> str:
            session = memory.recall(db, served.identity, OptionKind.SESSION)
            return "" if session == memory.recall(db, served.identity, UNUSED_SESSION_KEY) else session

        session = lookup.read_journal(directory, resumable)
        if session.startswith("-"):
            raise Rejected(f"The session's id would be read as a flag. Send /new to {served.name} first.")
        run = TerminalRun(
            self._program, served.path, session, str(uuid.uuid4()), str(self._files.notes), time.time()
        )
        return Visit(self._id, served.identity, served.acp_command, run)

    def _arguments(self, run: TerminalRun) -> list[str]:
        try:
            return self._terminal.arguments(run)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Rejected(f"{self._terminal.name} cannot be run: {error}") from None

    async def _run_announced(self, visit: Visit, arguments: Sequence[str]) -> int:
        if trouble := await self._tell_leader(is_over=False):
            _say(f"The chat does not show this yet, but its prompts will wait. {trouble}")
        session = "its session" if visit.run.session else "a new session"
        _say(f"{self._served.name} is at the desk, on {session}. Quit {self._terminal.name} to give it back.")
        if self._served.is_sandboxed:
            _say(f"Here {self._terminal.name} runs outside the sandbox, with all of your rights.")
        async with background_tasks(self._keep_telling_leader(has_heard=not trouble)):
            return await self._run_program(visit, arguments)

    async def _run_program(self, visit: Visit, arguments: Sequence[str]) -> int:
        saved, cwd = SavedTerminal(), visit.run.cwd
        if self._stop.is_set():
            self._files.visit.write(replace(visit, last_session=visit.run.session))
            return _INTERRUPTED_STATUS
        try:
            child = await asyncio.create_subprocess_exec(
                *self._program, *arguments, cwd=cwd, env={**os.environ, "PWD": cwd, MARKER_VARIABLE: visit.id}
            )
        except OSError as error:
            self._files.visit.write(replace(visit, last_session=visit.run.session))
            raise Rejected(f"{self._terminal.name} cannot be run in {cwd}: {error.strerror}.") from None
        self._program_runs = True
        try:
            with contextlib.suppress(psutil.Error):  # It may have exited already.
                self._files.visit.write(visit := replace(visit, process=birth_of(child.pid)))
            await race(
                child.wait(), self._stop.wait(), self._wait_for_take_back(), self._note_sessions(child.pid)
            )
        finally:
            was_ended = child.returncode is None
            await asyncio.to_thread(visits.end_program, visit)
            status = await child.wait()
            saved.restore(was_killed=was_ended or status < 0 or status > 128)
        # Only here is the agent's environment at hand, which the search may need.
        self._files.visit.write(
            replace(visit, last_session=await asyncio.to_thread(visits.last_session, visit))
        )
        if self._is_taken_back:
            _say(f"The session was taken back from the chat, so {self._terminal.name} was ended.")
            return 0
        return shell_status(-signal.SIGTERM if was_ended else status)

    @property
    def _is_taken_back(self) -> bool:
        return (reply := self._reply()) is not None and reply.answer is DeskAnswer.TAKEN_BACK

    async def _wait_for_take_back(self) -> None:
        while not self._is_taken_back:
            await asyncio.sleep(2 * _POLL_S)

    async def _note_sessions(self, pid: int) -> None:
        """Keeps on disk which sessions the program opens, so that they are known after any kill."""
        noted: set[str] = set()
        while self._terminal.shows_session_in_open_files:
            paths = await asyncio.to_thread(_open_files, pid)
            if new := {path for path in paths - noted if self._terminal.is_session_file(Path(path))}:
                with self._files.notes.open("a", errors="surrogateescape") as notes:
                    notes.writelines(f"{path}\n" for path in new)
                    notes.flush()
                    os.fsync(notes.fileno())
                noted |= new
            await asyncio.sleep(_NOTE_INTERVAL_S)
        await asyncio.Event().wait()

    async def _give_back(self) -> None:
        """Has the visit finished. A follower that does so also tells the leader."""
        self._files.request.remove()
        self._files.ring()
        deadline, has_follower = time.monotonic() + _GIVE_BACK_S, True
        while has_follower and self._files.visit.read() and time.monotonic() < deadline:
            has_follower = not await self._settle_journal()
            await asyncio.sleep(_POLL_S / 5)
        must_tell = not has_follower or self._files.visit.read()
        if must_tell and (trouble := await self._tell_leader(is_over=True)):
            _say(f"The session of {self._served.name} is free again, but the chat was not told. {trouble}")
        else:
            _say(f"{self._served.name} is back with the phone.")

    async def _tell_leader(self, *, is_over: bool) -> str:
        """Tries once. Returns why the leader has not heard, or nothing if it has."""
        try:
            await request(
                self._home,
                DeskVisit(self._id, self._files.directory.name, is_over),
                Done,
                timeout_s=_LEADER_S,
            )
        except Incompatible:
            return "The leader is of an older version."
        except TopicbusError as error:
            return str(error)
        return ""

    async def _keep_telling_leader(self, *, has_heard: bool) -> None:
        """Goes on for the whole visit: a workspace that is deleted and opened again has lost its pause."""
        backoff = Backoff(0.25, _RETELL_S)
        while not await wait_for_event(self._stop, _RETELL_S if has_heard else backoff.next()):
            has_heard = not await self._tell_leader(is_over=False)


def _find_program(served: ServedWorkspace) -> tuple[TerminalProgram, tuple[str, ...]]:
    if (terminal := visits.terminal_program(served.acp_command)) is None:
        raise Rejected(
            f"{served.name} runs {served.agent}, for which topicbus knows no terminal program. It knows "
            "those of Claude, Codex, Gemini, opencode and pi. `topicbus attach` chats with any workspace."
        )
    if (program := terminal.find(served.acp_command)) is None:
        raise Rejected(f"The program {terminal.name} was not found. To install it: {terminal.install}")
    if not os.path.isdir(served.path):
        raise Rejected(f"The directory of {served.name}, {served.path}, is gone.")
    return terminal, program


def _describe_wait(reply: DeskReply, name: str) -> str:
    text = f"Waiting for {reply.waiting_for} in {name}."
    if reply.answer is DeskAnswer.JOBS:
        return f"{text} Jobs would end with the agent: to allow that, press Ctrl-C and add --end-jobs."
    return f"{text} Ctrl-C gives up."


def _open_files(pid: int) -> set[str]:
    """Lists what a program has open, with the processes that it runs in the same process session."""
    paths: set[str] = set()
    with contextlib.suppress(psutil.Error, OSError):
        program = psutil.Process(pid)
        for process in (program, *program.children(recursive=True)):
            with contextlib.suppress(psutil.Error, OSError):
                if os.getsid(process.pid) == os.getsid(pid):  # A tool has its own, and may run another agent.
                    paths.update(file.path for file in process.open_files())
    return paths


def _say(text: str) -> None:
    with contextlib.suppress(OSError):  # The terminal may have been closed.
        print(printable(text, keep="\n"), file=sys.stderr, flush=True)
