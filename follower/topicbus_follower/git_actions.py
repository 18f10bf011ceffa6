"""Carries out the user's git actions: /diff, /undo, /branch and /unbranch.

Actions run one at a time, from the journal. Each ends in one report, which commits with the action's
removal, so an action that a crash cut short is run again. Undo and unbranch take two actions: the first
reports a `GitProposal`, and the second arrives, marked as confirmed, if the user agrees to it. That one
commits an intent before it changes anything (see `shared/journal/git_actions.py`).
"""

import asyncio
import logging
import subprocess
from collections.abc import Coroutine, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Any, assert_never

from msgspec.structs import replace

from topicbus_follower import worktree_setup
from topicbus_follower.action_calls import ActionCall, ActionHandler, ActionResult, FollowerParts
from topicbus_follower.checkpoint_actions import CheckpointActions
from topicbus_follower.git import worktrees
from topicbus_follower.launch import Launch, last_log_line
from topicbus_follower.ownership import has_registered
from topicbus_protocol import capabilities
from topicbus_protocol.items import GitAction, GitProposal, Notice, Report, WorktreeMade
from topicbus_shared.base.crash import crash_point
from topicbus_shared.base.errors import Rejected, StoreError
from topicbus_shared.base.ids import digest, workspace_id
from topicbus_shared.base.text import encodable
from topicbus_shared.base.waiting import is_supervised
from topicbus_shared.config.saved_options import save_options
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import git_actions, signals
from topicbus_shared.journal.git_actions import RemovalIntent, StepIntent, UndoIntent
from topicbus_shared.journal.ownership import recorded_owner
from topicbus_shared.process.birth import Liveness, liveness

log = logging.getLogger(__name__)

_ACTION_TIMEOUT_S = 300.0
_REGISTER_TIMEOUT_S = 30.0  # For the follower that /branch starts.
_POLL_S = 0.1
_NOT_ALLOWED = "This follower makes no worktrees. Start it with --allow-branch to let it."
_NOT_ALLOWED_UNDER_UP = (
    "This follower makes no worktrees. To let it, put allow_branch = true in its [[workspaces]] or "
    "[[projects]] table, and run `topicbus restart`."
)


class GitActionKind(StrEnum):
    """The values of `GitAction.what` that this follower knows."""

    DIFF = "diff"
    UNDO = "undo"
    BRANCH = "branch"
    UNBRANCH = "unbranch"
    SETUP = worktree_setup.SETUP_ACTION


class GitActions:
    """Owns the running git action, and the followers that /branch started."""

    def __init__(self, parts: FollowerParts, handlers: Mapping[str, ActionHandler]) -> None:
        """`handlers` has the actions that other modules carry out, by `GitAction.what`."""
        home, _, plan, db, turns, checkpointer = parts
        self._handlers = handlers
        self._home = home
        self._db = db
        self._plan = plan
        self._directory = plan.workspace.path
        self._turns = turns
        self._checkpointer = checkpointer
        self._checkpoints = CheckpointActions(db, plan.workspace, checkpointer, turns.host.hide_token)
        self._children: list[subprocess.Popen[bytes]] = []  # Kept so that those that exit can be reaped.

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
                result = await (handler(call) if handler else self._carry_out(seq, action))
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
                await _run_to_end(self._undo(seq, intent, is_resumed=True))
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

    async def _carry_out(self, seq: int, action: GitAction) -> Report | None:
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
                    await _run_to_end(self._undo(seq, intent, is_resumed=False))
                    return None
            case GitActionKind.BRANCH:
                return await self._branch(action.argument)
            case GitActionKind.UNBRANCH:
                return await self._unbranch(seq, action)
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

    async def _branch(self, branch: str) -> Report:
        """Makes the branch's worktree, and has it assigned to this machine's supervisor."""
        if self._plan.branch_launch is None or self._plan.branch_options is None:
            raise Rejected(_NOT_ALLOWED_UNDER_UP if is_supervised() else _NOT_ALLOWED)
        if not branch:
            raise Rejected("/branch NAME serves a worktree of that branch in a topic of its own.")
        path, name = await worktrees.add(self._directory, branch)
        branch_id = workspace_id(str(path), name)
        _require_unserved(self._home.workspace(branch_id), name)
        options = replace(self._plan.branch_options, worktree=branch, allow_branch=True)
        await asyncio.to_thread(save_options, self._home, branch_id, options)
        can_assign = self._turns.host.leader_can(capabilities.SUPERVISORS)
        if can_assign and is_supervised():
            return WorktreeMade(str(path), name)
        notice = await self._start_follower(self._plan.branch_launch, branch, path, name)
        if can_assign:  # So that it comes back after a reboot.
            self._turns.host.report(WorktreeMade(str(path), name, is_followed=True))
        return notice

    async def _start_follower(self, launch: Launch, branch: str, path: Path, name: str) -> Report:
        """Starts the worktree's follower in this one's environment, which a supervisor would not have."""
        state_directory = self._home.workspace(workspace_id(str(path), name))
        log_file = state_directory / "follower.log"
        log_start = log_file.stat().st_size if log_file.exists() else 0  # Earlier followers wrote up to here.
        crash_point("branch.spawn", "before")
        child = launch.start(log_file, f"--worktree={branch}")
        crash_point("branch.spawn", "after")
        self._children = [child, *(earlier for earlier in self._children if earlier.poll() is None)]
        for _ in range(int(_REGISTER_TIMEOUT_S / _POLL_S)):
            await asyncio.sleep(_POLL_S)
            if (status := child.poll()) is not None:
                cause = last_log_line(log_file, log_start) or f"it exited with status {status}."
                raise Rejected(f"{path} was made, but its follower is not online: {cause}")
            if has_registered(state_directory, child.pid):
                return Notice(f"🌿 {name} now serves {path}, in a topic of its own (pid {child.pid}).")
        # This is not called a failure: the follower may be slow, or of a version that does not confirm.
        return Notice(
            f"{path} was made, and its follower is running (pid {child.pid}), but has not confirmed that it "
            f"is online. See /status, or its log: {log_file}"
        )

    async def _unbranch(self, seq: int, action: GitAction) -> Report:
        if not self._plan.may_unbranch:
            raise Rejected("Only a workspace that was started with --worktree or /branch can be removed so.")
        async with self._turns.hold_turns():
            ignored = await worktrees.lost_by_removal(self._directory)
            # The user agrees to lose these very files. If they have changed since, the user is asked again.
            terms = digest(self._directory, *ignored)
            if not action.confirmed or action.argument != terms:
                question = worktrees.removal_question(self._directory, ignored)
                return GitProposal(question, GitAction(action.what, terms))
            intent = RemovalIntent(str(self._directory))
            await self._db.write("errand.begin", lambda tx: git_actions.begin(tx, seq, intent))
            await worktrees.remove(self._directory, self._plan.workspace.id)
            self._turns.retire()
        return git_actions.WORKTREE_REMOVED


async def _run_to_end(work: Coroutine[Any, Any, None]) -> None:
    """Puts off a cancellation until the work is done, so that Ctrl-C leaves no undo half done."""
    task = asyncio.create_task(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await task
        raise


def _require_unserved(state_directory: Path, name: str) -> None:
    try:
        owner = recorded_owner(state_directory)
    except StoreError as error:  # The damaged journal is another workspace's, so this follower goes on.
        raise Rejected(f"{name} cannot be served: {error}") from None
    if owner and liveness(owner) is Liveness.ALIVE:
        raise Rejected(f"{name} is already served (pid {owner.pid}).")
