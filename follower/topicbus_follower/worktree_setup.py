"""Runs the `setup` command in a new worktree, before its first turn.

The rules:

1. A worktree is made with a file in its git directory that says the setup is due. So only a new worktree
   gets one, also if an earlier worktree had its path.
2. A follower claims the setup by renaming that file, and removes it after the result is in the journal. So
   the command starts at most once, and one that was cut short is told of, and runs again only if asked.
3. No turn runs meanwhile, so the setup's files are in no turn's changes.
4. Prompts go on after a failure: the user may be away, and the agent may not need the setup, or can mend it.
"""

import asyncio
import contextlib
import logging
import os
from pathlib import Path

from topicbus_follower.command_slot import HeldCommand
from topicbus_follower.git import confinement, setup_changes
from topicbus_follower.git.checkpointer import Checkpointer
from topicbus_follower.git.command import GitError
from topicbus_follower.git.layout import git_directory, layout_of, own_files
from topicbus_follower.git.worktree_changes import SETUP_DUE
from topicbus_follower.plan import FollowerPlan
from topicbus_follower.sandbox import Access
from topicbus_follower.shell_command import CommandEnd, CommandResult
from topicbus_follower.turn_loop import TurnLoop
from topicbus_follower.workspace import checkout_root
from topicbus_protocol import capabilities
from topicbus_protocol.items import GitAction, GitOffer, Notice
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.files import sync_directory, write_atomically
from topicbus_shared.base.text import encodable
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.database import Database
from topicbus_shared.journal import reports, signals

log = logging.getLogger(__name__)

SETUP_ACTION = "setup"  # The `GitAction` of the button that runs the setup again.
CHECKOUT_VARIABLE = "TOPICBUS_MAIN_CHECKOUT"

_WHAT = "the worktree's setup"
_AGAIN = GitOffer("Run the setup again", GitAction(SETUP_ACTION))
_GOING_ON = "Prompts go on without it."
_POLL_S = 0.1


class WorktreeSetup:
    """Owns this follower's claim on its worktree's setup."""

    def __init__(
        self,
        db: Database,
        plan: FollowerPlan,
        settings: Settings,
        turns: TurnLoop,
        checkpointer: Checkpointer,
    ) -> None:
        self._db = db
        self._plan = plan
        self._settings = settings
        self._turns = turns
        self._checkpointer = checkpointer

    async def run(self) -> None:
        """Runs the setup whenever it is due, until this is cancelled. Start it ahead of `TurnLoop.run`."""
        asked_again, is_first = self._db.signal(signals.SETUP), True
        while True:
            asked_again.clear()
            due, claim = _files(self._plan)
            if os.path.exists(due) or os.path.exists(claim):
                with self._turns.hold_prompts():
                    await self._turns.enabled.wait()
                    with self._turns.activity.busy(_WHAT):
                        try:
                            await self._settle(due, claim, is_announced=not is_first)
                        except OSError as error:
                            await self._finish(f"⚠️ The setup's state cannot be saved: {error}. {_GOING_ON}")
            is_first = False
            await asked_again.wait()

    async def _settle(self, due: Path, claim: Path, *, is_announced: bool) -> None:
        if not due.exists():
            if claim.exists():
                await self._finish(f"⚠️ The setup was cut short when its follower stopped. {_GOING_ON}")
        elif not self._plan.setup:
            due.unlink(missing_ok=True)  # Or a command that is configured later would run in an old worktree.
        else:
            async with contextlib.AsyncExitStack() as stack:
                held = await self._take_slot(stack)
                try:
                    due.rename(claim)
                except FileNotFoundError:  # Another workspace in this worktree was quicker.
                    return
                await asyncio.to_thread(sync_directory, claim.parent)
                await self._run_command(held, claim.parent, is_announced=is_announced)
        claim.unlink(missing_ok=True)

    async def _take_slot(self, stack: contextlib.AsyncExitStack) -> HeldCommand:
        while True:
            with contextlib.suppress(Rejected):
                return await stack.enter_async_context(self._turns.hold_for_command(_WHAT))
            await asyncio.sleep(_POLL_S)

    async def _run_command(self, held: HeldCommand, record: Path, *, is_announced: bool) -> None:
        workspace, host = self._plan.workspace, self._turns.host
        if self._checkpointer.is_on:
            with contextlib.suppress(GitError, OSError):
                async with self._checkpointer.using():
                    await self._checkpointer.complete_open()  # Or an interrupted turn would end after this.
        log.info("Running the worktree's setup")
        if not is_announced:
            how = ", and /stop ends it" * host.leader_can(capabilities.SHELL_COMMANDS)
            host.notify(f"⏳ Setting up this worktree. Prompts wait for that{how}.")
        held.is_announced = held.is_wait_announced = True
        top = checkout_root(workspace.path)
        async with setup_changes.recording(self._checkpointer, record):
            # A setup often copies ignored files, such as .env, from the main checkout.
            with (
                confinement.lending(workspace.project_root, Access.READ),
                confinement.lending(top, Access.WRITE),
            ):
                result = await self._turns.commands.run(
                    self._plan.setup,
                    top,
                    timeout_s=self._settings.setup_timeout,
                    env={CHECKOUT_VARIABLE: str(workspace.project_root)},
                    token=self._settings.token,
                )
        log.info("The setup %s", result.describe())
        log_file = await asyncio.to_thread(_save_output, self._db.path.with_name("setup.log"), result)
        await self._finish(_describe(result, log_file), offers_again=not result.succeeded)

    async def _finish(self, text: str, *, offers_again: bool = True) -> None:
        notice = Notice(encodable(text), _AGAIN if offers_again and self._plan.setup else None)
        await self._db.write("turn.report", lambda tx: reports.add(tx, notice))


