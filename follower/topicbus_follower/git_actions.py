"""Carries out the user's git actions: /diff, /undo, /branch and /unbranch.

Actions run one at a time, from the journal. Each ends in one report, which commits with the action's
removal, so an action that a crash cut short is run again. Undo and unbranch take two actions: the first
reports a `GitProposal`, and the second arrives, marked as confirmed, if the user agrees to it.
"""

import asyncio
import functools
import subprocess
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple, assert_never

from topicbus_follower.git import changes, undo, worktrees
from topicbus_follower.git.checkpointer import Checkpointer
from topicbus_follower.launch import last_log_line
from topicbus_follower.ownership import has_registered
from topicbus_follower.plan import FollowerPlan
from topicbus_follower.turn_loop import TurnLoop
from topicbus_protocol.items import GitAction, GitProposal, Notice, Patch, Report
from topicbus_shared.base.crash import crash_point
from topicbus_shared.base.errors import Rejected, StoreError
from topicbus_shared.base.ids import digest, workspace_id
from topicbus_shared.base.text import encodable
from topicbus_shared.config.home import Home, make_private
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import checkpoints, git_actions, signals
from topicbus_shared.journal.checkpoints import Checkpoint
from topicbus_shared.journal.ownership import recorded_owner
from topicbus_shared.process.birth import Liveness, liveness

_ACTION_TIMEOUT_S = 300.0
_REGISTER_TIMEOUT_S = 30.0  # For the follower that /branch starts.
_POLL_S = 0.1


class GitActionKind(StrEnum):
    """The values of `GitAction.what` that this follower knows."""

    DIFF = "diff"
    UNDO = "undo"
    BRANCH = "branch"
    UNBRANCH = "unbranch"


class _ActionResult(NamedTuple):
    report: Report
    also_commit: Callable[[Tx], None] | None = None  # A write that must commit with the report.


