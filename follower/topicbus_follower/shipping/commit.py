"""Makes a commit of exactly one tree, with the user's identity, hooks and signature.

`git commit` would commit whatever a hook stages, and a kill would leave no way to tell its commit from
another. So this takes the same steps one by one, in a scratch index:

1. Commit an intent, and switch to the new branch if there is one, since hooks read its name.
2. Run the hooks that come before a commit. Stop if they changed the tree.
3. Write the commit's object, and add its id to the intent.
4. Move the branch, unless it has moved. This is the one step that makes the commit.
5. `settle`: bring the user's index up to date, or, with no commit, take the new branch back, and
   put back the edits that a hook had set aside when it was ended.

The follower that comes after a kill does only step 5. During a merge, the commit concludes it.
"""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from topicbus_follower.git import command, committing, restore, status, unfinished
from topicbus_follower.git.changes import format_paths
from topicbus_follower.git.command import GitError, git, git_as_user, join_nul, split_nul
from topicbus_follower.git.committing import CommitRefused
from topicbus_follower.git.repository import DIFF_TREE, Repository, parse_raw_diff
from topicbus_follower.shipping import draft, failures
from topicbus_follower.shipping.checkout import Checkout, read_head
from topicbus_follower.shipping.draft import CommitIndex
from topicbus_follower.shipping.failures import ShipFailure
from topicbus_follower.shipping.steps import CommitIntent, CommitStep, Head
from topicbus_shared.base.crash import crash_point
from topicbus_shared.base.errors import Rejected

_POST_COMMIT_S = 30.0
_LOCK_TRIES, _LOCK_PAUSE_S = 10, 0.1  # An editor takes the index's lock for a moment, now and then.
_STAGED = ("diff-index", "--cached", "--ita-invisible-in-index", "--no-renames", "--ignore-submodules=none")
_NO_CONFLICTS = "--diff-filter=u"


class TermsChanged(Exception):
    """The commit would not be the one that the card showed."""

    def __init__(self, cause: str = "", hook_tree: str = "") -> None:
        self.cause = cause  # Empty if it is the files or HEAD.
        self.hook_tree = hook_tree  # What the pre-commit hook made of it, if that is the cause.


class MadeCommit(NamedTuple):
    id: str
    remarks: list[str]
    output: str = ""  # Of a post-commit hook that failed.


async def make(
    checkout: Checkout, step: CommitStep, scratch: Path, begin: Callable[[CommitIntent], Awaitable[None]]
) -> MadeCommit:
    """Raises `TermsChanged` or `Rejected` if it made no commit. The caller keeps the agent out."""
    await draft.require_settled(checkout)
    if (checkout.head, checkout.merged) != (step.head, step.merged):
        raise TermsChanged
    if step.new_branch in await checkout.branch_names():
        raise TermsChanged(f"The name {step.new_branch} has been taken since that card")
    intent: CommitIntent | None = None
    failure: Exception = ShipFailure("⚠️ The commit was made, but something moved the branch away from it.")
    try:
        async with asyncio.timeout(command.USER_TIMEOUT_S):
            async with draft.scratch_index(CommitIndex, checkout, scratch) as index:
                await _require_unlocked(index.user_index)
                env = {**index.env, **await committing.author(checkout.top)}
                await index.remove_conflicts()
                index_tree = await index.write_tree()
                await _stage(checkout, index, step)
                unstaged_tree = await _keep_unstaged(checkout, index, scratch, step)
                await begin(intent := CommitIntent(step, index_tree, unstaged_tree=unstaged_tree))
                if step.new_branch:
                    await git(checkout.top, "switch", "--quiet", "--no-track", "--create", step.new_branch)
                message = await _run_hooks(checkout, index, step, env)
            parents = [*filter(None, [step.head.commit]), *step.merged]
            written = await committing.write_commit(checkout.top, step.tree, parents, message)
            await begin(intent := replace(intent, commit=written))
            await _move_branch(checkout, intent, message)
    except TimeoutError:
        failure = ShipFailure(
            f"❌ Nothing was committed: its hooks or its signing took over {command.USER_TIMEOUT_S:g} s."
        )
    except (TermsChanged, ShipFailure) as error:
        failure = error
    except CommitRefused as refusal:
        failure = failures.commit_failure(refusal)
    except (GitError, OSError) as error:
        failure = ShipFailure("❌ Nothing was committed.", str(error))
    if not (intent and (made := await settle(checkout, intent, scratch))):
        raise failure
    with contextlib.suppress(GitError):  # The commit stands, whatever its hook has done.
        made = await _run_post_commit(checkout, made)
    return made


