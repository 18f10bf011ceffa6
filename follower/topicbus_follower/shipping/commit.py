"""Makes a commit of exactly one tree, with the user's identity, hooks and signature.

`git commit` would commit whatever a hook stages, and a kill would leave no way to tell its commit from
another. So this takes the same steps one by one, in a scratch index:

1. Commit an intent, and switch to the new branch if there is one, since hooks read its name.
2. Run the hooks that come before a commit. Stop if they changed the tree.
3. Write the commit's object, and add its id to the intent.
4. Move the branch, unless it has moved. This is the one step that makes the commit.
5. `settle`: bring the user's index up to date, or, with no commit, take the new branch back.

The follower that comes after a kill does only step 5.
"""

import asyncio
import contextlib
import os
import re
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from topicbus_follower.git import command, status
from topicbus_follower.git.changes import format_paths
from topicbus_follower.git.command import GitError, UserRun, git, git_as_user, git_text, join_nul, run_as_user
from topicbus_follower.git.repository import DIFF_TREE, parse_raw_diff
from topicbus_follower.shipping import draft, failures
from topicbus_follower.shipping.checkout import Checkout, read_head
from topicbus_follower.shipping.draft import CommitIndex
from topicbus_follower.shipping.failures import ShipFailure
from topicbus_follower.shipping.steps import CommitIntent, CommitStep, Head
from topicbus_shared.base.crash import crash_point

_POST_COMMIT_S = 30.0
_LOCK_TRIES, _LOCK_PAUSE_S = 10, 0.1  # An editor takes the index's lock for a moment, now and then.
_STAGED = ("diff-index", "--cached", "--ita-invisible-in-index", "--no-renames", "--ignore-submodules=none")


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
    if checkout.head != step.head:
        raise TermsChanged
    if step.new_branch in await checkout.branch_names():
        raise TermsChanged(f"The name {step.new_branch} has been taken since that card")
    intent: CommitIntent | None = None
    failure: Exception = ShipFailure("⚠️ The commit was made, but something moved the branch away from it.")
    try:
        async with asyncio.timeout(command.USER_TIMEOUT_S):
            async with draft.scratch_index(CommitIndex, checkout, scratch) as index:
                await _require_unlocked(index.user_index)
                env = {**index.env, **await _author(checkout)}
                index_tree = await index.write_tree()
                await _stage(checkout, index, step)
                await begin(intent := CommitIntent(step, index_tree))
                if step.new_branch:
                    await git(checkout.top, "switch", "--quiet", "--no-track", "--create", step.new_branch)
                message = await _run_hooks(checkout, index, step, env)
            await begin(intent := replace(intent, commit=await _write_commit(checkout, step, message)))
            await _move_branch(checkout, intent, message)
    except TimeoutError:
        failure = ShipFailure(
            f"❌ Nothing was committed: its hooks or its signing took over {command.USER_TIMEOUT_S:g} s."
        )
    except (TermsChanged, ShipFailure) as error:
        failure = error
    except (GitError, OSError) as error:
        failure = ShipFailure("❌ Nothing was committed.", str(error))
    if not (intent and (made := await settle(checkout, intent))):
        raise failure
    with contextlib.suppress(GitError):  # The commit stands, whatever its hook has done.
        made = await _run_post_commit(checkout, made)
    return made


async def settle(checkout: Checkout, intent: CommitIntent) -> MadeCommit | None:
    """Finds out whether the commit was made, and finishes it or takes its branch back."""
    step = intent.step
    if not (intent.commit and await checkout.contains(f"refs/heads/{step.branch}", intent.commit)):
        await _drop_new_branch(checkout, step)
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
    return MadeCommit(intent.commit, remarks)


async def has_hook(checkout: Checkout, name: str) -> bool:
    return os.access(await checkout.git_path(f"hooks/{name}"), os.X_OK)


async def _stage(checkout: Checkout, index: CommitIndex, step: CommitStep) -> None:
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


async def _author(checkout: Checkout) -> dict[str, str]:
    """Checks the user's identity. Returns the variables in which `git commit` gives it to hooks."""
    try:
        await git(checkout.top, "var", "GIT_COMMITTER_IDENT")
        name, email, date = re.split(" <|> ", await git_text(checkout.top, "var", "GIT_AUTHOR_IDENT"))
    except GitError:
        raise failures.identity_failure() from None
    return {"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": email, "GIT_AUTHOR_DATE": f"@{date}"}


