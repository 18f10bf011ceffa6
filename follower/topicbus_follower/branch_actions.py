"""/branch and /unbranch: a worktree that is served as a workspace of its own, and its removal."""

from msgspec.structs import replace

from topicbus_follower.action_calls import ActionCall, FollowerParts
from topicbus_follower.git import worktrees
from topicbus_follower.worktree_followers import WorktreeFollowers
from topicbus_protocol import capabilities
from topicbus_protocol.items import GitAction, GitProposal, Notice, Report, WorktreeMade
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.journal import git_actions
from topicbus_shared.journal.git_actions import RemovalIntent


class BranchActions:
    def __init__(self, parts: FollowerParts) -> None:
        self._plan = parts.plan
        self._directory = parts.plan.workspace.path
        self._turns = parts.turns
        self._followers = WorktreeFollowers(parts)

    async def branch(self, call: ActionCall) -> Report:
        """Makes the branch's worktree, and has it assigned to this machine's supervisor."""
        options = self._followers.allowed_options()
        if not (branch := call.action.argument):
            raise Rejected("/branch NAME serves a worktree of that branch in a topic of its own.")
        path, name = await worktrees.add(self._directory, branch)
        if pid := self._followers.live_follower(path, name):
            raise Rejected(f"{name} is already served (pid {pid}).")
        started = await self._followers.serve(path, name, replace(options, worktree=branch))
        if started is None:
            return WorktreeMade(str(path), name)
        if self._turns.host.leader_can(capabilities.SUPERVISORS):  # So that it comes back after a reboot.
            self._turns.host.report(WorktreeMade(str(path), name, is_followed=True))
        if started.has_registered:
            return Notice(f"🌿 {name} now serves {path}, in a topic of its own (pid {started.pid}).")
        return Notice(
            f"{path} was made, and its follower is running (pid {started.pid}), but has not confirmed that "
            f"it is online. See /status, or its log: {started.log_file}"
        )

    async def unbranch(self, call: ActionCall) -> Report:
        if not self._plan.may_unbranch:
            raise Rejected("Only a workspace that was started with --worktree or /branch can be removed so.")
        async with self._turns.hold_turns():
            ignored = await worktrees.lost_by_removal(self._directory)
            # The user agrees to lose these very files. If they have changed since, the user is asked again.
            terms = digest(self._directory, *ignored)
            if not call.action.confirmed or call.action.argument != terms:
                question = worktrees.removal_question(self._directory, ignored)
                return GitProposal(question, GitAction(call.action.what, terms))
            intent = RemovalIntent(str(self._directory))
            await call.db.write("errand.begin", lambda tx: git_actions.begin(tx, call.seq, intent))
            await worktrees.remove(self._directory, self._plan.workspace.id)
            self._turns.retire()
        return git_actions.WORKTREE_REMOVED
