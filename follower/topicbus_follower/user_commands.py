"""/run: the user's own shell command, on a machine that allows it.

The rules:

1. One commit ends the git action, opens the checkpoint and records the command as begun. Only then does it
   start, so it starts at most once, and /diff and /undo work on its changes also after a kill.
2. It runs now or not at all: it is refused during a turn, and one that arrives late asks first.
"""

import asyncio
import contextlib
import logging
import time
from typing import NamedTuple

from topicbus_follower import command_cards
from topicbus_follower.action_calls import ActionCall, ActionResult, FollowerParts
from topicbus_follower.shell_command import without_secrets
from topicbus_protocol import capabilities
from topicbus_protocol.items import Card, CardButton, GitAction
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import clip, excerpt, printable
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import checkpoints, git_actions, reports, user_commands
from topicbus_shared.journal.checkpoints import Snapshot, TurnEnd

log = logging.getLogger(__name__)

RUN_ACTION = "run"

_WHAT = "your command"
_LATE_AFTER_S = 300.0
_NOT_ALLOWED = (
    "/run is off here, since it lets the chat run any command on this machine. To allow it, put "
    "allow_run = true in this workspace's [[projects]] or [[workspaces]] table and run `topicbus restart`, "
    "or start its follower with --allow-run."
)


class _BegunCommand(NamedTuple):
    command: str
    before: Snapshot
    checkpoint: int  # 0 if the workspace has no checkpoints.
    hold: contextlib.AsyncExitStack


class UserCommands:
    """Owns the running /run."""

    def __init__(self, parts: FollowerParts) -> None:
        self._plan = parts.plan
        self._settings = parts.settings
        self._db = parts.db
        self._turns = parts.turns
        self._checkpointer = parts.checkpointer
        self._begun: asyncio.Queue[_BegunCommand] = asyncio.Queue()
        if user_commands.running(self._db.read):
            self._db.submit("errand.end", user_commands.report_cut_short)

    async def run(self) -> None:
        """Runs the commands that `handle` has begun, until this is cancelled."""
        while True:
            begun = await self._begun.get()
            async with begun.hold:
                try:
                    await self._carry_out(begun)
                except asyncio.CancelledError:  # The next follower may not come for days.
                    self._db.submit("errand.end", user_commands.report_cut_short)
                    raise

    async def handle(self, call: ActionCall) -> ActionResult:
        """Begins the command. It runs beside the git actions, which go on meanwhile."""
        command = call.action.argument
        if not self._plan.allows_run:
            raise Rejected(_NOT_ALLOWED)
        if not command.strip() or "\0" in command:
            raise Rejected("/run CMD runs a shell command in this workspace, such as: /run git log -3")
        if call.action.sent_at and (age_s := time.time() - call.action.sent_at) > _LATE_AFTER_S:
            return self._ask_about_late(call.action, age_s)
        async with contextlib.AsyncExitStack() as hold:
            await hold.enter_async_context(self._turns.hold_for_command(_WHAT))
            before = await self._checkpointer.before_turn() if self._checkpointer.is_on else None
            label = self._label(command)

            def begin(tx: Tx) -> int:
                git_actions.finish(tx, call.seq, None)
                user_commands.begin(tx, label)
                return checkpoints.begin(tx, label, before) if before else 0

            number = await self._db.write("errand.begin", begin)
            self._begun.put_nowait(_BegunCommand(command, before or Snapshot(""), number, hold.pop_all()))
        return None

    async def _carry_out(self, begun: _BegunCommand) -> None:
        settings, directory = self._settings, self._plan.workspace.path
        result = await self._turns.commands.run(
            begun.command, directory, timeout_s=settings.check_timeout, token=settings.token
        )
        log.info("A /run %s", result.describe())
        end, changes = await self._checkpointer.after_turn(begun.before) if begun.before.tree else (None, "")
        shown = changes
        if begun.checkpoint and not begun.before.tree:
            shown = f"⚠️ It has no checkpoint, so /undo cannot take it back: {self._checkpointer.last_failure}"
        card = await asyncio.to_thread(command_cards.run_card, self._shown(begun.command), result, shown)
        has_cards = self._turns.host.leader_can(capabilities.CARDS)

        def finish(tx: Tx) -> None:
            user_commands.finish(tx)
            if end is not None and end == TurnEnd(begun.before.tree, begun.before.head):
                checkpoints.drop(tx, begun.checkpoint)  # Or each `ls` would push a turn's checkpoint out.
            else:
                if end is not None:
                    checkpoints.complete(tx, begun.checkpoint, end, exact=True)
                effect = changes or "It may have changed files."
                checkpoints.add_note(tx, f"[The user ran “{self._label(begun.command)}”. {effect}]")
            key = checkpoints.key_of_change(tx.db, begun.checkpoint) if changes else 0
            with_buttons = command_cards.with_change_buttons(card, key) if key else card
            reports.add(tx, with_buttons if has_cards else command_cards.as_notice(card))

        await self._db.write("errand.end", finish)
        self._checkpointer.tidy_soon()

    def _ask_about_late(self, action: GitAction, age_s: float) -> Card:
        age = f"{age_s / 60:.0f} min" if age_s < 7200 else f"{age_s / 3600:.0f} h"
        text = f"This command was sent {age} ago and has only now arrived, so it has not run."
        if action.confirmed:
            text += " If you have just tapped, this machine's clock or the leader's is wrong."
        again = CardButton("Run it now", GitAction(RUN_ACTION, action.argument, confirmed=True))
        return Card(text, clip(self._shown(action.argument), 3000), buttons=(again, CardButton("Cancel")))

    def _shown(self, command: str) -> str:
        return printable(without_secrets(command, command, self._settings.token), keep="\n\t")

    def _label(self, command: str) -> str:
        return excerpt(f"/run {self._shown(command)}")