async def settle(checkout: Checkout, intent: CommitIntent, scratch: Path) -> MadeCommit | None:
    """Finds out whether the commit was made, and finishes it or takes its branch back."""
    step = intent.step
    if not (intent.commit and await checkout.contains(f"refs/heads/{step.branch}", intent.commit)):
        await _drop_new_branch(checkout, step)
        await _restore_unstaged(checkout, intent, scratch)
        return None
    remarks = []
    [logged] = await checkout.log(1, intent.commit)
    if f"{logged.subject} {logged.body}".split() != step.message.split():
        remarks.append(f"A hook changed the message to:\n{logged.subject}\n\n{logged.body}".strip())
    if await read_head(checkout.top) == Head(step.branch, intent.commit):
        try:
            await _update_index(checkout, intent)
        except (GitError, ShipFailure):
            remarks.append("⚠️ Git's index could not be updated. Run “git reset” at the machine.")
        if step.merged and checkout.merged == step.merged:
            remarks += await _end_merge(checkout)
    return MadeCommit(intent.commit, remarks)


async def _stage(checkout: Checkout, index: CommitIndex, step: CommitStep) -> None:
    await asyncio.to_thread(index.copy_user_index)
    if (await draft.build(checkout, index)).tree != step.files_tree:
        raise TermsChanged
    if step.is_from_hook:
        await index.git("read-tree", step.tree)


async def _require_unlocked(user_index: Path) -> None:
    lock = Path(f"{user_index}.lock")
    for _ in range(_LOCK_TRIES):
        if not lock.exists():
            return
        await asyncio.sleep(_LOCK_PAUSE_S)
    raise ShipFailure(
        "❌ Nothing was committed: git's index is locked. If no git is running there, delete this file:",
        str(lock),
        task="git's index was locked. If no git process is using index.lock, delete it. Do not commit.",
    )


async def _keep_unstaged(checkout: Checkout, index: CommitIndex, scratch: Path, step: CommitStep) -> str:
    """Stores the edits that the commit leaves out. Returns their tree, or nothing if there are none.

    A hook manager such as pre-commit takes them off the disk while it works, and does not put them back if
    it is ended.
    """
    if step.is_from_hook or not await committing.has_hook(checkout.top, "pre-commit"):
        return ""
    edited = split_nul(await index.git("diff", "--name-only", "--no-renames", "--ignore-submodules", "-z"))
    if not edited:
        return ""
    async with draft.scratch_index(CommitIndex, checkout, scratch) as copy:
        await copy.git("read-tree", "--reset", step.tree)
        await copy.add_files(edited)
        return await copy.write_tree()


async def _restore_unstaged(checkout: Checkout, intent: CommitIntent, scratch: Path) -> None:
    """Puts back each of those edits whose file is now as the commit would have had it."""
    if not intent.unstaged_tree or intent.commit:
        return
    try:
        async with draft.scratch_index(Repository, checkout, scratch) as index:
            edits = await index.diff(intent.step.tree, intent.unstaged_tree)
            await restore.Restorer(index, "ship", (), ()).move(edits)
    except (Rejected, OSError) as error:
        raise ShipFailure(
            "❌ Nothing was committed, and a hook may have set aside edits that were not for this commit. "
            f"Git has them as the tree {intent.unstaged_tree}.",
            str(error),
        ) from None


async def _run_hooks(
    checkout: Checkout, index: CommitIndex, step: CommitStep, env: Mapping[str, str]
) -> bytes:
    """Runs the hooks that come before a commit. Returns the message as they leave it."""
    if not step.is_from_hook:  # Or a hook that stamps the time into a file would never let a commit by.
        try:
            await committing.run_hook(checkout.top, "pre-commit", env=env)
        except CommitRefused as refusal:
            raise failures.commit_failure(refusal, await _tell_of_rewrites(checkout, index, step)) from None
        if (tree := await index.write_tree()) != step.tree:
            raise TermsChanged("The pre-commit hook changed the files", tree)
    file = checkout.git_directory / "COMMIT_EDITMSG"
    return await committing.pass_message(checkout.top, file, step.message, "message", env)


