"""Runs the workspace's `check` command: on /check, and by itself after its files have changed.

The rules:

1. `shared/journal/last_check.py` says whether a check is due. That lasts until a check has a verdict or is
   stopped, so one that gave way, or whose follower died, starts over.
2. An automatic check starts when the turn loop has nothing to do, and gives way without a word.
3. Whoever has been told that a check follows gets a `CheckEnded`, also if there is no verdict.
4. A check that two followers in a row did not outlive is given up: it may be what kills them.
5. A merge does not wait for an automatic check. The leader tells of it, and the check starts over.
"""

import asyncio
import contextlib
import logging

from msgspec.structs import replace

from topicbus_follower import command_cards
from topicbus_follower.action_calls import ActionCall, ActionResult, FollowerParts
from topicbus_follower.command_slot import HeldCommand
from topicbus_follower.shell_command import CommandEnd, CommandResult, without_secrets
from topicbus_protocol import capabilities
from topicbus_protocol.items import CHECK_AFTER_MERGE, Card, CheckEnded, CheckState, Notice, Prompt
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.waiting import race, wait_for_event
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import last_check, reports, signals
from topicbus_shared.journal.checkpoints import Snapshot, TurnEnd
from topicbus_shared.journal.last_check import CheckRecord

log = logging.getLogger(__name__)

CHECK_ACTION = "check"

_WHAT = "the check"
_MAX_CUT_SHORT = 2
_RETRY_S = 1.0
_NO_CHECK = (
    'This workspace has no check. Put a command such as check = "make test" in its [[projects]] or '
    "[[workspaces]] table and run `topicbus restart`, or start its follower with --check CMD."
)
_GIVEN_UP = "⚠️ The check was cut short twice when its follower stopped. /check runs it again."


