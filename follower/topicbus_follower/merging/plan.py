"""Works out what merging a worktree's branch would do. It touches no file, index or branch."""

from pathlib import Path
from typing import NamedTuple

from topicbus_follower.git import parents, queries, unfinished
from topicbus_follower.git.command import GitError, git, git_as_user, git_text, split_nul
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.ids import digest
from topicbus_shared.base.text import clip, encodable

_USAGE_STATUS = 129


class MergeSides(NamedTuple):
    branch: str
    tip: str
    into: str
    into_tip: str
    checkout: Path  # The one that has `into` checked out, or else the one that the worktree was made from.
    is_checked_out: bool
    commits: int  # Those of `branch` that `into` lacks.
    has_diverged: bool

    @property
    def terms(self) -> str:
        """Names exactly what the user is asked to agree to."""
        return digest(self.branch, self.tip, self.into, self.into_tip)


class MergeResult(NamedTuple):
    tree: str  # Empty if there is a conflict.
    conflicts: list[str]
    is_fast_forward: bool = False


async def read_sides(directory: Path) -> MergeSides:
    """Raises `Rejected` if this is not a worktree with a branch that has another to go to."""
    parent = await parents.find(directory)
    into, branch = parent.branch, await queries.current_branch(directory)
    if not branch:
        if operation := unfinished.operation(await queries.git_directory(directory)):
            raise Rejected(f"This worktree is in the middle of a {operation}. Finish or abort that first.")
        raise Rejected("This worktree is on no branch: its HEAD is detached. Have the agent switch to one.")
    if branch == into:
        raise Rejected(f"This worktree is on {into}, its parent's own branch, so there is nothing to merge.")
    tip, into_tip = await queries.tip_of(directory, branch), await queries.tip_of(directory, into)
    if not tip:
        raise Rejected(f"{branch} has no commit yet. /ship makes one.")
    await _require_no_rebase(directory, into)
    checkout = await _find_checkout_of(directory, parent)
    if encodable(names := f"{branch}, {into}, {checkout or parent.checkout}") != names:
        raise Rejected(f"One of these names is not UTF-8, so merge with git yourself: {names}.")
    ahead, behind = await queries.count_apart(directory, tip, into_tip)
    return MergeSides(
        branch, tip, into, into_tip, checkout or parent.checkout, bool(checkout), ahead, behind > 0
    )


async def compute(directory: Path, sides: MergeSides) -> MergeResult:
    """Merges in git's object store alone. Like `git merge`, it obeys the setting merge.ff."""
    setting = await git_text(directory, "config", "--type=bool-or-str", "--default=true", "--get", "merge.ff")
    if not sides.has_diverged:
        tree = await git_text(directory, "rev-parse", f"{sides.tip}^{{tree}}")
        return MergeResult(tree, [], is_fast_forward=setting != "false")
    if setting == "only":
        raise Rejected(
            f"{sides.into} has moved on, and git's setting merge.ff allows no merge commit. "
            f"Have the agent rebase {sides.branch} onto {sides.into}, then send /merge."
        )
    options = ("--write-tree", "--name-only", "--no-messages", "-z")
    ran = await git_as_user(directory, "merge-tree", *options, sides.into_tip, sides.tip)
    if ran.status == _USAGE_STATUS:
        raise Rejected(f"{sides.into} has moved on, and such a merge needs git 2.38 or later. Upgrade git.")
    if ran.status not in (0, 1) or not ran.stdout:
        raise GitError(f"Nothing was merged. {clip(ran.output, 500) or 'Git took too long.'}")
    tree, *conflicts = split_nul(ran.stdout)
    return MergeResult(tree if ran.succeeded else "", conflicts)


async def subjects(directory: Path, sides: MergeSides, limit: int) -> list[str]:
    """Lists the newest of the commits to merge, each as its short id and its subject."""
    options = ("-z", f"--max-count={limit}", "--no-show-signature", "--format=%h %s")
    return split_nul(await git(directory, "log", *options, f"{sides.into_tip}..{sides.tip}", "--"))


async def _require_no_rebase(directory: Path, branch: str) -> None:
    """A branch that is being rebased is checked out nowhere, but the rebase's end would overwrite it."""
    common = await queries.common_directory(directory)
    for file in (*common.glob("rebase-*/head-name"), *common.glob("worktrees/*/rebase-*/head-name")):
        if file.read_text(errors="replace").strip() == f"refs/heads/{branch}":
            raise Rejected(f"Nothing was merged: {branch} is being rebased. Finish or abort that first.")


async def _find_checkout_of(directory: Path, parent: parents.Parent) -> Path | None:
    """Finds where the parent's branch is checked out now, if anywhere."""
    if (parent.checkout / ".git").exists() and await queries.current_branch(parent.checkout) == parent.branch:
        return parent.checkout
    listed = await git_text(
        directory, "for-each-ref", "--format=%(worktreepath)", f"refs/heads/{parent.branch}"
    )
    if not listed or not Path(listed).is_dir():
        return None
    if await git_text(Path(listed), "rev-parse", "--is-bare-repository") == "true":
        return None
    return await queries.top_of(Path(listed))  # Git lists a submodule's git directory.