async def _tell_of_rewrites(checkout: Checkout, index: CommitIndex, step: CommitStep) -> str:
    """Names the files that a failed hook has changed. A formatter fails just because it has."""
    with contextlib.suppress(Rejected, OSError):
        await asyncio.to_thread(index.copy_user_index)
        if changed := await index.diff(step.files_tree, (await draft.build(checkout, index)).tree):
            return f" It changed {format_paths(list(changed), 5)}, so trying again may be enough."
    return ""


async def _end_merge(checkout: Checkout) -> list[str]:
    """Has git forget the merge that the commit has concluded. Returns any remarks."""
    has_stash = (checkout.git_directory / "MERGE_AUTOSTASH").exists()
    try:
        await git(checkout.top, "merge", "--quit")
    except GitError:
        return ["⚠️ Git still sees a merge in progress. Run “git merge --quit” at the machine."]
    return ["⚠️ The edits that the merge had set aside are in “git stash list”."] if has_stash else []


async def _move_branch(checkout: Checkout, intent: CommitIntent, message: bytes) -> None:
    step = intent.step
    if await read_head(checkout.top) != Head(step.branch, step.head.commit):
        raise TermsChanged
    reason = f"commit: {os.fsdecode(message.splitlines()[0])}"
    move = (f"refs/heads/{step.branch}", intent.commit, step.head.commit)
    crash_point("ship.commit", "before")
    run = await git_as_user(checkout.top, "update-ref", "-m", reason, *move)
    crash_point("ship.commit", "after")
    if not run.succeeded:
        raise ShipFailure("❌ Nothing was committed: git could not move the branch.", run.output)


async def _drop_new_branch(checkout: Checkout, step: CommitStep) -> None:
    """Goes back to where HEAD was, unless somebody has moved it, or the old branch, since."""
    old, top = step.head, checkout.top
    if not step.new_branch or await read_head(top) != Head(step.new_branch, old.commit):
        return
    with contextlib.suppress(GitError):  # An empty branch does no harm, and the next card names it.
        if not old.branch:
            await git(top, "update-ref", "--no-deref", "HEAD", old.commit)
        elif await checkout.resolve(f"refs/heads/{old.branch}") == old.commit:
            await git(top, "symbolic-ref", "HEAD", f"refs/heads/{old.branch}")
        else:
            return
        await git(top, "update-ref", "-d", f"refs/heads/{step.new_branch}", old.commit)


async def _update_index(checkout: Checkout, intent: CommitIntent) -> None:
    """Gives the user's index the commit's files. What is staged elsewhere, or was staged since, stays."""
    top, commit = checkout.top, intent.commit
    await _require_unlocked(checkout.git_directory / "index")
    committed = parse_raw_diff(await git(top, *DIFF_TREE, "-z", "--root", "--no-commit-id", commit))
    staged_since = parse_raw_diff(await git(top, *_STAGED, _NO_CONFLICTS, "-z", intent.index_tree))
    behind = parse_raw_diff(await git(top, *DIFF_TREE, "-z", intent.index_tree, commit))
    is_merge = bool(intent.step.merged)
    due = dict.fromkeys(await unfinished.conflicts(top) if is_merge else ()) | {
        path: new
        for path, (_, new) in behind.items()
        if path not in staged_since and (is_merge or path.startswith(checkout.prefix) or path in committed)
    }
    entries = [
        f"{new.mode} {new.id}\t{path}" if new else f"0 {'0' * len(commit)}\t{path}"
        for path, new in due.items()
    ]
    await git(top, "update-index", "--replace", "-z", "--index-info", stdin=join_nul(entries))
    with contextlib.suppress(GitError):  # This only spares later commands from reading those files again.
        await git(top, "update-index", "-q", "--refresh")


async def _run_post_commit(checkout: Checkout, made: MadeCommit) -> MadeCommit:
    remarks, output = list(made.remarks), ""
    try:
        async with asyncio.timeout(_POST_COMMIT_S):
            await committing.run_hook(checkout.top, "post-commit")
    except CommitRefused as refusal:
        remarks.append("⚠️ The post-commit hook failed.")
        output = refusal.output
    except TimeoutError:
        remarks.append(f"⚠️ The post-commit hook was ended after {_POST_COMMIT_S:g} s.")
    if (head := await read_head(checkout.top)).commit != made.id:
        remarks.append(f"⚠️ HEAD has since moved to {head.commit[:7]}, which you were not shown.")
    found = await status.read(checkout.top / checkout.prefix)
    if paths := [*found.to_store, *found.deleted]:
        remarks.append(f"Changed meanwhile, as by a hook, and not committed: {format_paths(paths, 5)}")
    return MadeCommit(made.id, remarks, output)
