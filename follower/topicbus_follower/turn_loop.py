"""The turn loop: it takes prompts from the journal's queue and gives them to the runner.

The rules:

1. One turn runs at a time, in the queue's order.
2. A turn is on disk as started before the agent hears of it. So a prompt starts at most once: a turn that
   is found running after a crash ends as interrupted, and is never run again unasked.
3. No turn starts before `note_caught_up`. Until a leader has compared cursors with the journal, the journal
   might be a restored one whose prompts have run, or a skip might still be on its way.
4. Only a broken journal stops the loop. `running_turn.py` ends each turn, whatever the runner does.
5. An agent that wakes by itself gets a self-started turn, ahead of any waiting prompt.
6. After a turn that was interrupted, or that met a blocker such as a usage limit, no prompt starts until
   the leader has acted on that report. The leader owns pauses, and delivers one with `Configure`. Under a
   budget the same holds after every turn, since any may have used it up.
7. No prompt starts while a change to the repository, such as an undo, is half done.
8. No prompt starts inside `hold_prompts`, which a drain, the desk, a setup and option requests use.
9. No turn starts while a shell command runs. `command_slot.py` says which of them give way.

How it works: `_run_turns` sleeps until the queue changes or the agent wakes. Then it takes the agent lock
and does one step. If a session replacement is pending, that is the step. Otherwise the step is one turn:

    snapshot -> commit "started" -> run the prompt -> snapshot -> commit "ended"

The snapshots are taken only in a git repository. A stop interrupts "run the prompt", and the turn ends as
usual. A session replacement cancels the whole turn, and the next step ends it in the journal.

`start_early` is a shortcut for an idle loop: "started" shares the commit that admits the prompt, which
saves one sync to disk. In a git repository, the snapshot begins during that commit instead.
"""

import asyncio
import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Callable, Iterator

from topicbus_follower.activity import TURN, FollowerActivity
from topicbus_follower.attachments import Attachments
from topicbus_follower.command_slot import CommandSlot, HeldCommand
from topicbus_follower.git.checkpointer import Checkpointer
from topicbus_follower.host import JournalHost
from topicbus_follower.merge_gate import MergeGate
from topicbus_follower.option_requests import OptionRequests
from topicbus_follower.runners.base import Runner
from topicbus_follower.running_turn import RunningTurn, StartedTurn, start_turn
from topicbus_protocol.items import (
    ReplaceSession,
)
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.waiting import race
from topicbus_shared.db.database import Database
from topicbus_shared.journal import deliveries, git_actions, open_work, signals, turn_queue
from topicbus_shared.journal.checkpoints import Snapshot

log = logging.getLogger(__name__)

_CLOSE_TIMEOUT_S = 3.0
_WIND_DOWN_S = 0.5  # A turn that has been reported as ended keeps the agent lock a moment longer.
_GIVE_WAY_S = 15.0  # For a command's processes to end, and its snapshots.


