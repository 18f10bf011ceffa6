"""Makes a merge's commit as `git merge` would, with the user's identity, signature and hooks.

`git merge` itself cannot serve: it writes files in place before its hooks have agreed, and a kill leaves
MERGE_HEAD and its locks behind. Nothing here changes a branch, or a file of either checkout.
"""

import os
from pathlib import Path

from topicbus_follower.git import committing, confinement, queries
from topicbus_follower.git.command import git, split_nul
from topicbus_follower.merging.plan import MergeSides
from topicbus_follower.sandbox import Access
from topicbus_shared.base.files import scratch_folder

# Where hooks find their tools. Other ignored folders are not lent: a build would write through the link.
_DEPENDENCY_FOLDERS = ("node_modules", ".venv", "venv", "vendor")


async def make(directory: Path, sides: MergeSides, tree: str) -> str:
    """Returns a commit that no branch has yet. `directory` is the worktree. Raises `CommitRefused`."""
    # The parent's hooks and settings apply, unless its checkout has been removed.
    top = sides.checkout
    if not (top / ".git").exists():
        top = await queries.top_of(directory)
    env = await committing.author(top)
    with scratch_folder(directory) as scratch, confinement.lending(top, Access.READ):
        if await committing.has_hook(top, "pre-merge-commit"):
            files = await _check_out(top, sides.into, tree, scratch)
            await committing.run_hook(top, "pre-merge-commit", env=env, cwd=files)
        subject = f"Merge branch '{sides.branch}' into {sides.into}"
        message = await committing.pass_message(top, scratch / "MERGE_MSG", subject, "merge", env)
    return await committing.write_commit(top, tree, (sides.into_tip, sides.tip), message)


async def _check_out(top: Path, branch: str, tree: str, scratch: Path) -> Path:
    """Gives pre-merge-commit a checkout of its own, with the merge staged on the parent's branch.

    Git has no record of that checkout, so nothing is left of it but the scratch folder.
    """
    common = await queries.common_directory(top)
    files, private = scratch / "files", scratch / "git"
    contents = {
        files / ".git": f"gitdir: {private}",
        private / "commondir": str(common),
        private / "HEAD": f"ref: refs/heads/{branch}",
    }
    for file, content in contents.items():
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(os.fsencode(f"{content}\n"))
    await git(files, "read-tree", "--reset", "-u", "--no-recurse-submodules", tree)
    ignored = await git(top, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    for path in map(Path, split_nul(ignored)):
        link = files / path
        is_inside = link.parent.is_dir() and link.parent.resolve().is_relative_to(files.resolve())
        if path.name in _DEPENDENCY_FOLDERS and is_inside and not os.path.lexists(link):
            link.symlink_to(top / path)
    return files
