"""Makes a merge's commit as `git merge` would, with the user's identity, signature and hooks.

`git merge` itself cannot serve: it writes files in place before its hooks have agreed, and a kill leaves
MERGE_HEAD and its locks behind. Nothing here changes a branch, or a file of either checkout.
"""

import os
from pathlib import Path

from topicbus_follower.git.command import UserRun, git, git_as_user, git_text
from topicbus_follower.git.merge_plan import MergeSides
from topicbus_shared.base.errors import Rejected
from topicbus_shared.base.files import scratch_folder


class MergeStepFailed(Rejected):
    """A hook, or git itself, refused the merge."""

    def __init__(self, cause: str, ran: UserRun) -> None:
        super().__init__(cause if ran.status is not None else f"{cause} It took too long.")
        self.output = ran.output


async def make(directory: Path, sides: MergeSides, tree: str) -> str:
    """Returns a commit that no branch has yet. `directory` is the worktree."""
    where = _where(directory, sides.checkout)
    for role in ("GIT_AUTHOR_IDENT", "GIT_COMMITTER_IDENT"):
        if not (ran := await git_as_user(where, "var", role)).succeeded:
            raise MergeStepFailed("Git does not know who you are. Set user.name and user.email.", ran)
    with scratch_folder(directory) as scratch:
        if await has_hook(directory, sides.checkout, "pre-merge-commit"):
            await _run_hook_on_result(directory, sides, tree, scratch)
        message = scratch / "MERGE_MSG"
        message.write_text(f"Merge branch '{sides.branch}' into {sides.into}\n", encoding="utf-8")
        await run_hook(directory, sides.checkout, "prepare-commit-msg", str(message), "merge")
        await run_hook(directory, sides.checkout, "commit-msg", str(message))
        signs = await git_text(where, "config", "--type=bool", "--default=false", "--get", "commit.gpgSign")
        options = ("-p", sides.into_tip, "-p", sides.tip, "-F", str(message), *["-S"] * (signs == "true"))
        if not (ran := await git_as_user(where, "commit-tree", *options, tree)).succeeded:
            raise MergeStepFailed("Git could not make the merge commit.", ran)
    return ran.stdout.decode().strip()


async def has_hook(directory: Path, parent: Path, name: str) -> bool:
    return os.access(await _hooks_folder(directory, parent) / name, os.X_OK)


async def run_hook(
    directory: Path, parent: Path, name: str, *arguments: str, cwd: Path | None = None
) -> None:
    """Runs one of the parent checkout's hooks, if it has it. Raises `MergeStepFailed` if that fails."""
    if not await has_hook(directory, parent, name):
        return
    # In full, since a relative core.hooksPath may name an ignored folder that only the parent has.
    setting = f"core.hooksPath={await _hooks_folder(directory, parent)}"
    ran = await git_as_user(
        cwd or _where(directory, parent), "-c", setting, "hook", "run", name, "--", *arguments
    )
    if not ran.succeeded:
        raise MergeStepFailed(f"The {name} hook failed.", ran)


async def _run_hook_on_result(directory: Path, sides: MergeSides, tree: str, scratch: Path) -> None:
    """Gives pre-merge-commit a checkout of its own, with the merge staged on the parent's branch.

    Git has no record of that checkout, so nothing is left of it but the scratch folder.
    """
    common = (directory / await git_text(directory, "rev-parse", "--git-common-dir")).resolve()
    files, private = scratch / "files", scratch / "git"
    contents = {
        files / ".git": f"gitdir: {private}",
        private / "commondir": str(common),
        private / "HEAD": f"ref: refs/heads/{sides.into}",
    }
    for file, content in contents.items():
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(os.fsencode(f"{content}\n"))
    await git(files, "read-tree", "--reset", "-u", "--no-recurse-submodules", tree)
    await run_hook(directory, sides.checkout, "pre-merge-commit", cwd=files)


def _where(directory: Path, parent: Path) -> Path:
    """Picks the checkout whose hooks and settings apply. The parent's may have been removed."""
    return parent if (parent / ".git").exists() else directory


async def _hooks_folder(directory: Path, parent: Path) -> Path:
    where = _where(directory, parent)
    return where / os.fsdecode(await git(where, "rev-parse", "--git-path", "hooks", hooks=True)).removesuffix(
        "\n"
    )