class TurnLoop:
    """Owns the agent lock, and decides who has it. The queue itself is in the journal."""

    def __init__(
        self,
        db: Database,
        runner: Runner,
        host: JournalHost,
        attachments: Attachments,
        checkpointer: Checkpointer,
        merge_gate: MergeGate,
    ) -> None:
        self.host = host
        self.enabled = asyncio.Event()
        self.activity = FollowerActivity(db, runner, self.enabled)
        self.running = RunningTurn(db, runner, host, attachments, checkpointer)
        self.commands = CommandSlot(db, runner, host)
        self.fell_idle = asyncio.Event()  # Set whenever the loop finds nothing to do. Its waiter clears it.
        self.has_budget = False  # As the last leader said.
        self._db = db
        self._runner = runner
        self._attachments = attachments
        self._checkpointer = checkpointer
        self._merge_gate = merge_gate
        self._agent_lock = asyncio.Lock()  # Held by whoever may start or end the agent's process.
        self.options = OptionRequests(
            runner, host, self._agent_lock, self.activity, self.hold_prompts, self.commands
        )
        self._is_retired = False
        self._prompt_holds = 0
        self._report_acted_on = 0  # The leader's deliveries in reply to this report are in the journal.
        self._report_awaited = 0
        self._is_idle = False  # Whether `_run_turns` sleeps on its signal.
        self._early_start: asyncio.Future[StartedTurn | None] | None = None
        self._end_early_activity: Callable[[], None] = lambda: None

    def note_caught_up(self, report_cursor: int) -> None:
        """Lets turns start. Call it whenever the journal has all that the leader had to deliver."""
        was_waiting, self._report_acted_on = self._awaits_leader, report_cursor
        self.enabled.set()
        if was_waiting:
            self._db.signal(signals.PROMPTS).set()

    def stop_command(self, prompt_id: str) -> None:
        """Ends the shell command, or else this prompt's turn, which may have begun since the user's tap."""
        is_open, held = open_work.has_prompt(self._db.read, prompt_id), self.commands.current
        if is_open and (held is None or held.gives_way or held.is_over):
            self.running.stop(prompt_id)
        elif not self.commands.stop():
            self.host.notify("That came too late: it had already ended.")

    def start_early(self) -> None:
        """If the loop is idle, starts the next turn in the commit that admits its prompt.

        Call it right after the write that admits deliveries, with no `await` between them.
        """
        is_free = self._is_idle and self._early_start is None and not self._agent_lock.locked()
        if not is_free or not self._may_start or self._runner.woke.is_set():
            return
        if self._checkpointer.is_on:  # A snapshot has to come before the start.
            self._checkpointer.expect_turn()
        else:
            self._early_start = self._commit_start(None)
            self._end_early_activity = self.activity.begin(TURN)

    @property
    def is_retired(self) -> bool:
        return self._is_retired

    @property
    def is_agent_in_use(self) -> bool:
        return self._agent_lock.locked()

    @property
    def is_free(self) -> bool:
        """Whether work that nobody has asked for may begin."""
        return self._may_start and not (self.commands.is_agent_needed or self.commands.current)

    async def put_agent_to_sleep(self) -> None:
        """Ends the agent and keeps its session, unless the follower turns out to have work."""
        active_at = self.activity.active_at
        async with self._agent_lock:
            if self.activity.active_at == active_at and not self.activity.work:
                await self.host.end_agent()
                self.host.note_asleep(True)
                log.info("The agent sleeps until it is needed")

    async def release_agent(self) -> None:
        """Ends the agent and keeps its session, after any running turn. Call it inside `hold_prompts`."""
        async with self._agent_lock, self._merge_gate.entered():
            await self.host.end_agent()

    def retire(self) -> None:
        """Lets no further prompt start, and no delivery in. Call it when the follower is about to exit."""
        self._is_retired = True

    @contextlib.contextmanager
    def hold_prompts(self) -> Iterator[None]:
        """Starts no prompt during the block. A running turn goes on, and the agent may start one itself."""
        self._prompt_holds += 1
        try:
            yield
        finally:
            self._prompt_holds -= 1
            self._db.signal(signals.PROMPTS).set()

    @contextlib.asynccontextmanager
    async def hold_turns(self, *, holds_merges: bool = True) -> AsyncIterator[None]:
        """Keeps turns from starting in the block. Raises `Rejected` if one is running.

        An automatic check gives way first, and any other shell command is a reason to refuse.
        """
        at_work = Rejected("The agent is at work, so nothing was done. Wait for it, or /stop it.")
        if turn_queue.has_running(self._db.read):
            raise at_work
        gives_way = self.commands.make_way()
        if (held := self.commands.current) and not (gives_way or held.is_over):
            raise Rejected(f"Nothing was done, since {held.what} is running. Wait for it, or /stop it.")
        try:
            async with asyncio.timeout(_GIVE_WAY_S if held else _WIND_DOWN_S):
                await self._agent_lock.acquire()
        except TimeoutError:
            raise at_work from None
        try:
            if self._early_start is not None:  # Its commit may be about to start a turn.
                await asyncio.shield(self._early_start)
            if turn_queue.has_running(self._db.read):
                raise at_work
            if self.host.refusal:
                raise Rejected(self.host.refusal)
            async with contextlib.AsyncExitStack() as gate:
                await gate.enter_async_context(self._merge_gate.entered())
                if not holds_merges:
                    await gate.aclose()
                yield
        finally:
            self._agent_lock.release()
            self._db.signal(signals.PROMPTS).set()  # So that `fell_idle` follows.

    @contextlib.asynccontextmanager
    async def hold_for_command(self, what: str, *, gives_way: bool = False) -> AsyncIterator[HeldCommand]:
        """Lets the block call `commands.run`. It refuses as `hold_turns` does.

        A command that gives way holds up no merge into the checkout either.
        """
        async with self.hold_turns(holds_merges=not gives_way):
            with self.activity.busy(what), self.commands.occupy(what, gives_way=gives_way) as held:
                yield held

    async def run(self) -> None:
        """Waits for `note_caught_up`, then runs turns and their background tasks until it is cancelled."""
        await self.enabled.wait()
        await self._interrupt("Its follower died.")
        self._wait_for_leader()  # An earlier follower, or recovery, may have left such a report too.
        await race(
            self._run_turns(),
            self.options.serve(),
            self.activity.watch_jobs(),
            self._attachments.prefetch(),
            self._checkpointer.keep_tidy(),
        )

    async def close(self) -> None:
        """Ends the agent, and records a running turn as interrupted. Call it once `run` is cancelled."""
        await self.host.end_agent()
        if self.enabled.is_set():
            # On a full disk the write never ends. The journal's next owner then interrupts the turn.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CLOSE_TIMEOUT_S):
                    await self._interrupt("Its follower was stopped.")

    @property
    def _awaits_leader(self) -> bool:
        return self._report_acted_on < self._report_awaited

    @property
    def _may_start(self) -> bool:
        is_held = self._is_retired or self._prompt_holds > 0
        return not (is_held or self._awaits_leader or git_actions.intent(self._db.read))

    def _wait_for_leader(self) -> None:
        self._report_awaited = deliveries.position(self._db.read).report_head

    async def _run_turns(self) -> None:
        queue_changed = self._db.signal(signals.PROMPTS)
        while True:
            queue_changed.clear()
            async with self._agent_lock, self._merge_gate.entered():
                if await self._step():
                    continue
            self._is_idle = True
            self.fell_idle.set()
            try:
                await race(queue_changed.wait(), self._runner.woke.wait())
            finally:
                self._is_idle = False

    async def _step(self) -> bool:
        """Replaces the session or runs one turn. Returns False if there was nothing to do."""
        starting, self._early_start = self._early_start, None
        if starting is not None:
            self._end_early_activity()
        elif replacement := turn_queue.pending_replacement(self._db.read):
            with self.activity.busy("a change of session"):
                await self._replace_session(replacement)
                self.activity.forget_jobs()
            if self.has_budget:  # That may have ended a turn.
                self._wait_for_leader()
            return True
        elif not self._runner.woke.is_set() and not (self._may_start and turn_queue.can_start(self._db.read)):
            self._checkpointer.snapshots.discard_read_ahead()
            return False
        with self.activity.busy(TURN):
            if starting is None:
                # The snapshot is first, so that a crash during it leaves the prompt waiting, not interrupted.
                before = await self._checkpointer.before_turn() if self._checkpointer.is_on else None
                starting = self._commit_start(before)
            if turn := await starting:
                await race(self._run_turn(turn), self._wait_for_session_replacement())
                self.activity.forget_jobs()
        return True

    async def _replace_session(self, replacement: ReplaceSession) -> None:
        await self.host.end_agent()
        await self._db.write("session.renew", turn_queue.replace_session)
        if replacement.session:
            await race(self._show_last_exchange(), self._wait_for_session_replacement())

    async def _show_last_exchange(self) -> None:
        if self.host.refusal:
            return
        self.host.note_asleep(False)
        try:
            if exchange := await self._runner.last_exchange(self.host):
                self.host.notify(exchange)
        except Rejected as refusal:
            self.host.notify(str(refusal))

    def _commit_start(self, before: Snapshot | None) -> asyncio.Future[StartedTurn | None]:
        start = functools.partial(start_turn, before=before, is_self_started=self._runner.woke.is_set())
        return self._db.write("turn.start", start)

    async def _run_turn(self, turn: StartedTurn) -> None:
        if (await self.running.run(turn)).blocker is not None or self.has_budget:
            self._wait_for_leader()

    async def _wait_for_session_replacement(self) -> None:
        requested = self._db.signal(signals.SESSION_REPLACEMENT)
        while not turn_queue.pending_replacement(self._db.read):
            requested.clear()
            await requested.wait()

    async def _interrupt(self, cause: str) -> None:
        await self._db.write("turn.interrupt", lambda tx: turn_queue.interrupt(tx, cause))
