"""Pushes one commit to the branch of the same name, and never with force."""

import asyncio
import contextlib
import os
import re

import msgspec

from topicbus_follower.git import committing, config_writes, confinement
from topicbus_follower.git.command import GitError, git, git_as_user, split_nul, without_logins
from topicbus_follower.git.committing import CommitRefused
from topicbus_follower.git.layout import is_checkout
from topicbus_follower.git.repository import SUBMODULE_MODE
from topicbus_follower.sandbox import SandboxError
from topicbus_follower.shipping import failures
from topicbus_follower.shipping.checkout import Checkout, LoggedCommit
from topicbus_follower.shipping.failures import ShipFailure
from topicbus_follower.shipping.steps import PushStep
from topicbus_shared.base.crash import crash_point
from topicbus_shared.db.transaction import Reader, Tx
from topicbus_shared.journal import memory

MAX_LISTED_COMMITS = 5000

_ASK_REMOTE_S = 20.0
_SCOPE, _KEY = "workspace", "last push"
_OFFERED_PAGE = r"remote:\s+(https://[^\s@]{1,200}/(?:pull/new/|merge_requests/new\?)\S{1,500})"


def remember(tx: Tx, step: PushStep) -> None:
    """Records a push. In a clone of a single branch, git keeps no record of a push to another."""
    memory.remember(tx, _SCOPE, _KEY, msgspec.json.encode(step).decode())


def last_push(db: Reader) -> PushStep | None:
    return msgspec.json.decode(memory.recall(db, _SCOPE, _KEY) or "null", type=PushStep | None)


async def remote_tip(checkout: Checkout, last: PushStep | None) -> str:
    """Finds where the branch is on its remote, as far as is known here. Empty if it is not there."""
    branch, remote = checkout.head.branch, checkout.remote
    if tip := await checkout.resolve(f"refs/remotes/{remote}/{branch}"):
        return tip
    is_tracked = "*" in checkout.config.get(f"remote.{remote}.fetch", "").partition(":refs/remotes/")[2]
    is_same = last and (last.head.branch, last.remote) == (branch, remote)
    return last.head.commit if last and is_same and not is_tracked else ""


async def outgoing(checkout: Checkout, tip: str) -> list[LoggedCommit]:
    """Lists the commits that a push would add to the remote's branch, which is at `tip`."""
    if not checkout.push_step():
        return []
    known = tip or f"--remotes={checkout.remote}"
    return await checkout.log(MAX_LISTED_COMMITS + 1, checkout.head.commit, "--not", known)


async def push(checkout: Checkout, step: PushStep) -> str:
    """Raises `ShipFailure` unless the commit got there. Returns any page offered for a pull request."""
    # A sandbox's hook cannot run with the user's logins, and its submodules' settings may be the agent's.
    if is_confined := confinement.applies(checkout.top):
        await _check_in_sandbox(checkout, step)
    submodules = "no" if is_confined else "check"
    # A refspec with both sides overrides the configured ones, and so their "+". The options keep settings
    # from pushing anything more: all refs, tags or submodules.
    arguments = (
        *("-c", f"remote.{step.remote}.mirror=false", "-c", "advice.pushUpdateRejected=false"),
        *("push", "--porcelain", "--no-follow-tags", f"--recurse-submodules={submodules}"),
        *("--", step.remote, f"{step.head.commit}:refs/heads/{step.head.branch}"),
    )
    crash_point("ship.push", "before")
    run = await git_as_user(checkout.top, *arguments, outside=True)
    crash_point("ship.push", "after")
    if not run.succeeded:
        has_hook = not is_confined and await committing.has_hook(checkout.top, "pre-push")
        has_ssh_agent = os.path.exists(os.environ.get("SSH_AUTH_SOCK", ""))
        if failure := failures.known_push_failure(run, has_hook=has_hook, has_ssh_agent=has_ssh_agent):
            raise failure
        await require_arrived(checkout, step, "took too long" if run.status is None else "failed", run.output)
    page = re.search(_OFFERED_PAGE, run.output)
    return page[1] if page else ""