def ask_again(db: Database, plan: FollowerPlan) -> Notice:
    """Makes the setup due again, as its button asks. Returns what to tell the user."""
    due, _ = _files(plan)
    layout = layout_of(plan.workspace.path)
    if not (plan.setup and layout and layout.private != layout.common):
        raise Rejected("This workspace has no setup command now, or is no longer a worktree.")
    write_atomically(due, b"")
    db.signal(signals.SETUP).set()
    return Notice("⏳ The setup runs again, as soon as nothing else does. Prompts wait for that.")


def _files(plan: FollowerPlan) -> tuple[Path, Path]:
    """Names the file that says the setup is due, and the one that says this workspace has begun it."""
    top = checkout_root(plan.workspace.path)
    try:
        directory = own_files(git_directory(top))
    except OSError:  # Outside a repository, where neither file exists.
        directory = top / ".git"
    return directory / SETUP_DUE, directory / f"{SETUP_DUE}.{plan.workspace.id}"


def _save_output(file: Path, result: CommandResult) -> Path | None:
    with contextlib.suppress(OSError):  # A full disk may be why the setup failed, which must still be told.
        write_atomically(file, result.output.encode(), durable=False)
        return file
    return None


def _describe(result: CommandResult, log_file: Path | None) -> str:
    if result.succeeded:
        return f"✅ The worktree is set up, after {result.duration}."
    if result.end is CommandEnd.STOPPED:
        return f"⏹ The setup {result.describe()}. {_GOING_ON}"
    paragraphs = [f"⚠️ The setup {result.describe()}.", result.tail or "It printed nothing."]
    if log_file and result.tail != result.output:
        paragraphs.append(f"More of its output is in {log_file}")
    advice = "Raise setup_timeout in the config" if result.end is CommandEnd.TIMED_OUT else "Mend the cause"
    return "\n\n".join(
        [*paragraphs, f"{_GOING_ON} {advice} and run it again, or ask the agent to finish it."]
    )
