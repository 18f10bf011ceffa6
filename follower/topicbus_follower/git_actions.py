"""What the user asks of the repository: diff, undo, branch and unbranch. Each ends in one report."""

import asyncio
import functools
import subprocess
from collections.abc import Callable
from pathlib import Path

from topicbus_follower.git import changes, history, undo, worktrees
from topicbus_follower.git.checkpoints import Checkpoints
from topicbus_follower.git.history import Checkpoint
from topicbus_follower.launch import last_log_line
from topicbus_follower.plan import FollowerPlan
from topicbus_follower.turns import TurnQueue
from topicbus_protocol.items import GitAction, GitProposal, Notice, Patch, Report
from topicbus_shared.base.crash import crash_point
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import digest, workspace_id
from topicbus_shared.base.text import encodable
from topicbus_shared.config.home import Home, make_private
from topicbus_shared.db.database import Database
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import git_actions, signals
from topicbus_shared.journal.ownership import recorded_owner
from topicbus_shared.process.birth import Liveness, liveness

_LIMIT_S = 300.0
_START_S = 30.0
_Result = tuple[Report, Callable[[Tx], None] | None]  # And what to commit with it.


class GitActions:
    def __init__(
        self, home: Home, db: Database, plan: FollowerPlan, turns: TurnQueue, checkpoints: Checkpoints
    ) -> None:
        self._home = home
        self._db = db
        self._plan = plan
        self._directory = plan.workspace.path
        self._turns = turns
        self._checkpoints = checkpoints
        self._index = db.path.with_name("errand.index")
        self._branches: list[subprocess.Popen[bytes]] = []

    async def run(self) -> None:
        """Returns once the worktree that this follower served has been removed."""
        await self._turns.begun.wait()
        more = self._db.signal(signals.GIT_ACTIONS)
        while True:
            more.clear()
            if (due := git_actions.next_due(self._db.read)) is None:
                await more.wait()
                continue
            seq, errand = due
            try:
                async with asyncio.timeout(_LIMIT_S):
                    result = await self._do(errand)
            except Rejected as refusal:
                result = Notice(encodable(str(refusal))), None
            except OSError as error:
                result = (
                    Notice(encodable(f"/{errand.what} failed: {str(error) or 'it took too long'}.")),
                    None,
                )
            await self._db.write("errand.end", functools.partial(_end, seq=seq, result=result))
            if errand.what == "unbranch" and not self._directory.exists():
                return
            if errand.what == "undo":
                self._checkpoints.update_refs()

    async def _do(self, errand: GitAction) -> _Result:
        if errand.what == "branch":
            return await self._branch(errand.argument), None
        if errand.what == "unbranch":
            return await self._unbranch(errand), None
        if not self._checkpoints.are_on:
            raise Rejected(
                "This workspace has no checkpoints: it is not in a git repository, or they are off."
            )
        if errand.what == "diff":
            return await self._diff(errand.argument.lower()), None
        if errand.what == "undo":
            async with self._turns.pause():
                return await self._undo(errand) if errand.confirmed else (await self._propose_undo(), None)
        raise Rejected(f"This follower cannot do /{errand.what}. Upgrade it.")

    async def _diff(self, scope: str) -> Report:
        if scope in ("session", "all"):
            before, after, heading = history.session_base(self._db.read), None, "Since this session began"
            if not before:
                raise Rejected("This session has had no turn with a checkpoint.")
        elif scope in ("", "turn", "last"):
            last = self._last_change()
            before, after, heading = last.before, last.after, _describe(last, capital=True)
            heading += ", and whatever came since" * (not last.exact)
            heading = self._since(last) + heading
        else:
            raise Rejected("/diff shows the last turn, and /diff session the whole session.")
        after = after or (await self._checkpoints.snapshot(self._index)).tree
        if not (changed := await changes.between(self._directory, before, after)):
            return Notice(f"{heading}: no changes.")
        text, is_whole = await changes.patch(self._directory, before, after)
        cut = "" if is_whole else "\nThe patch is cut at 1 MiB."
        return Patch(f"{heading}:\n{changes.summary(changed, 20)}{cut}", self._turns.host.without_token(text))

    async def _propose_undo(self) -> Report:
        last = self._last_change()
        if last.after is None:
            now = (await self._checkpoints.snapshot(self._index)).tree
            await self._db.write(
                "checkpoint.complete", lambda tx: history.complete(tx, last.number, now, exact=False)
            )
            return await self._propose_undo()
        plan = await undo.plan(
            self._directory, self._index, history.before_of(self._db.read, last), last.after
        )
        lines = [f"{self._since(last)}Take back {_describe(last)}?"]
        for words, paths in (
            ("Restores", plan.restores),
            ("Deletes", plan.deletes),
            ("Keeps, since they are older than the turn", plan.keeps),
            ("⚠️ Cannot restore, since git ignored them", plan.lost),
        ):
            lines += [f"{words}: {changes.names(paths)}"] * bool(paths)
        lines += ["⚠️ Its end was not recorded, so this includes any edits made since."] * (not last.exact)
        return GitProposal("\n".join(lines), GitAction("undo", str(last.number)))

    async def _undo(self, errand: GitAction) -> _Result:
        last = self._last_change()
        if str(last.number) != errand.argument or last.after is None:
            raise Rejected("Nothing was undone: a later turn or undo has changed files. Send /undo again.")
        before = history.before_of(self._db.read, last)
        files = changes.names(await undo.take_back(self._directory, self._index, before, last.after))
        note = (
            f"[The user ran /undo on {_describe(last)}. These files are back as they were before it: {files}]"
        )
        told = f"↩️ Undone: {files or 'nothing'}. The agent is told with your next prompt."
        told += " /undo takes this back."
        return Notice(told), functools.partial(history.add_undo, undone=last, note=note)

    def _last_change(self) -> Checkpoint:
        if last := history.last_change(self._db.read):
            return last
        raise Rejected(self._since(None).strip() or "No changes: no recent turn has changed a file.")

    def _since(self, last: Checkpoint | None) -> str:
        """What there is to say of the turns after this one."""
        later = [each for each in history.every(self._db.read) if last is None or each.number > last.number]
        if missed := next((each for each in later if not each.before), None):
            why = self._checkpoints.trouble or "see the follower's log."
            return f"⚠️ The turn “{missed.label}” has no checkpoint: {why}\n"
        return "The last turn changed nothing.\n" if later and last else ""

    async def _branch(self, branch: str) -> Report:
        if self._plan.branching is None:
            raise Rejected("This follower makes no worktrees. Start it with --allow-branch to let it.")
        if not branch:
            raise Rejected("/branch NAME serves a worktree of that branch in a topic of its own.")
        path, name = await worktrees.add(self._directory, branch)
        state = self._home.workspace(workspace_id(str(path), name))
        if (owner := recorded_owner(state)) and liveness(owner) is Liveness.ALIVE:
            raise Rejected(f"{name} is already served (pid {owner.pid}).")
        make_private(state)
        crash_point("branch.spawn", "before")
        child = self._plan.branching.start(log := state / "follower.log", f"--worktree={branch}")
        crash_point("branch.spawn", "after")
        self._branches = [child, *(each for each in self._branches if each.poll() is None)]
        if not await _comes_online(child, log):
            raise Rejected(f"{path} was made, but its follower is not online: {last_log_line(log)}")
        return Notice(f"🌿 {name} now serves {path}, in a topic of its own (pid {child.pid}).")

    async def _unbranch(self, errand: GitAction) -> Report:
        if not self._plan.may_unbranch:
            raise Rejected("Only a workspace that was started with --worktree or /branch can be removed so.")
        async with self._turns.pause():
            question = await worktrees.check_removable(self._directory)
            # It names the ignored files that would go, so if it has changed it is asked again.
            if not errand.confirmed or errand.argument != digest(question):
                return GitProposal(question, GitAction(errand.what, digest(question)))
            await worktrees.remove(self._directory, self._plan.workspace.id)
            self._turns.retire()
        return Notice("The worktree is removed, and its follower stops. /delete removes this topic.")


def _end(tx: Tx, seq: int, result: _Result) -> None:
    report, also = result
    git_actions.finish(tx, seq, report)
    if also is not None:
        also(tx)


def _describe(checkpoint: Checkpoint, *, capital: bool = False) -> str:
    what = "the undo of the turn" if checkpoint.is_undo else "the turn"
    return f"{what.capitalize() if capital else what} “{checkpoint.label}”"


async def _comes_online(child: subprocess.Popen[bytes], log: Path) -> bool:
    greeting = f"(pid {child.pid})"
    for _ in range(int(_START_S / 0.1)):
        await asyncio.sleep(0.1)
        if child.poll() is not None:
            break
        if "Online in slot" in log.read_text(errors="replace").partition(greeting)[2]:
            return True
    return False
