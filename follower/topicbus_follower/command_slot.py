"""The one shell command that a follower runs at a time: a worktree's setup, a check or a /run.

The rules:

1. A command holds the agent lock (`TurnLoop.hold_for_command`). So its files are in no turn's changes, and
   nothing ends the agent's processes, among which it counts.
2. A command that nobody asked for gives way to whatever needs that lock. Any other is waited for, and the
   user is told so.
3. The leader knows which command runs, so that /stop can end it.
"""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from topicbus_follower.host import JournalHost
from topicbus_follower.runners.base import Runner
from topicbus_follower.shell_command import CommandResult, run_shell_command
from topicbus_protocol.items import Notice
from topicbus_shared.base.waiting import background_tasks, race
from topicbus_shared.db.database import Database
from topicbus_shared.journal import signals, turn_queue

_SLOW_S = 3.0  # A command that ends sooner needs no message but its result.


@dataclass
class HeldCommand:
    what: str  # Such as "the check".
    gives_way: bool
    has_given_way: bool = False
    is_announced: bool = False  # The user has been told that it runs.
    is_wait_announced: bool = False  # And that their prompts wait for it.
    is_over: bool = False
    stop: asyncio.Event = field(default_factory=asyncio.Event)


class CommandSlot:
    """Owns the command that holds the agent lock, if any."""

    def __init__(self, db: Database, runner: Runner, host: JournalHost) -> None:
        self.current: HeldCommand | None = None
        self._db = db
        self._runner = runner
        self._host = host

    @property
    def is_agent_needed(self) -> bool:
        return self._runner.woke.is_set() or self._does_user_wait

    @contextlib.contextmanager
    def occupy(self, what: str, *, gives_way: bool) -> Iterator[HeldCommand]:
        """The caller has the agent lock."""
        self.current = held = HeldCommand(what, gives_way)
        self._host.announce_command(what)
        try:
            yield held
        finally:
            self._end(held)
            self.current = None

    async def run(
        self, command: str, cwd: Path, *, timeout_s: float, token: str, env: Mapping[str, str] | None = None
    ) -> CommandResult:
        """Runs the command that occupies the slot. Its processes are gone when this returns."""
        held = self.current
        assert held is not None
        if self.is_agent_needed:
            self.make_way()
        async with background_tasks(self._watch_queue(), self._announce_if_slow(held)):
            result = await run_shell_command(
                command, cwd, timeout_s=timeout_s, stop=held.stop, env=env, token=token
            )
        self._end(held)
        return result

    def stop(self) -> bool:
        """Ends the command at the user's wish. Returns False if none runs."""
        if self.current is None or self.current.is_over:
            return False
        self.current.stop.set()
        return True

    def make_way(self) -> bool:
        """Ends the command if it gives way. Returns whether it does."""
        if (held := self.current) is None or not held.gives_way:
            return False
        if not held.stop.is_set():
            held.has_given_way = True
            held.stop.set()
        return True

    def note_waiting(self) -> None:
        """Call it when something that the user has sent needs the agent lock."""
        held = self.current
        if held and not (self.make_way() or held.is_wait_announced or held.is_over):
            held.is_announced = held.is_wait_announced = True
            text = f"⏳ That waits for {held.what}. /stop ends {held.what} now."
            self._host.report(Notice(text, is_interim=True))

    @property
    def _does_user_wait(self) -> bool:
        return turn_queue.can_start(self._db.read) or bool(turn_queue.pending_replacement(self._db.read))

    def _end(self, held: HeldCommand) -> None:
        if not held.is_over:
            held.is_over = True
            self._host.announce_command("")

    async def _watch_queue(self) -> None:
        with self._db.watching(signals.PROMPTS) as changed:
            while True:
                changed.clear()
                if self._does_user_wait:
                    self.note_waiting()
                if self._runner.woke.is_set():
                    self.make_way()
                    await changed.wait()
                else:
                    await race(changed.wait(), self._runner.woke.wait())

    async def _announce_if_slow(self, held: HeldCommand) -> None:
        await asyncio.sleep(_SLOW_S)
        if not (held.gives_way or held.is_announced or held.stop.is_set()):
            held.is_announced = True
            self._host.report(Notice(f"⏳ Running {held.what}. /stop ends it.", is_interim=True))