class GitActions:
    """Owns the running git action, the actions' index file, and the followers that /branch started."""

    def __init__(
        self, home: Home, db: Database, plan: FollowerPlan, turns: TurnLoop, checkpointer: Checkpointer
    ) -> None:
        self._home = home
        self._db = db
        self._plan = plan
        self._directory = plan.workspace.path
        self._turns = turns
        self._checkpointer = checkpointer
        self._index = db.path.with_name("errand.index")
        self._children: list[subprocess.Popen[bytes]] = []  # Kept so that those that exit can be reaped.

    async def run(self) -> None:
        """Carries out actions as they arrive. Returns only when /unbranch has removed this workspace."""
        await self._turns.enabled.wait()
        action_added = self._db.signal(signals.GIT_ACTIONS)
        while True:
            action_added.clear()
            if (due := git_actions.next_due(self._db.read)) is None:
                await action_added.wait()
                continue
            seq, action = due
            try:
                async with asyncio.timeout(_ACTION_TIMEOUT_S):
                    result = await self._carry_out(action)
            except Rejected as refusal:
                result = _ActionResult(Notice(encodable(str(refusal))))
            except OSError as error:  # TimeoutError is one too, and has no text.
                cause = str(error) or "it took too long"
                result = _ActionResult(Notice(encodable(f"/{action.what} failed: {cause}.")))
            await self._db.write("errand.end", functools.partial(_finish, seq=seq, result=result))
            if action.what == GitActionKind.UNBRANCH and not self._directory.exists():
                return
            if action.what == GitActionKind.UNDO:
                self._checkpointer.update_refs_soon()

    async def _carry_out(self, action: GitAction) -> _ActionResult:
        try:
            kind = GitActionKind(action.what)
        except ValueError:  # A newer leader may know more actions.
            raise Rejected(f"This follower cannot do /{action.what}. Upgrade it.") from None
        match kind:
            case GitActionKind.DIFF:
                self._require_checkpoints()
                return _ActionResult(await self._diff(action.argument.lower()))
            case GitActionKind.UNDO:
                self._require_checkpoints()
                async with self._turns.hold_turns():
                    if action.confirmed:
                        return await self._undo(action.argument)
                    return _ActionResult(await self._propose_undo())
            case GitActionKind.BRANCH:
                return _ActionResult(await self._branch(action.argument))
            case GitActionKind.UNBRANCH:
                return _ActionResult(await self._unbranch(action))
            case _:
                assert_never(kind)

    def _require_checkpoints(self) -> None:
        if not self._checkpointer.is_on:
            raise Rejected(
                "This workspace has no checkpoints: it is not in a git repository, or they are off."
            )

    async def _diff(self, scope: str) -> Report:
        if scope in ("session", "all"):
            before, after = checkpoints.session_tree(self._db.read), None
            if not before:
                raise Rejected("This session has had no turn with a checkpoint.")
            heading = "Since this session began"
        elif scope in ("", "turn", "last"):
            last = self._last_change()
            before, after = last.before, last.after
            heading = self._remark_on_later_turns(last) + _describe(last, capitalize=True)
            if not last.exact:
                heading += ", and whatever came since"
        else:
            raise Rejected("/diff shows the last turn, and /diff session the whole session.")
        after = after or (await self._checkpointer.snapshot(self._index)).tree
        if not (changed := await changes.between(self._directory, before, after)):
            return Notice(f"{heading}: no changes.")
        text, is_whole = await changes.patch(self._directory, before, after)
        cut = "" if is_whole else "\nThe patch is cut at 1 MiB."
        return Patch(f"{heading}:\n{changes.summary(changed, 20)}{cut}", self._turns.host.hide_token(text))

    async def _propose_undo(self) -> Report:
        last = self._last_change()
        if last.after is None:  # The turn was interrupted, so the directory as it is now stands for its end.
            tree = (await self._checkpointer.snapshot(self._index)).tree
            await self._db.write(
                "checkpoint.complete", lambda tx: checkpoints.complete(tx, last.number, tree, exact=False)
            )
            return await self._propose_undo()  # If that turn changed nothing, an earlier one is undone.
        before = checkpoints.snapshot_before(self._db.read, last)
        plan = await undo.plan(self._directory, self._index, before, last.after)
        lines = [f"{self._remark_on_later_turns(last)}Take back {_describe(last)}?"]
        for label, paths in (
            ("Restores", plan.restores),
            ("Deletes", plan.deletes),
            ("Keeps, since they are older than the turn", plan.keeps),
            ("⚠️ Cannot restore, since git ignored them", plan.lost),
        ):
            if paths:
                lines.append(f"{label}: {changes.format_paths(paths)}")
        if not last.exact:
            lines.append("⚠️ Its end was not recorded, so this includes any edits made since.")
        return GitProposal("\n".join(lines), GitAction(GitActionKind.UNDO.value, str(last.number)))

    async def _undo(self, proposed_number: str) -> _ActionResult:
        """Undoes the last change, if it is still the checkpoint that the user agreed to undo."""
        last = self._last_change()
        if str(last.number) != proposed_number or last.after is None:
            raise Rejected("Nothing was undone: a later turn or undo has changed files. Send /undo again.")
        before = checkpoints.snapshot_before(self._db.read, last)
        files = changes.format_paths(await undo.apply(self._directory, self._index, before, last.after))
        note = (
            f"[The user ran /undo on {_describe(last)}. These files are back as they were before it: {files}]"
        )
        notice = Notice(
            f"↩️ Undone: {files or 'nothing'}. The agent is told with your next prompt. /undo takes this back."
        )
        return _ActionResult(notice, functools.partial(checkpoints.add_undo, undone=last, note=note))

    def _last_change(self) -> Checkpoint:
        """Reads the newest checkpoint that changed a file. Raises `Rejected` if there is none."""
        if last := checkpoints.last_change(self._db.read):
            return last
        if missed := _first_without_snapshot(checkpoints.newest_first(self._db.read)):
            raise Rejected(self._explain_missing(missed).strip())
        raise Rejected("No changes: no recent turn has changed a file.")

    def _remark_on_later_turns(self, shown: Checkpoint) -> str:
        """Writes a line that says why a reply is not about the latest turn. It is empty if the reply is."""
        later = [found for found in checkpoints.newest_first(self._db.read) if found.number > shown.number]
        if missed := _first_without_snapshot(later):
            return f"{self._explain_missing(missed)}\n"
        return "The last turn changed nothing.\n" if later else ""

    def _explain_missing(self, missed: Checkpoint) -> str:
        cause = self._checkpointer.last_failure or "see the follower's log."
        return f"⚠️ The turn “{missed.label}” has no checkpoint: {cause}"

    async def _branch(self, branch: str) -> Report:
        """Makes the branch's worktree, starts a follower for it, and waits for that to register."""
        if self._plan.branch_launch is None:
            raise Rejected("This follower makes no worktrees. Start it with --allow-branch to let it.")
        if not branch:
            raise Rejected("/branch NAME serves a worktree of that branch in a topic of its own.")
        path, name = await worktrees.add(self._directory, branch)
        state_directory = self._home.workspace(workspace_id(str(path), name))
        _require_unserved(state_directory, name)
        make_private(state_directory)
        log_file = state_directory / "follower.log"
        log_start = log_file.stat().st_size if log_file.exists() else 0  # Earlier followers wrote up to here.
        crash_point("branch.spawn", "before")
        child = self._plan.branch_launch.start(log_file, f"--worktree={branch}")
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

    async def _unbranch(self, action: GitAction) -> Report:
        if not self._plan.may_unbranch:
            raise Rejected("Only a workspace that was started with --worktree or /branch can be removed so.")
        async with self._turns.hold_turns():
            ignored = await worktrees.lost_by_removal(self._directory)
            # The user agrees to lose these very files. If they have changed since, the user is asked again.
            terms = digest(self._directory, *ignored)
            if not action.confirmed or action.argument != terms:
                question = worktrees.removal_question(self._directory, ignored)
                return GitProposal(question, GitAction(action.what, terms))
            await worktrees.remove(self._directory, self._plan.workspace.id)
            self._turns.retire()
        return Notice("The worktree is removed, and its follower stops. /delete removes this topic.")


def _finish(tx: Tx, seq: int, result: _ActionResult) -> None:
    git_actions.finish(tx, seq, result.report)
    if result.also_commit is not None:
        result.also_commit(tx)


def _describe(checkpoint: Checkpoint, *, capitalize: bool = False) -> str:
    subject = "the undo of the turn" if checkpoint.is_undo else "the turn"
    return f"{subject.capitalize() if capitalize else subject} “{checkpoint.label}”"


def _first_without_snapshot(candidates: list[Checkpoint]) -> Checkpoint | None:
    return next((checkpoint for checkpoint in candidates if not checkpoint.before), None)


def _require_unserved(state_directory: Path, name: str) -> None:
    try:
        owner = recorded_owner(state_directory)
    except StoreError as error:  # The damaged journal is another workspace's, so this follower goes on.
        raise Rejected(f"{name} cannot be served: {error}") from None
    if owner and liveness(owner) is Liveness.ALIVE:
        raise Rejected(f"{name} is already served (pid {owner.pid}).")