async def _check_in_sandbox(checkout: Checkout, step: PushStep) -> None:
    """Does what git does before a push: it checks the submodules, and runs the pre-push hook."""
    address, commit = checkout.addresses[step.remote], step.head.commit
    try:
        for place in (address, checkout.config.get(f"remote.{step.remote}.url", address)):
            confinement.require_trusted_remote(checkout.top, place)
    except SandboxError as error:
        raise ShipFailure(f"❌ Not pushed: {error}") from None
    if path := await _unpushed_submodule(checkout, step):
        raise ShipFailure("❌ Not pushed: a submodule's commit is on no remote. Push that first.", path)
    ref, tip = f"refs/heads/{step.head.branch}", await remote_tip(checkout, None)
    update = os.fsencode(f"{commit} {commit} {ref} {tip or '0' * len(commit)}\n")
    try:
        await committing.run_hook(
            checkout.top, "pre-push", step.remote, without_logins(address), stdin=update
        )
    except CommitRefused as refusal:
        task = f"{refusal} Mend the cause. Do not push, and do not change or skip the hook."
        raise ShipFailure(f"❌ Not pushed: {refusal}", refusal.output, task=task) from None


async def _unpushed_submodule(checkout: Checkout, step: PushStep) -> str:
    """Finds a submodule for which the outgoing commits name a commit that none of its remotes has."""
    if not (checkout.top / ".gitmodules").exists():
        return ""
    options = ("--format=", "--raw", "-z", "--no-abbrev", "--no-renames", "--ignore-submodules=none")
    outgoing = (step.head.commit, "--not", f"--remotes={step.remote}", "--")
    parts = split_nul(await git(checkout.top, "log", "--no-show-signature", *options, *outgoing))
    for header, path in zip(parts[::2], parts[1::2], strict=True):
        _, mode, _, commit, _ = header.split()
        if mode == SUBMODULE_MODE and is_checkout(folder := checkout.top / path):
            with contextlib.suppress(GitError):  # Like git, it passes over a commit that it cannot find.
                has_remotes = await git(folder, "for-each-ref", "--count=1", "refs/remotes")
                if has_remotes and await git(folder, "rev-list", "-1", commit, "--not", "--remotes"):
                    return path
    return ""


async def require_arrived(checkout: Checkout, step: PushStep, ending: str, output: str = "") -> None:
    """Asks the remote what became of a push whose end is unknown. Raises `ShipFailure` unless it arrived."""
    ref, commit = f"refs/heads/{step.head.branch}", step.head.commit
    has_own_address = f"remote.{step.remote}.pushurl" in checkout.config
    place = checkout.addresses.get(step.remote, step.remote) if has_own_address else step.remote
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_ASK_REMOTE_S):
            run = await git_as_user(checkout.top, "ls-remote", "--", place, ref, outside=True)
        rows = (line.partition("\t") for line in run.stdout.decode(errors="replace").splitlines())
        tip = next((found for found, _, name in rows if name == ref), "")
        if tip and await checkout.contains(tip, commit):
            return
        if run.succeeded and (not tip or await checkout.resolve(tip)):  # An unknown tip may build on it.
            raise ShipFailure(f"❌ The push {ending}, and {step.remote} does not have the commit.", output)
    raise ShipFailure(
        f"⚠️ The push {ending}, and I cannot tell whether it reached {step.remote}. Trying again is safe.",
        output,
    )


async def set_upstream(checkout: Checkout, step: PushStep) -> str:
    """Makes the branch track what it was pushed to. Returns a remark if that fails."""
    section, ref = f"branch.{step.head.branch}", f"refs/heads/{step.head.branch}"
    upstream = (checkout.config.get(f"{section}.remote"), checkout.config.get(f"{section}.merge"))
    # A branch that was started from origin/main tracks that by accident. Any other upstream is a choice.
    if upstream[1] == ref or (
        upstream[1] and upstream != (step.remote, f"refs/heads/{await checkout.default_branch()}")
    ):
        return ""
    try:
        await config_writes.set_upstream(checkout.top, step.head.branch, step.remote)
    except (GitError, OSError) as error:
        return f"⚠️ Its upstream is not set: {error}"
    return ""
