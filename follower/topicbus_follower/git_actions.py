"""Carries out the user's git actions, such as /diff, /undo and /branch.

Actions run one at a time, from the journal. Each ends in one report, which commits with the action's
removal, so an action that a crash cut short is run again. Undo and unbranch take two actions: the first
reports a `GitProposal`, and the second arrives, marked as confirmed, if the user agrees to it. That one
commits an intent before it changes anything (see `shared/journal/git_actions.py`).
"""

import asyncio
import logging
from collections.abc import Mapping
from enum import StrEnum
from typing import assert_never

from topicbus_follower import worktree_setup
from topicbus_follower.action_calls import ActionCall, ActionHandler, ActionResult, FollowerParts
from topicbus_follower.branch_actions import BranchActions
from topicbus_follower.checkpoint_actions import CheckpointActions
from topicbus_follower.git import worktrees
from topicbus_protocol.items import Notice, Report
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.text import encodable
from topicbus_shared.base.waiting import run_to_end
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import git_actions, signals
from topicbus_shared.journal.git_actions import RemovalIntent, StepIntent, UndoIntent

log = logging.getLogger(__name__)

_ACTION_TIMEOUT_S = 300.0


class GitActionKind(StrEnum):
    """The values of `GitAction.what` that this follower knows."""

    DIFF = "diff"
    UNDO = "undo"
    BRANCH = "branch"
    UNBRANCH = "unbranch"
    SETUP = worktree_setup.SETUP_ACTION


class GitActions:
    """Owns the running git action."""

    def __init__(self, parts: FollowerParts, handlers: Mapping[str, ActionHandler]) -> None:
        """`handlers` has the actions that other modules carry out, by `GitAction.what`."""
        _, _, plan, db, turns, checkpointer = parts
        self._handlers = handlers
        self._db = db
        self._plan = plan
        self._directory = plan.workspace.path
        self._turns = turns
        self._checkpointer = checkpointer
        self._checkpoints = CheckpointActions(db, plan.workspace, checkpointer, turns.host.hide_token)
        self._branches = BranchActions(parts)

    async def run(self) -> None:
        """Carries out actions as they arrive. Returns only when /unbranch has removed this workspace."""
        await self._finish_what_was_cut_short()
        await self._turns.enabled.wait()
        action_added = self._db.signal(signals.GIT_ACTIONS)
        while True:
            action_added.clear()
            if (due := git_actions.next_due(self._db.read)) is None:
                await action_added.wait()
                continue
            call = ActionCall(self._db, *due)
            await self._run_action(call)
            if call.action.what == GitActionKind.UNBRANCH and not self._directory.exists():
                return

    async def _run_action(self, call: ActionCall) -> None:
        seq, action = call.seq, call.action
        result: ActionResult
        try:
            async with asyncio.timeout(_ACTION_TIMEOUT_S):
                handler = self._handlers.get(action.what)
                result = await (handler(call) if handler else self._carry_out(call))
        except Rejected as refusal:
            result = Notice(encodable(f"{refusal}{self._checkpoints.how_to_retry(action)}"))
        except OSError as error:  # TimeoutError is one too, and has no text.
            cause = str(error) or "it took too long"
            result = Notice(encodable(f"/{action.what} failed: {cause}."))

        def finish(tx: Tx) -> None:
            git_actions.finish(tx, seq, result(tx) if callable(result) else result)

        # An undo commits its own report, even if its time runs out.
        if git_actions.next_due(self._db.read) == (seq, action) or git_actions.intent(self._db.read):
            await self._db.write("errand.end", finish)

    async def _finish_what_was_cut_short(self) -> None:
        match git_actions.intent(self._db.read):
            case seq, UndoIntent() as intent:
                await run_to_end(self._undo(seq, intent, is_resumed=True))
            case seq, StepIntent(action, state):
                await self._run_action(ActionCall(self._db, seq, action, state))
            case _, RemovalIntent():
                await self._db.write("errand.end", git_actions.report_cut_short)
            case _:
                pass
        try:
            await worktrees.settle(self._directory)
        except (Rejected, OSError) as error:
            log.warning("Cannot clear up after a worktree change that was cut short: %s", error)

    async def _carry_out(self, call: ActionCall) -> Report | None:
        seq, action = call.seq, call.action
        try:
            kind = GitActionKind(action.what)
        except ValueError:  # A newer leader may know more actions.
            raise Rejected(f"This follower cannot do /{action.what}. Upgrade it.") from None
        match kind:
            case GitActionKind.DIFF:
                self._require_checkpoints()
                return await self._checkpoints.diff(action.argument)
            case GitActionKind.UNDO:
                self._require_checkpoints()
                async with self._turns.hold_turns():
                    if not action.confirmed:
                        return await self._checkpoints.propose_undo(action.argument)
                    intent = await self._checkpoints.prepare_undo(action.argument)
                    await run_to_end(self._undo(seq, intent, is_resumed=False))
                    return None
            case GitActionKind.BRANCH:
                return await self._branches.branch(call)
            case GitActionKind.UNBRANCH:
                return await self._branches.unbranch(call)
            case GitActionKind.SETUP:
                return worktree_setup.ask_again(self._db, self._plan)
            case _:
                assert_never(kind)

    async def _undo(self, seq: int, intent: UndoIntent, *, is_resumed: bool) -> None:
        if not is_resumed:
            await self._db.write("errand.begin", lambda tx: git_actions.begin(tx, seq, intent))
        record = await self._checkpoints.carry_out_undo(intent, is_resumed=is_resumed)
        await self._db.write("errand.end", lambda tx: git_actions.finish(tx, seq, record(tx)))
        self._checkpointer.tidy_soon()

    def _require_checkpoints(self) -> None:
        if not self._checkpointer.is_on:
            raise Rejected(
                "This workspace has no checkpoints: it is not in a git repository, or they are off."
            )