async def _run_hooks(
    checkout: Checkout, index: CommitIndex, step: CommitStep, env: Mapping[str, str]
) -> bytes:
    """Runs the hooks that come before a commit. Returns the message as they leave it."""

    async def require(name: str, *arguments: str) -> None:
        if not (run := await _run_hook(checkout, name, *arguments, env=env)).succeeded:
            raise failures.hook_failure(name, run)

    if not step.is_from_hook:  # Or a hook that stamps the time into a file would never let a commit by.
        await require("pre-commit")
        if (tree := await index.write_tree()) != step.tree:
            raise TermsChanged("The pre-commit hook changed the files", tree)
    file = checkout.git_directory / "COMMIT_EDITMSG"
    file.write_bytes(f"{step.message}\n".encode())
    await require("prepare-commit-msg", str(file), "message")
    await require("commit-msg", str(file))
    if not (message := await git(checkout.top, "stripspace", stdin=file.read_bytes())):
        raise ShipFailure("❌ Nothing was committed: a hook emptied the message.")
    return message


async def _run_hook(checkout: Checkout, name: str, *arguments: str, env: Mapping[str, str]) -> UserRun:
    version = tuple(map(int, re.findall(r"\d+", await git_text(checkout.top, "version"))[:2]))
    if version >= (2, 36):
        return await git_as_user(
            checkout.top, "hook", "run", "--ignore-missing", name, "--", *arguments, env=env
        )
    if not await has_hook(checkout, name):
        return UserRun(0, b"", "")
    hook = await checkout.git_path(f"hooks/{name}")
    # Like git, env gives a script with no #! line to sh.
    return await run_as_user(checkout.top, ("env", str(hook), *arguments), env=env)


async def _write_commit(checkout: Checkout, step: CommitStep, message: bytes) -> str:
    is_signed = await git_text(checkout.top, "config", "--bool", "--default=no", "commit.gpgSign") == "true"
    options = (*(("-p", step.head.commit) if step.head.commit else ()), *(("-S",) if is_signed else ()))
    encoding = ("-c", "i18n.commitEncoding=UTF-8")
    run = await git_as_user(checkout.top, *encoding, "commit-tree", *options, step.tree, stdin=message)
    if not run.succeeded:
        raise failures.signing_failure(run) if is_signed else GitError(run.output)
    return run.stdout.decode().strip()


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
    await _require_unlocked(await checkout.git_path("index"))
    committed = parse_raw_diff(await git(top, *DIFF_TREE, "-z", "--root", "--no-commit-id", commit))
    staged_since = parse_raw_diff(await git(top, *_STAGED, "-z", intent.index_tree))
    behind = parse_raw_diff(await git(top, *DIFF_TREE, "-z", intent.index_tree, commit))
    entries = [
        f"{new.mode} {new.id}\t{path}" if new else f"0 {'0' * len(commit)}\t{path}"
        for path, (_, new) in behind.items()
        if path not in staged_since and (path.startswith(checkout.prefix) or path in committed)
    ]
    await git(top, "update-index", "--replace", "-z", "--index-info", stdin=join_nul(entries))
    with contextlib.suppress(GitError):  # This only spares later commands from reading those files again.
        await git(top, "update-index", "-q", "--refresh")


async def _run_post_commit(checkout: Checkout, made: MadeCommit) -> MadeCommit:
    remarks, output = list(made.remarks), ""
    try:
        async with asyncio.timeout(_POST_COMMIT_S):
            if not (run := await _run_hook(checkout, "post-commit", env={})).succeeded:
                remarks.append("⚠️ The post-commit hook failed.")
                output = run.output
    except TimeoutError:
        remarks.append(f"⚠️ The post-commit hook was ended after {_POST_COMMIT_S:g} s.")
    if (head := await read_head(checkout.top)).commit != made.id:
        remarks.append(f"⚠️ HEAD has since moved to {head.commit[:7]}, which you were not shown.")
    found = await status.read(checkout.top / checkout.prefix)
    if paths := [*found.to_store, *found.deleted]:
        remarks.append(f"Changed meanwhile, as by a hook, and not committed: {format_paths(paths, 5)}")
    return MadeCommit(made.id, remarks, output)