class Checks:
    """Owns the running check. Make it before any turn can start."""

    def __init__(self, parts: FollowerParts) -> None:
        self._command = parts.plan.check
        self._directory = parts.plan.workspace.path
        self._settings = parts.settings
        self._db = parts.db
        self._turns = parts.turns
        self._checkpointer = parts.checkpointer
        self._asked: asyncio.Queue[tuple[HeldCommand, contextlib.AsyncExitStack]] = asyncio.Queue()
        if self._command:
            parts.turns.running.checker = self
            # What changed before there was a check needs none.
            if last_check.schedule(self._db.read) is None:
                self._db.submit("check.save", last_check.settle)

    async def run(self) -> None:
        """Runs checks until this is cancelled."""
        await self._turns.enabled.wait()
        if not self._command and last_check.schedule(self._db.read):
            await self._db.write("check.save", self._switch_off)
        await race(self._run_when_due(), self._run_when_asked())

    async def handle(self, call: ActionCall) -> ActionResult:
        """Answers /check. The check itself runs beside the git actions, which go on meanwhile."""
        if call.action == CHECK_AFTER_MERGE:
            return self._after_merge()
        if not self._command:
            raise Rejected(_NO_CHECK)
        if call.action.argument:
            raise Rejected("/check takes no text: it runs the command that the machine's config gives.")
        held = self._turns.commands.current
        if held and held.what == _WHAT and not (held.is_over or held.stop.is_set()):
            held.gives_way, held.is_announced = False, True
            return Notice("⏳ The check is already running. /stop ends it.", is_interim=True)
        notice, hold = None, contextlib.AsyncExitStack()
        try:
            held = await hold.enter_async_context(self._turns.hold_for_command(_WHAT))
            self._asked.put_nowait((held, hold))
        except Rejected:
            if self._turns.host.refusal:
                raise
            notice = Notice("⏳ The check runs as soon as nothing else does.")

        def ask(tx: Tx) -> Notice | None:
            last_check.ask(tx)
            return notice

        return ask

    def note_for(self, prompt: Prompt) -> str:
        """Gives the agent the command of a check that it is to fix. So the command never goes on the bus."""
        if not prompt.text.startswith(command_cards.FIX_THE_CHECK):
            return ""
        command = without_secrets(self._command, self._command, self._settings.token)
        return f"[The check runs again by itself after your turn. Its command is: {command}]"

    def after_turn(self, tx: Tx, prompt: Prompt, end: TurnEnd | None) -> bool:
        """Takes note of a turn's end. Returns whether a check will follow."""
        record = last_check.load(tx.db)
        if record and (end is None or end.tree not in (record.tree, record.tree_after)):
            self._outdate(tx)
        if prompt.text.startswith(command_cards.FIX_THE_CHECK):  # The fix may be in no checkpoint.
            last_check.ask(tx)
        return last_check.is_due(tx.db)

    def _after_merge(self) -> ActionResult:
        self._turns.commands.make_way()

        def make_due(tx: Tx) -> None:
            self._outdate(tx)
            last_check.ask(tx)
            tx.wake(signals.PROMPTS)  # So that `fell_idle` follows.

        return make_due

    async def _run_when_asked(self) -> None:
        while True:
            held, hold = await self._asked.get()
            async with hold:
                await self._check(held)

    async def _run_when_due(self) -> None:
        fell_idle = self._turns.fell_idle
        while True:
            fell_idle.clear()
            if not (self._command and last_check.is_due(self._db.read) and self._turns.is_free):
                await fell_idle.wait()
            elif self._turns.is_agent_in_use or not await self._try_automatic():
                # It does not queue for the agent lock, or an /undo behind it in that queue would be refused.
                await wait_for_event(fell_idle, _RETRY_S)

    async def _try_automatic(self) -> bool:
        try:
            async with self._turns.hold_for_command(_WHAT, gives_way=True) as held:
                await self._check(held)
        except Rejected:
            return False
        return True

    async def _check(self, held: HeldCommand) -> None:
        # This ends an interrupted turn's checkpoint, which may hold no change.
        before = await self._snapshot()
        if held.has_given_way or not await self._db.write("check.save", self._start):
            return
        result = await self._turns.commands.run(
            self._command, self._directory, timeout_s=self._settings.check_timeout, token=self._settings.token
        )
        if held.has_given_way and result.end is CommandEnd.STOPPED:
            log.info("The check gave way")
            await self._db.write("check.save", last_check.note_cancelled)
            return
        log.info("The check %s", result.describe())
        after = await self._snapshot()
        was_moved = before.head != after.head and before.tree != after.tree and before.tree and after.tree
        if was_moved and result.end is not CommandEnd.STOPPED and not self._is_rerun():
            return  # It may have seen half a merge, of which the leader has yet to tell. It stays due.
        card = await asyncio.to_thread(
            command_cards.check_card, result, self._directory, was_asked=not held.gives_way
        )
        trees = (before.tree, after.tree)
        await self._db.write("check.save", lambda tx: self._finish(tx, result, card, trees))

    async def _snapshot(self) -> Snapshot:
        return await self._checkpointer.before_turn() if self._checkpointer.is_on else Snapshot("")

    def _is_rerun(self) -> bool:
        """A rerun's verdict stands whatever moved meanwhile, since the check itself may be what commits."""
        schedule = last_check.schedule(self._db.read)
        return schedule is not None and schedule.cut_short > 1

    def _start(self, tx: Tx) -> bool:
        """Records a start. Returns False if the check is not to run after all."""
        if last_check.has_unchecked_change(tx.db):
            self._outdate(tx)
        schedule = last_check.schedule(tx.db)
        if schedule and schedule.cut_short >= _MAX_CUT_SHORT:
            reports.add(tx, Notice(_GIVEN_UP))
            self._abandon(tx, "was cut short")
        elif not last_check.is_due(tx.db):
            self._abandon(tx, "was not needed")
        else:
            last_check.note_start(tx)
            return True
        return False

    def _finish(self, tx: Tx, result: CommandResult, card: Card, trees: tuple[str, str]) -> None:
        summary = command_cards.check_summary(result)
        if result.end is CommandEnd.STOPPED:
            self._abandon(tx, summary)
        else:
            last_check.settle(tx)
            last_check.save(tx, CheckRecord(result.succeeded, summary, *trees))
            self._report(tx, CheckEnded(result.succeeded, summary))
        reports.add(tx, card if self._has_cards else command_cards.as_notice(card))

    def _abandon(self, tx: Tx, summary: str) -> None:
        last_check.settle(tx)
        self._report(tx, CheckEnded(False, summary, CheckState.ABANDONED))

    def _outdate(self, tx: Tx) -> None:
        if (record := last_check.load(tx.db)) and record.is_current:
            last_check.save(tx, replace(record, is_current=False))
            self._report(tx, CheckEnded(record.passed, record.summary, CheckState.OUTDATED))

    def _switch_off(self, tx: Tx) -> None:
        self._report(tx, CheckEnded(False, "was switched off", CheckState.ABANDONED))
        self._outdate(tx)
        last_check.switch_off(tx)

    @property
    def _has_cards(self) -> bool:
        return self._turns.host.leader_can(capabilities.CARDS)

    def _report(self, tx: Tx, ended: CheckEnded) -> None:
        if self._has_cards:
            reports.add(tx, ended)
